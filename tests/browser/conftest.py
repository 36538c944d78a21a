"""Chromium for the tests that drive the real page."""

import os

import pytest
from playwright.sync_api import expect, sync_playwright

from scripts.chromium import launch_chromium

# Generous, because these limits only keep a broken test from hanging on a slow machine.
PATIENCE_MS = int(os.environ.get("BROWSER_PATIENCE_MS", 90_000))
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def page_errors():
    """What any page's scripts threw and did not catch, since the last test ended."""
    return []


@pytest.fixture(autouse=True)
def fail_on_page_errors(page_errors):
    yield
    thrown = page_errors.copy()
    page_errors.clear()
    assert not thrown, "\n\n".join(error.stack or error.message for error in thrown)


# Not for the whole session: Playwright's event loop would break later tests that run one of their own.
@pytest.fixture(scope="module")
def browser(page_errors):
    with sync_playwright() as playwright:
        chromium = launch_chromium(playwright)
        chromium.on("context", lambda context: context.on("weberror", lambda event: page_errors.append(event.error)))
        yield chromium
        chromium.close()


def new_visitor(browser, **options):
    context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}, "locale": "en-US", **options})
    context.set_default_timeout(PATIENCE_MS)
    return context.new_page()


@pytest.fixture(scope="module")
def revisit(browser):
    """Like `visit`, at half the cost: a module's tests share one tab, which keeps its cache and loses all it stored."""
    page = new_visitor(browser)
    devtools = page.context.new_cdp_session(page)

    def open_page(url):
        page.unroute_all()
        page.goto(f"{url}/v1/models")  # the same origin, with no script that could store something again
        page.evaluate("sessionStorage.clear(); localStorage.clear()")
        devtools.send("Storage.clearDataForOrigin", {"origin": url, "storageTypes": "indexeddb"})
        page.goto(url)
        return page

    return open_page


@pytest.fixture
def visit(browser):
    """Opens a page as a new visitor. Takes Playwright's context options, such as `locale` and `viewport`."""
    contexts = []

    def open_page(url, **options):
        page = new_visitor(browser, **options)
        contexts.append(page.context)
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
