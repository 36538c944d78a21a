"""The runner of long work, on a page whose one task waits until the test lets it go."""

import threading
from dataclasses import dataclass, field

import gradio as gr
import pytest
from playwright.sync_api import expect

from tests.support import wait_until
from workbench.core.progress import Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.web import interface, widgets
from workbench.web.jobs import Runner


@dataclass
class Record:
    started: list = field(default_factory=list)
    ended: list = field(default_factory=list)
    finish: threading.Event = field(default_factory=threading.Event)


@pytest.fixture(scope="module")
def server(serve):
    def build(page, tab):
        word = gr.Textbox(max_lines=1, elem_id="word")
        start = gr.Button("Start", elem_id="start")
        runner = Runner(page, "job", at_once=1)
        runner.mark_stale_when_changed([word])
        result = widgets.html(elem_id="result")
        runner.on(start.click, lambda run, text: {result: shout(run, text, running.record)}, [word], [result])

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(interface._BUILDERS, "tokens", build)
        with serve(tabs=["tokens"], language="auto") as running:
            yield running


@pytest.fixture(scope="module")
def page(server, revisit):
    page = revisit(server.url)
    yield page
    page.goto("about:blank")


def shout(run, word, record):
    record.started.append(word)
    try:
        if word == "refused":
            raise WorkbenchError("Not that word.")
        if word == "bug":
            raise KeyError("secret")
        run.progress(Progress(Message("Shouting")))
        while not record.finish.wait(0.02):
            if word != "deaf":
                run.progress(Progress(Message("Shouting")))
        return word.upper()
    finally:
        record.ended.append(word)


@pytest.fixture
def record(server):
    server.record = Record()
    yield server.record
    server.record.finish.set()


def start(page, word):
    page.fill("#word input", word)
    page.click("#start")


def expect_status(page, text):
    expect(page.locator("#job-status").get_by_text(text)).to_be_visible()


def test_errors_show_and_a_result_is_marked_while_its_inputs_differ(page, record):
    stale = page.locator("#job-stale")
    start(page, "refused")
    expect_status(page, "Not that word.")
    start(page, "bug")
    expect_status(page, "failed unexpectedly")
    expect(page.locator("#job-cancel")).to_be_hidden()

    start(page, "one")
    expect_status(page, "Shouting")
    page.fill("#word input", "changed meanwhile")
    record.finish.set()
    expect(page.locator("#result")).to_have_text("ONE")
    expect(stale).to_be_visible()
    page.fill("#word input", "one")
    expect(stale).to_be_hidden()
    start(page, "refused")
    expect_status(page, "Not that word.")
    expect(stale).to_be_visible()


def test_a_double_click_starts_one_run_and_new_inputs_replace_it(page, record):
    page.fill("#word input", "one")
    page.dblclick("#start")
    expect_status(page, "Shouting")
    start(page, "two")
    wait_until(lambda: "two" in record.started)
    assert (record.started, record.ended) == (["one", "two"], ["one"])
    record.finish.set()
    expect(page.locator("#result")).to_have_text("TWO")
    expect(page.locator("#job-status")).to_be_hidden()


def test_cancel_frees_the_page_and_a_late_result_is_dropped(page, record):
    start(page, "deaf")
    page.click("#job-cancel")
    expect_status(page, "Cancelled.")
    expect(page.locator("#job-cancel")).to_be_hidden()
    assert record.ended == []
    record.finish.set()
    wait_until(lambda: record.ended)
    start(page, "refused")  # a full round trip, after which the late result would have arrived
    expect_status(page, "Not that word.")
    expect(page.locator("#result")).not_to_have_text("DEAF")


def test_a_stream_that_is_cut_after_its_last_answer_does_not_leave_the_page_deaf(page, record):
    def cut_short(route):
        events = route.fetch().text().split("\n\n")
        kept = [event for event in events if "close_stream" not in event]
        route.fulfill(content_type="text/event-stream", body="\n\n".join(kept))
        cuts.append(len(events) - len(kept))

    cuts = []
    record.finish.set()
    page.route("**/queue/data*", cut_short)
    for word in ("before", "after"):
        start(page, word)
        expect(page.locator("#result")).to_have_text(word.upper())
    page.unroute_all(behavior="wait")
    assert cuts[0] == 1


def test_languages_share_the_limit_and_a_visitor_who_leaves_gives_up_their_place(server, page, visit, record):
    chinese = visit(f"{server.url}/zh/")
    start(chinese, "one")
    expect_status(chinese, "Shouting")
    start(page, "two")
    expect_status(page, "Waiting for other work of this kind")
    assert record.started == ["one"]
    chinese.close()
    expect_status(page, "Shouting")
    assert record.ended == ["one"]
