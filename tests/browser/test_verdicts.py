"""Answers from documents and from trained models, in Chat and on a kiosk's small screen."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from tests.browser.actions import ask, downloaded, expect_shown, import_file, reload, replies, serious_findings
from tests.browser.firefox import firefox_tab
from tests.engines import picking_engine
from tests.engines.picking_engine import QUOTE, TOPICS
from tests.engines.scripted_engine import plug_in
from tests.support import wait_until
from workbench.chat.question_log import FILE_NAME, read_log

TITLE = "The Public Library and Local History Collection of the Upper and Lower Valley Parishes, Main Hall"
# As on a phone, the keyboard covers the window and leaves its size alone.
_RAISE_KEYBOARD = """(value) => {
    Object.defineProperty(visualViewport, "height", { value, configurable: true });
    visualViewport.dispatchEvent(new Event("resize"));
}"""


@pytest.fixture(scope="module")
def kiosk(serve, tmp_path_factory):
    settings = {"keep_questions": True, "data_dir": str(tmp_path_factory.mktemp("data")), "show_speeds": False}
    with serve(tabs=["chat"], profile="kiosk", title=TITLE, **settings) as server:
        yield server


def test_a_verdict_outlasts_a_reload_an_export_and_an_import(serve, visit):
    with serve(tabs=["chat"]) as server:
        plug_in(server.chat, "documents", picking_engine.__name__)
        page = visit(server.url)
        expect(page.locator(".chat-examples button")).to_have_text(list(TOPICS))
        expect(page.locator("#chat-attach, #chat-camera, #chat-system").locator("visible=true")).to_have_count(0)
        ask(page, "Is the moon far?")
        page.locator(".chat-suggestions button").first.dblclick()
        expect(replies(page)).to_have_count(2)
        reload(page)
        saved = downloaded(page, page.locator("#chat-export"))
        assert json.loads(saved)["messages"][1]["verdict"]["declined"] is True
        page.locator("#chat-clear").click()
        import_file(page, saved)

        expect(page.locator("#chat-log .chat-text")).to_have_text(
            ["Is the moon far?", "Please ask at the desk.", TOPICS[2], QUOTE]
        )
        expect(page.locator(".chat-stats span")).to_have_text(["Declined", "Confidence 4%", "Confidence 93%"])
        expect(page.locator(".chat-suggestions button")).to_have_text(["Holidays", "Returns <u>"])
        page.get_by_text("Source: guide <1>.pdf · page 2 · Opening hours").click()
        expect_shown(page.locator(".chat-source mark"), QUOTE)
        assert page.locator(".chat-source mark").text_content() == QUOTE
        assert "token" not in page.inner_text("#chat-main")


def test_a_whole_visit_works_by_touch_on_a_small_screen(kiosk, visit):
    plug_in(kiosk.chat, "documents", picking_engine.__name__)
    page = visit(kiosk.url, viewport={"width": 800, "height": 480}, has_touch=True)
    expect(page.locator(".chat-examples button")).to_have_count(len(TOPICS))
    title = page.locator("#title h1")
    assert title.evaluate("it => it.scrollWidth <= it.clientWidth")
    assert title.evaluate("it => it.getBoundingClientRect().bottom") <= page.locator("#chat").bounding_box()["y"]
    assert serious_findings(page) == []

    page.get_by_role("button", name=TOPICS[0]).tap()
    page.get_by_role("button", name="Holidays").tap()
    expect(replies(page)).to_have_count(2)
    for within_reach in (replies(page).last.locator(".chat-text"), *page.locator(".chat-topics button").all()):
        expect(within_reach).to_be_in_viewport(ratio=0.99)
    expect(page.get_by_text("kept for 60 days")).to_be_in_viewport(ratio=0.99)
    for answer in ("Yes", "No"):
        replies(page).last.get_by_role("button", name=answer).tap()
    expect(page.get_by_role("button", pressed=True)).to_have_text("No")
    kept = read_log((kiosk.chat.settings.data / FILE_NAME).read_bytes(), FILE_NAME).questions
    assert [(one.question, one.helped) for one in kept[-2:]] == [(TOPICS[0], None), ("Holidays", False)]
    page.locator(".chat-source summary").last.tap()
    expect(page.locator(".chat-source mark").last).to_be_in_viewport(ratio=0.99)
    assert serious_findings(page) == []
    assert not any(word in page.inner_text("body") for word in ("token", "Confidence"))

    box = page.locator("#chat-message textarea")
    box.tap()
    expect(box).to_be_focused()
    page.evaluate(_RAISE_KEYBOARD, 220)
    page.wait_for_function("document.querySelector('#chat').getBoundingClientRect().bottom <= 221")
    assert page.locator("#chat-log").bounding_box()["height"] > 100
    page.keyboard.type("The moon?\n")
    expect(box).not_to_be_focused()
    page.evaluate(_RAISE_KEYBOARD, 480)
    expect(page.get_by_text("Please ask at the desk.")).to_be_in_viewport(ratio=0.99)
    page.locator(".chat-topics").get_by_role("button", name=TOPICS[1]).tap()
    expect(replies(page)).to_have_count(4)

    box.tap()  # this time the system shows no keyboard
    keys = page.locator("#chat-keys")
    for name in ("h", "h", "Delete", "i", "Space bar", "2", "?"):
        keys.get_by_role("button", name=name, exact=True).tap()
    assert serious_findings(page) == []
    page.locator("#chat-send").tap()
    expect(page.locator(".chat-user .chat-text").last).to_have_text("hi 2?")
    expect(keys).to_be_hidden()
    box.fill("My name is")
    page.get_by_role("button", name="Start again").tap()
    expect(box).to_have_value("")
    expect(page.locator(".chat-welcome")).to_be_visible()


def test_a_visitor_sees_a_command_as_fields_and_never_its_json(kiosk, visit):
    plug_in(kiosk.chat, "commands", picking_engine.__name__)
    page = visit(kiosk.url, viewport={"width": 800, "height": 480}, color_scheme="dark")
    expect(page.locator(".chat-welcome")).to_have_text("Welcome. How can I help?")
    booking = ask(page, "Book the Oak room")
    expect(booking.locator("dt")).to_have_text(["Intent", "Room name", "Party size", "Projector"])
    expect(booking.locator("dd")).to_have_text(["Book room", "Oak <b>", "0", "No"])
    assert serious_findings(page) == []
    expect(ask(page, "As a call").locator("b, dt, dd")).to_have_text(["Book room", "Room name", "Oak"])
    expect(page.locator(".chat-results")).to_have_count(0)
    declined = ask(page, "Fly me to the moon").locator(".chat-body")
    expect(declined).to_have_text("I did not understand. Please say it another way.")
    assert "{" not in page.locator("#chat-log").text_content()

    plug_in(kiosk.chat)
    expect(ask(page, "say:No speeds here").locator(".chat-body")).to_have_text("No speeds here")
    expect(page.locator(".chat-speed")).to_have_count(0)


def test_the_visit_in_firefox(kiosk, tmp_path):
    program = shutil.which("firefox-esr") or pytest.skip("firefox-esr is not installed")
    plug_in(kiosk.chat, "documents", picking_engine.__name__)
    with firefox_tab(program, tmp_path) as tab:
        tab.resize(800, 480)
        tab.open(kiosk.url)
        tab.tap(".chat-examples button")
        tab.tap(".chat-feedback button")
        tab.reach(".chat-feedback [aria-pressed=true]")
        tab.tap(".chat-source summary")
        tab.reach(".chat-source mark")
        assert tab.texts(".chat-source mark") == [QUOTE]
        tab.tap("#chat-message textarea")
        tab.resize(800, 230)
        tab.reach("#chat-send")
        tab.type("The moon?\n")
        tab.resize(800, 480)
        wait_until(lambda: tab.texts(".chat-suggestions button") == list(TOPICS[2:4]))
        tab.tap(".chat-suggestions button")
        said = [TOPICS[0], QUOTE, "The moon?", "Please ask at the desk.", TOPICS[2], QUOTE]
        wait_until(lambda: tab.texts("#chat-log .chat-text") == said)
        tab.reach(".chat-topics button:last-child")
        tab.tap("#chat-clear")
        tab.reach(".chat-welcome h2")
        assert tab.errors == []
