"""Documents, from the Teach tab and attached in Chat, with the real search models."""

import pytest
from playwright.sync_api import expect

from tests.browser.actions import ask, open_tab, reload, replies, send, unfold
from workbench.documents.reading import EXAMPLE_DOCUMENTS

# The first use converts the models.
PATIENCE = {"timeout": 60_000}


def upload(name, text):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode()}


@pytest.fixture(scope="module")
def server(serve, tmp_path_factory):
    with serve(tabs=["chat", "teach"], data_dir=str(tmp_path_factory.mktemp("data"))) as server:
        yield server


def open_section(page):
    open_tab(page, "Teach")
    page.get_by_role("tab", name="From documents").click()


def test_dropped_files_become_a_model_that_answers_in_chat(server, visit):
    page = visit(server.url)
    open_section(page)
    page.locator("#index-start").click()
    expect(page.locator("#index-status")).to_contain_text("Give some documents")
    files = [upload("rules.md", "# Rules <u>\n\nSkates & `<b>` are banned."), upload("broken.pdf", "nothing")]
    page.locator("#index-files input[type=file]").set_input_files(files)
    expect(page.locator("#index-files .download")).to_have_count(2)
    unfold(page, "Your own questions")
    cases = upload("cases.csv", "prompt,expected,check\nHow long is the whale?,19 metres,contains\nWho won the cup?,,")
    page.locator("#index-cases input[type=file]").set_input_files(cases)
    expect(page.locator("#index-cases .download")).to_have_count(1)
    page.locator("#index-example").click()
    expect(page.locator("#index-folder input")).to_have_value(str(EXAMPLE_DOCUMENTS))
    page.locator("#index-start").dblclick()
    expect(page.locator("#index-status .wb-meter")).to_be_visible()
    reload(page)
    open_section(page)

    expect(page.locator("#index-report .wb-ok")).to_contain_text("Documents: 5.", **PATIENCE)
    expect(page.locator("#index-report .wb-warning")).to_contain_text("broken.pdf is damaged")
    expect(page.locator("#index-report tr", has_text="in use").locator("td").nth(1)).to_have_text("1")
    page.locator("#index-filter input").fill("skates")
    expect(page.locator("#index-passages dd")).to_have_text(["Skates & <b> are banned."])
    page.locator("#index-chat").click()
    expect(page.locator("#chat-state")).to_contain_text("museum.index", **PATIENCE)
    ask(page, "How long is the whale?")
    expect(replies(page).last).to_contain_text("19 metres")


def test_an_attached_document_answers_in_its_own_conversation_only(server, visit):
    server.chat.unload()
    page = visit(server.url)

    def attach(file):
        with page.expect_file_chooser() as chooser:
            page.locator("#chat-attach-document").click()
        chooser.value.set_files(file)

    attach(upload("broken.pdf", "nothing"))
    expect(page.locator("#chat .wb-error")).to_contain_text("broken.pdf is damaged")
    attach(EXAMPLE_DOCUMENTS / "galleries.html")
    send(page, "When was the lifeboat built?")
    expect(page.locator("#chat-log")).to_contain_text("built in 1911", **PATIENCE)
    expect(page.locator("#chat-log")).to_contain_text("Source: galleries.html")
    reload(page)
    expect(page.locator(".chat-document")).to_have_text(["galleries.html"])
    page.keyboard.press("Control+Shift+O")
    expect(page.locator(".chat-document")).to_have_count(0)
    send(page, "When was the lifeboat built?")
    expect(page.locator("#chat .wb-error")).to_contain_text("No model is loaded")
