"""What Chat's scripts ask of the server, without a browser."""

import secrets

import httpx
import pytest

from tests.engines.scripted_engine import plug_in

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
