"""Chat's list, branches and presets, and the ways in which work could be lost."""

import base64
import json
import random
import re
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.actions import ask, downloaded, expect_shown, import_file, reload, replies, send, set_sampling
from tests.engines.remote.scripted import delta, scripted_server, usage
from tests.support import wait_until

VERSION_1 = (Path(__file__).parents[1] / "stored/v1/conversation.json").read_text()
REQUEST_BYTES = 700_000


@pytest.fixture(scope="module")
def model():
    """It repeats the question. One that starts with "slow" stops half way, until `may_finish` is set."""
    with scripted_server() as server:
        server.may_finish = threading.Event()

        def answer(exchange):
            question = exchange.body["messages"][-1]["content"]
            exchange.send(delta(content=f"Re: {question}"))
            if question.startswith("slow"):
                server.may_finish.wait(90)
            exchange.finish_with(delta(content=" (end)"), delta("stop"), usage(9, 2))

        server.answer = answer
        yield server
        server.may_finish.set()


@pytest.fixture(scope="module")
def server(serve, model):
    with serve(tabs=["chat"], model=f"{model.url}/v1", max_request_bytes=REQUEST_BYTES) as running:
        wait_until(lambda: running.chat.info)
        yield running


@pytest.fixture
def page(revisit, server, model):
    model.may_finish.clear()
    model.seen.clear()
    opened = revisit(server.url)
    expect(opened.locator(".chat-welcome")).to_be_visible()
    return opened


def names(page):
    return page.locator("#chat-conversations .chat-open span")


def texts(page):
    return page.locator("#chat-log .chat-text")


def row_button(page, name, label):
    row = page.locator(".chat-row", has_text=name)
    row.hover()
    return row.get_by_role("button", name=label, exact=True)


def begin_slow(page, question="slow"):
    send(page, question)
    expect(page.locator(".chat-streaming")).to_contain_text(f"Re: {question}")


def asked(model):
    return [[turn["content"] for turn in seen.body["messages"]] for seen in model.seen if seen.body]


def test_the_list_from_the_earlier_release_s_conversation_to_export_all(page, model, revisit, server):
    page.evaluate("text => localStorage['workbench-conversation'] = text", VERSION_1)
    reload(page)
    expect(names(page)).to_have_text(["Name a river."])
    page.wait_for_function("!localStorage['workbench-conversation']")
    saved = json.loads(downloaded(page, page.locator("#chat-export")))
    assert all(message.pop("time") for message in saved["messages"])
    assert saved["messages"] == json.loads(VERSION_1)["messages"]

    page.locator("#chat-new").click()
    page.locator("#chat-system textarea").fill("Be brief.")
    set_sampling(page, temperature=1.5)
    page.get_by_role("button", name="Save as a preset").click()
    page.keyboard.type("Wild <b>\n")
    ask(page, "Second")
    ask(page, "needle")
    assert (model.seen[-1].body["temperature"], asked(model)[-1][0]) == (1.5, "Be brief.")
    row_button(page, "Second", "Rename").click()
    page.keyboard.type("<i>Mine\n")
    page.locator("#chat-message textarea").fill("unsent")
    reload(page)
    expect(names(page)).to_have_text(["<i>Mine", "Name a river."])
    expect(page.locator("#chat-message textarea")).to_have_value("unsent")
    expect(page.get_by_role("spinbutton", name="Temperature")).to_have_value("1.5")

    page.keyboard.press("Control+k")
    page.keyboard.type("LAKE")
    expect(names(page)).to_have_text(["Name a river."])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#chat-system textarea")).to_have_value(re.compile("Answer briefly"))
    expect(page.get_by_role("spinbutton", name="Temperature")).to_have_value("0.6")
    page.locator("#chat-preset").select_option(label="Wild <b>")
    expect(page.get_by_role("spinbutton", name="Temperature")).to_have_value("1.5")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#chat-system textarea")).to_have_value(re.compile("Answer briefly"))
    page.locator("#chat-search").fill("")

    row_button(page, "Mine", "Delete").dblclick()
    expect(names(page)).to_have_text(["Name a river."])
    reload(page)
    page.get_by_role("button", name="Undo").click()
    expect(replies(page)).to_have_count(2)
    for content in (b"[]", b'{"a":1}', b"oops"):
        import_file(page, content)
        expect_shown(page.locator("#chat-notice"), "chat.json: This is not a conversation (it ")
        page.locator("#chat-notice").get_by_role("button", name="Close").click()
    expect(replies(page)).to_have_count(2)

    everything = downloaded(page, page.locator("#chat-export-all"))
    other = revisit(server.url)
    import_file(other, everything)
    expect(names(other)).to_have_text(["<i>Mine", "Name a river."])
    assert downloaded(other, other.locator("#chat-export-all")) == everything


def test_an_export_past_the_limit_of_a_request_imports_whole_and_no_other_file_does(page):
    noise = base64.b64encode(random.Random(0).randbytes(REQUEST_BYTES)).decode()
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{noise}"}}
    question = {"role": "user", "content": [picture, {"type": "text", "text": "And this?"}], "time": 1}
    reply = {"role": "assistant", "content": "**Long**", "reasoning": "hm" * (REQUEST_BYTES // 3), "time": 2}
    large = {"format": "workbench-conversation", "version": 2.0, "title": "Large", "messages": [question, reply] * 2}
    large["branches"] = [{"after": 1, "message": {"role": "assistant", "content": "Earlier", "time": 1.5}}]
    import_file(page, json.dumps(large).encode())
    expect(replies(page).locator("strong")).to_have_text(["Long", "Long"])
    saved = json.loads(downloaded(page, page.locator("#chat-export")))
    assert {name: saved[name] for name in large} == large

    fetched = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "/logo.png"}}]}
    for refused, cause in (
        (large | {"messages": [question, fetched]}, "is not a data URL"),
        (large | {"branches": [{"after": 9, "message": reply}]}, "a message that is not there"),
        ([question], "Only a file exported here can be larger than 700 kB"),
    ):
        import_file(page, json.dumps(refused).encode())
        expect_shown(page.locator("#chat-notice"), cause)
    expect(names(page)).to_have_text(["Large"])


def test_edit_and_retry_keep_the_earlier_branch(page, model):
    ask(page, "one")
    ask(page, "two")
    page.get_by_role("button", name="Retry").last.dblclick()
    expect(replies(page).last.locator(".chat-versions")).to_have_text("2 / 2")
    page.get_by_role("button", name="Edit").first.click()
    page.locator("#chat-log textarea").fill("uno")
    page.keyboard.press("Enter")
    expect(texts(page)).to_have_text(["uno", "Re: uno (end)"])
    assert [turns[-1] for turns in asked(model)] == ["one", "two", "two", "uno"]

    import_file(page, downloaded(page, page.locator("#chat-export")))
    expect(names(page)).to_have_count(2)
    page.get_by_role("button", name="Previous version").click()
    reload(page)
    expect(texts(page)).to_have_text(["one", "Re: one (end)", "two", "Re: two (end)"])
    expect(page.locator(".chat-versions")).to_have_text(["1 / 2", "2 / 2"])


def test_a_reply_and_all_that_is_typed_meanwhile_outlast_a_reload_and_a_lost_connection(page, model):
    ask(page, "first")
    page.locator("#chat-message textarea").fill("slow")
    page.locator("#chat-send").dblclick()
    expect(page.locator(".chat-streaming")).to_contain_text("Re: slow")
    send(page, "meanwhile")
    page.keyboard.press("Enter")
    expect_shown(page.locator(".chat-streaming").last, "when the reply above has ended")
    page.locator("#chat-system textarea").fill("Changed.")
    page.get_by_role("button", name="Edit").first.click()
    page.locator("#chat-log textarea").fill("half an edit")

    reload(page)
    expect(page.locator(".chat-streaming").first).to_contain_text("Re: slow")
    page.context.set_offline(True)
    expect_shown(page.locator("#chat-offline"), "cannot be reached")
    model.may_finish.set()
    page.context.set_offline(False)
    expect(replies(page).locator(".chat-text")).to_have_text(
        [f"Re: {text} (end)" for text in ("first", "slow", "meanwhile")]
    )
    expect(page.locator("#chat-offline")).to_be_hidden()
    expect(page.locator("#chat-log textarea")).to_have_value("half an edit")
    assert len(asked(model)) == 3
    assert asked(model)[-1] == ["Changed.", "first", "Re: first (end)", "slow", "Re: slow (end)", "meanwhile"]


def test_two_tabs_share_their_turns_and_one_finishes_what_the_other_began(page, model, server):
    ask(page, "from A")
    other = page.context.new_page()
    other.goto(server.url)
    expect(replies(other)).to_have_count(1)
    ask(other, "from B")
    expect(replies(page)).to_have_count(2)
    begin_slow(other)
    expect(page.locator(".chat-streaming")).to_contain_text("Re: slow")
    other.close()
    model.may_finish.set()
    expect(replies(page)).to_have_count(3)
    reload(page)
    expect(replies(page).locator(".chat-text")).to_have_text(
        [f"Re: {text} (end)" for text in ("from A", "from B", "slow")]
    )
    assert len(asked(model)) == 3


def test_clear_does_not_wait_and_a_server_that_forgot_a_reply_leaves_its_start(page, model, server):
    begin_slow(page)
    send(page, "queued")
    page.locator("#chat-clear").click()
    expect(page.locator(".chat-welcome")).to_be_visible()
    wait_until(lambda: not server.chat.busy)
    assert asked(model) == [["slow"]]

    begin_slow(page, "slow again")
    page.route("**/chat/reply?*", lambda route: route.fulfill(json={"unknown": True}))
    expect_shown(replies(page), re.compile("Re: slow again.*no longer has the rest", re.S))
    model.may_finish.set()


def test_a_full_store_says_so_offers_export_and_catches_up_once_there_is_room(visit, server):
    page = visit("about:blank")
    quota = {"origin": server.url, "quotaSize": 200_000}
    page.context.new_cdp_session(page).send("Storage.overrideQuotaForOrigin", quota)
    page.goto(server.url)
    noise = random.Random(0).randbytes(300_000).hex()  # the browser compresses what it stores
    large = {"format": "workbench-conversation", "version": 2, "title": "Large", "tools": noise}
    import_file(page, json.dumps(large).encode())
    warning = page.locator("#chat-storage")
    expect_shown(warning, "storage is full")
    assert noise.encode() in downloaded(page, warning.get_by_role("button", name="Export all"))
    page.locator("#chat-preset").select_option(label="Defaults")
    expect(warning).to_be_hidden()
    reload(page)
    expect(names(page)).to_have_text(["Large"])


def test_on_a_phone_the_panels_are_drawers_and_nothing_overflows(visit, server):
    page = visit(server.url, viewport={"width": 375, "height": 667}, has_touch=True, color_scheme="dark")
    ask(page, "wide" * 60)
    expect(page.locator("#chat-send")).to_be_in_viewport(ratio=1)
    assert page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]") == [375, 667]
    page.route("**/chat/model?*", lambda route: route.fulfill(json={"problem": "A notice of several lines. " * 4}))
    expect_shown(notice := page.locator("#chat-state .wb-notice"), "several lines")
    page.get_by_role("button", name="Model and options").tap()
    assert page.locator("#chat-side").bounding_box()["y"] >= notice.evaluate("it => it.getBoundingClientRect().bottom")
    page.unroute_all()
    expect_shown(page.locator("#chat-state b"), "first")
    expect(page.locator("#chat-system textarea")).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Conversations").tap()
    expect(page.locator("#chat-side")).to_be_hidden()
    page.locator("#chat-new").tap()
    expect(page.locator("#chat-list")).to_be_hidden()
    expect(page.locator(".chat-welcome")).to_be_visible()


def test_a_new_conversation_keeps_one_that_has_only_options(page):
    for prompt in ("First", "Second"):
        page.locator("#chat-system textarea").fill(prompt)
        page.locator("#chat-new").click()
    saved = json.loads(downloaded(page, page.locator("#chat-export-all")))
    assert sorted(one["system"] for one in saved["conversations"]) == ["First", "Second"]


def test_an_export_during_a_reply_holds_what_is_on_screen_and_says_that_it_is_unfinished(page, model, monkeypatch):
    def in_two_parts(exchange):
        exchange.send(delta(content="One"))
        first_is_shown.wait(90)
        exchange.send(delta(content=" two"))
        model.may_finish.wait(90)
        exchange.finish_with(delta("stop"))

    first_is_shown = threading.Event()
    monkeypatch.setattr(model, "answer", in_two_parts)
    send(page, "Count")
    expect(texts(page).last).to_have_text("One")
    first_is_shown.set()
    expect(texts(page).last).to_have_text("One two")
    reply = json.loads(downloaded(page, page.locator("#chat-export")))["messages"][-1]
    model.may_finish.set()
    assert (reply["content"], "still being written" in reply["error"]) == ("One two", True)
    expect(replies(page)).to_have_count(1)


def test_undo_works_after_another_tab_has_closed_the_same_notice(page, server):
    ask(page, "Keep me")
    row_button(page, "Keep me", "Delete").click()
    other = page.context.new_page()
    other.goto(server.url)
    other.locator(".chat-toast").get_by_role("button", name="Close").click()
    reload(other)
    expect(other.locator(".chat-welcome")).to_be_visible()
    other.close()
    page.get_by_role("button", name="Undo").click()
    expect(texts(page)).to_have_text(["Keep me", "Re: Keep me (end)"])
    reload(page)
    expect(texts(page)).to_have_text(["Keep me", "Re: Keep me (end)"])


def test_a_message_sent_just_after_load_goes_to_the_new_model(page, server, model):
    with scripted_server() as new:
        new.answer = lambda exchange: exchange.finish_with(delta(content="From the new one"), delta("stop"))
        page.locator("#chat-message textarea").fill("Hello")
        page.locator("#chat-model input").fill(f"{new.url}/v1")
        page.locator("#chat-message textarea").focus()
        page.evaluate("() => { for (const id of ['chat-load', 'chat-send']) document.getElementById(id).click(); }")
        expect(texts(page).last).to_have_text("From the new one")
    server.chat.load(f"{model.url}/v1")


def test_a_question_that_is_sent_leaves_the_other_tab_s_box_and_other_words_stay(page, server):
    ask(page, "first")
    box = page.locator("#chat-message textarea")
    box.fill("sec")
    other = page.context.new_page()
    other.goto(server.url)
    others_box = other.locator("#chat-message textarea")
    expect(others_box).to_have_value("sec")
    ask(page, "second")
    expect(others_box).to_have_value("")

    box.fill("third")
    reload(other)
    expect(others_box).to_have_value("third")
    others_box.press("Enter")
    expect(box).to_have_value("")

    expect(replies(page)).to_have_count(3)
    others_box.fill("my own")
    ask(page, "fourth")
    expect(replies(other)).to_have_count(4)
    expect(others_box).to_have_value("my own")
    other.close()


def test_going_back_and_opening_a_search_result_show_the_branch_that_is_meant(page):
    def said(role, content, time):
        return {"role": role, "content": content, "time": time}

    saved = {"format": "workbench-conversation", "version": 2}
    saved["messages"] = [said("user", "one", 1), said("assistant", "kept", 2)]
    set_aside = [(1, said("assistant", "a needle", 3)), (0, said("user", "uno", 4)), (4, said("assistant", "si", 5))]
    saved["branches"] = [{"after": after, "message": message} for after, message in set_aside]
    import_file(page, json.dumps(saved).encode())
    page.get_by_role("button", name="Next version").first.click()
    expect(texts(page)).to_have_text(["uno", "si"])
    page.get_by_role("button", name="Previous version").click()
    expect(texts(page)).to_have_text(["one", "kept"])
    page.locator("#chat-search").fill("needle")
    page.locator(".chat-open", has_text="a needle").click()
    expect(texts(page)).to_have_text(["one", "a needle"])


def test_refused_messages_come_back_in_the_order_in_which_they_were_sent(page, model):
    begin_slow(page)
    page.route("**/chat/reply", lambda route: route.fulfill(json={"problem": "Refused."}))
    for text in ("one", "two", "three"):
        send(page, text)
    expect(page.locator(".chat-streaming")).to_have_count(4)
    page.locator("#chat-message textarea").fill("typed since")
    model.may_finish.set()
    expect(page.locator("#chat-message textarea")).to_have_value("one\n\ntwo\n\nthree\n\ntyped since")
