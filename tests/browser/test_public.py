"""A shared server through the page: logging in, the browser's language, and what a visitor cannot reach."""

import pytest
from playwright.sync_api import expect

from tests.browser.actions import open_tab
from tests.engines.scripted_engine import plug_in
from tests.traces.fixtures import STEP_LOG

KEY = "open-sesame"


@pytest.fixture(scope="module")
def server(serve):
    with serve(tabs=["chat", "inspect", "traces"], profile="public", api_key=KEY, language="auto") as running:
        plug_in(running.chat)
        yield running


def log_in(page, key=KEY):
    page.locator("#key").fill(key)
    page.keyboard.press("Enter")


def test_a_visitor_logs_in_and_reaches_no_path_and_no_other_host(server, visit):
    page, asked = visit(server.url), []
    page.on("requestfinished", lambda request: asked.append(request.url))
    log_in(page, "guess")
    expect(page.get_by_role("alert")).to_contain_text("That is not the key")
    log_in(page)
    page.locator("#chat-message textarea").fill("say:marmalade")
    page.keyboard.press("Enter")
    expect(page.locator("#chat-log")).to_contain_text("marmalade")

    open_tab(page, "Inspect")
    page.locator("#inspect-ref input").fill(str(STEP_LOG))
    page.keyboard.press("Enter")
    expect(page.locator("#inspect-status")).to_contain_text("This server opens no paths")
    expect(page.get_by_role("tab", name="Compare")).to_have_count(0)
    assert {url.split("/")[2] for url in asked if url.startswith("http")} == {server.url.split("/")[2]}


def test_a_chinese_browser_gets_the_login_and_the_page_in_chinese_and_can_upload(server, visit):
    page = visit(server.url, locale="zh-CN")
    expect(page.get_by_role("button")).to_have_text("登录")
    log_in(page)
    open_tab(page, "追踪")
    assert page.url == f"{server.url}/zh/"
    page.locator("#traces-upload input[type=file]").set_input_files(STEP_LOG)
    expect(page.locator("#traces-heading")).to_contain_text(STEP_LOG.name)
