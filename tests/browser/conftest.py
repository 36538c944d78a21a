"""Chromium for the tests that drive the real page."""

import os

import pytest
from playwright.sync_api import expect, sync_playwright

from scripts.chromium import launch_chromium

# Generous, because these limits only keep a broken test from hanging on a slow machine.
PATIENCE_MS = int(os.environ.get("BROWSER_PATIENCE_MS", 90_000))
expect.set_options(timeout=PATIENCE_MS)


# Not for the whole session: Playwright's event loop would break later tests that run one of their own.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = launch_chromium(playwright)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a page as a new visitor. Takes Playwright's context options, such as `locale` and `viewport`."""
    contexts = []

    def open_page(url, **options):
        context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}, "locale": "en-US", **options})
        context.set_default_timeout(PATIENCE_MS)
        contexts.append(context)
        page = context.new_page()
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
