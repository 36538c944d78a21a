"""What an operator's settings make of the page, and what the idle reset does while the server is away."""

import httpx
from PIL import Image
from playwright.sync_api import expect

from tests.support import free_port


def test_the_logo_shows_and_a_hidden_tab_is_not_on_the_server(serve, visit, tmp_path):
    Image.new("RGBA", (60, 20), "red").save(tmp_path / "logo.png")
    with serve(tabs=["tokens", "chat"], logo=str(tmp_path / "logo.png")) as server:
        page = visit(server.url)
        expect(page.get_by_role("tab")).to_have_text(["Tokens", "Chat"])
        expect(page.locator("#title img")).to_have_js_property("naturalWidth", 60)
        built = {part["props"].get("elem_id") for part in httpx.get(f"{server.url}/config").json()["components"]}
        assert {"tokens-text", "link-tokens"} <= built
        assert not {"traces-upload", "inspect-upload", "link-traces"} & built


def test_the_idle_reset_hides_the_visit_and_waits_for_the_server(serve, visit):
    kiosk = {"tabs": ["tokens"], "profile": "kiosk", "port": free_port(), "idle_seconds": 600}
    page = visit("about:blank")
    page.clock.install()
    with serve(**kiosk) as server:
        page.goto(server.url)
        page.locator("#tokens-text textarea").fill("My secret")
    page.clock.fast_forward(601_000)
    expect(page.locator("body")).to_have_text("One moment, please. The kiosk is starting again.")
    with serve(**kiosk):
        expect(page.locator("#tokens-text textarea")).to_be_visible()
        assert "secret" not in page.locator("#tokens-text textarea").input_value()
