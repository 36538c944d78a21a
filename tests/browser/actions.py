"""What the tests do on the page: chatting, and opening a part of it and waiting until it keeps what is typed.

Gradio draws a tab or a fold when it is first opened, and one frame later gives each control its first value again.
No person types within that frame, but a script does.
"""

from playwright.sync_api import expect

from tests.support import ROOT

_FRAMES = "async () => { for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame); }"
_FINDINGS = """async () => (await axe.run()).violations.filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`))"""
_STORED = """() => new Promise((done) => { indexedDB.open("workbench-chat").onsuccess = ({ target }) => {
    target.result.transaction("messages").objectStore("messages").count().onsuccess = () => done(target.result.close());
}; })"""


def open_tab(page, name):
    tab = page.get_by_role("tab", name=name, exact=True)
    tab.click()
    expect(tab).to_have_attribute("aria-selected", "true")
    _wait_for(page.locator("[role=tabpanel] :is(input, textarea, button):visible"))


def unfold(page, label):
    heading = page.locator("button.label-wrap:visible", has_text=label)
    heading.click()
    _wait_for(heading.locator("..").locator("input, textarea"))


def send(page, text):
    box = page.locator("#chat-message textarea")
    box.fill(text)
    box.press("Enter")


def replies(page):
    """Those that have ended."""
    return page.locator("#chat-log .chat-reply:not(.chat-streaming)")


def ask(page, text):
    count = replies(page).count()
    send(page, text)
    expect(replies(page)).to_have_count(count + 1)
    return replies(page).last


def open_option(page, label):
    """A fold of Chat's options, which may be open already."""
    fold = page.locator(".chat-fold", has=page.locator("summary", has_text=label))
    if not fold.evaluate("fold => fold.open"):
        fold.locator("summary").click()
    return fold


def set_sampling(page, temperature=None, max_tokens=None):
    open_option(page, "Sampling")
    if temperature is not None:
        page.get_by_role("spinbutton", name="Temperature").fill(str(temperature))
    if max_tokens is not None:
        page.get_by_label("Max tokens").fill(str(max_tokens))


def import_file(page, content):
    with page.expect_file_chooser() as chooser:
        page.locator("#chat-import").click()
    chooser.value.set_files({"name": "chat.json", "mimeType": "application/json", "buffer": content})


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path().read_bytes()


def reload(page):
    """Once the browser has stored what it was storing, which takes less time than anyone needs to reach a key."""
    page.evaluate(_STORED)
    page.reload()


def expect_shown(locator, text):
    """Playwright's own checks of text also pass for what a style sheet hides."""
    expect(locator).to_contain_text(text)
    expect(locator).to_be_visible()


def serious_findings(page):
    """What axe-core holds against the page as it is now."""
    if not page.evaluate("'axe' in window"):
        page.evaluate((ROOT / "node_modules/axe-core/axe.min.js").read_text())
    return page.evaluate(_FINDINGS)


def _wait_for(controls):
    controls.first.wait_for(state="attached")
    controls.page.evaluate(_FRAMES)
