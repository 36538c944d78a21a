"""What Chat's scripts ask of the server, without a browser."""

import secrets

import httpx
import pytest

from tests.engines.scripted_engine import plug_in
from workbench.web.modules import Modules
from workbench.web.tabs.chat import SCRIPTS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def web(serve):
    with serve(tabs=["chat"]) as server, httpx.Client(base_url=f"{server.url}/page/en/chat", timeout=60) as client:
        plug_in(server.chat)
        yield client


def last_frame(web, question, **options):
    headers = {"Reply-Key": secrets.token_hex(16)}
    form = {"format": "workbench-conversation", "version": 2}
    asked = form | {"messages": [{"role": "user", "content": question}], "options": options}
    frame = web.post("/reply", json=asked, headers=headers).json()
    while frame.get("ended") is False:
        frame = web.get("/reply?wait=true", headers=headers).json()
    return frame


def test_a_reply_is_rendered_and_follows_its_options(web):
    assert "scripted" in web.get("/model").json()["state"]
    frame = last_frame(web, "say:**hello**")
    assert frame["message"]["content"] == "**hello**"
    assert "<strong>hello</strong>" in frame["html"]
    assert last_frame(web, "say:**hello**", max_tokens="3")["message"]["content"] == "**h"
    assert "whole number" in last_frame(web, "say:no", max_tokens="many")["problem"]


def test_the_modules_are_served_for_a_browser_to_keep(web):
    folder = web.base_url.join(f"{SCRIPTS.address}/")
    module = web.get(folder.join("app.js"))
    assert "export function startChat" in module.text
    assert module.headers["content-type"].startswith("text/javascript")
    assert "immutable" in module.headers["cache-control"]
    assert web.get(folder.join("types.d.ts")).status_code == 404


def test_a_change_to_any_module_moves_them_all(tmp_path):
    (tmp_path / "app.js").write_text('import "./part.js";')
    (tmp_path / "part.js").write_text("// one")
    before = Modules(tmp_path).address
    assert Modules(tmp_path).address == before
    (tmp_path / "part.js").write_text("// two")
    assert Modules(tmp_path).address != before
