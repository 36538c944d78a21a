"""Opening a part of the page, and waiting until it keeps what is typed.

Gradio draws a tab or a fold when it is first opened, and one frame later gives each control its first value again.
No person types within that frame, but a script does.
"""

from playwright.sync_api import expect

_FRAMES = "async () => { for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame); }"


def open_tab(page, name):
    tab = page.get_by_role("tab", name=name, exact=True)
    tab.click()
    expect(tab).to_have_attribute("aria-selected", "true")
    _wait_for(page.locator("[role=tabpanel] :is(input, textarea, button):visible"))


def unfold(page, label):
    heading = page.locator("button.label-wrap:visible", has_text=label)
    heading.click()
    _wait_for(heading.locator("..").locator("input, textarea"))


def expect_shown(locator, text):
    """Playwright's own checks of text also pass for what a style sheet hides."""
    expect(locator).to_contain_text(text)
    expect(locator).to_be_visible()


def _wait_for(controls):
    controls.first.wait_for(state="attached")
    controls.page.evaluate(_FRAMES)
