"""The load test's panel, against the real engine behind a key and against a remote server."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.actions import expect_shown, unfold
from tests.engines.remote.scripted import scripted_server
from tests.support import wait_until

KEY = "test-key"


@pytest.fixture(scope="module")
def app(serve, small_gguf):
    with serve(tabs=["traces"], model=str(small_gguf), threads=1, api_key=KEY) as server:
        wait_until(lambda: server.chat.info)
        yield server


@pytest.fixture
def page(app, visit):
    page = visit(app.url)
    page.fill("#key", KEY)
    page.press("#key", "Enter")
    unfold(page, "Load test")
    return page


def start(page, concurrency, tokens):
    fields = {"Concurrency": concurrency, "Requests per client": "1", "Prompt words": "8", "Reply tokens": tokens}
    for label, value in fields.items():
        page.locator("#load-test").get_by_label(label).fill(value)
    page.click("#load-test-run")


def test_a_sweep_with_its_steps_a_cancel_bad_input_and_a_remote_server(app, page):
    start(page, "1, 3", "6")
    expect(page.locator("#load-test-results tbody tr")).to_have_count(2)
    expect_shown(page.locator("#load-test-results"), "Between tokens")
    expect_shown(page.locator("#traces-heading"), "Load test of")
    with page.expect_download() as saved:
        page.click("#load-test-save")
    assert [level["completion_tokens"] for level in json.loads(saved.value.path().read_text())["levels"]] == [6, 18]

    start(page, "1", "4000")
    expect_shown(page.locator("#load-test-status"), "Measuring")
    wait_until(lambda: app.chat.busy)
    page.click("#load-test-cancel")
    expect_shown(page.locator("#load-test-status"), "Cancelled")
    expect(page.locator("#load-test-cancel")).to_be_hidden()
    wait_until(lambda: not app.chat.busy)
    assert json.loads(app.chat.step_log().splitlines()[-1])["finish_reason"] == "cancelled"
    expect(page.locator("#load-test-stale")).to_be_visible()
    expect(page.locator("#load-test-results tbody tr")).to_have_count(2)

    start(page, "many", "2")
    expect_shown(page.locator("#load-test-status"), "whole numbers")
    with scripted_server() as remote:
        app.chat.load(remote.url, remote_model="second")
        start(page, "2", "2")
        expect_shown(page.locator("#load-test-results"), "timed by its chunks")
    assert [exchange.body["model"] for exchange in remote.seen if exchange.body] == ["second:latest"] * 3
    assert not any(exchange.headers["Authorization"] for exchange in remote.seen)
