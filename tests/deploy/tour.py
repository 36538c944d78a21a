"""Starting the app as a deployment does, and using each of its tabs once."""

import re
import subprocess
from contextlib import contextmanager, suppress

import httpx
from playwright.sync_api import expect

from tests.browser.actions import open_tab
from tests.support import wait_until


@contextmanager
def started(command, url, **options):
    """Runs the command until the block ends. The block begins once its model answers."""
    with subprocess.Popen([str(word) for word in command], **options) as server:

        def is_healthy():
            assert server.poll() is None, "the server ended"
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/health", trust_env=False).status_code == 200

        try:
            wait_until(is_healthy, 240)
            yield
        finally:
            server.terminate()
    assert server.returncode == 0


def use_every_tab(page):
    page.locator("#chat-message textarea").fill("Write a long story about a robot.")
    page.keyboard.press("Enter")
    expect(page.locator("#chat-log .chat-reply .chat-text").first).to_contain_text(re.compile(r"(\w+\W+){5}"))
    if page.locator("#chat-stop").is_visible():
        page.locator("#chat-stop").dispatch_event("click")
    expect(page.locator("#chat-log .chat-stats")).to_contain_text("generated")

    open_tab(page, "Tokens")
    page.locator("#tokens-text textarea").fill("Hello world")
    expect(page.locator("#tokens-total")).to_have_text(re.compile(r"^\s*2\s*tokens, exact"))

    open_tab(page, "Inspect")
    page.get_by_role("button", name="SmolLM2-135M-Instruct").click()
    expect(page.locator("#inspect-summary")).to_contain_text("134,515,008")

    open_tab(page, "Traces")
    page.get_by_role("button", name="Healthy server").click()
    expect(page.locator("#traces-batch_sizes .js-plotly-plot")).to_be_visible()
