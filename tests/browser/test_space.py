"""The staged folder, started as a Space starts it."""

import json
import os
import sys

import httpx
from playwright.sync_api import expect

from tests.browser.actions import open_tab
from tests.deploy.tour import started, use_every_tab
from tests.support import SMALL_MODEL, free_port
from workbench.deploy.space import stage_space
from workbench.settings import Settings

SPACE = {
    "SYSTEM": "spaces",
    "SPACE_ID": "example/workbench",
    "SPACE_HOST": "example-workbench.hf.space",
    "CPU_CORES": "1",
}
CHAT = {"model": SMALL_MODEL, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}


def use_routes(url):
    """With the headers that a Space's proxy passes on."""
    headers = {"Host": SPACE["SPACE_HOST"], "Origin": "https://huggingface.co"}
    with httpx.Client(base_url=url, headers=headers, timeout=90, trust_env=False) as client:
        assert SMALL_MODEL in [model["id"] for model in client.get("/v1/models").json()["data"]]
        assert client.post("/v1/chat/completions", json=CHAT).json()["usage"]["completion_tokens"] > 0
        events = client.post("/generate", json={"prompt": "Hello", "max_tokens": 3}).text.split("data: ")
        assert "finish_reason" in json.loads(events[-1])
        assert "prefill" in client.get("/trace").text
        assert "frame-ancestors" not in client.get("/").headers["Content-Security-Policy"]


def use_page(page):
    use_every_tab(page)
    open_tab(page, "Inspect")
    page.locator("#inspect-ref input").fill("./spaces.yaml")
    page.keyboard.press("Enter")
    expect(page.locator("#inspect-status")).to_contain_text("This server opens no paths")


def test_the_tabs_and_routes_work_in_the_public_profile(small_gguf, visit, tmp_path):
    stage_space(tmp_path / "space", Settings())
    port = free_port()
    url, log = f"http://127.0.0.1:{port}", tmp_path / "log"
    environment = os.environ | SPACE | {"GRADIO_SERVER_PORT": str(port), "WORKBENCH_MODEL": SMALL_MODEL}
    with (
        log.open("w") as output,
        started([sys.executable, "app.py"], url, cwd=tmp_path / "space", env=environment, stderr=output),
    ):
        use_routes(url)
        use_page(visit(url))
    assert f"Serving http://0.0.0.0:{port} in the public profile" in log.read_text()
