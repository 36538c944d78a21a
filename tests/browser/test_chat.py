"""The Chat tab in Chromium: on the real model, and on a scripted one where the reply's words matter."""

import json
import os
import re
import signal
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect

from tests.browser.actions import (
    ask,
    downloaded,
    expect_shown,
    import_file,
    open_option,
    reload,
    replies,
    send,
    set_sampling,
)
from tests.engines.scripted_engine import plug_in
from tests.support import SMALL_MODEL, wait_until


def name_model(page, name):
    """The box's list may arrive after the typing, and would then lie over Load."""
    page.locator("#chat-model input").fill(str(name))
    page.locator("#chat-model input").blur()


def start_counting(page):
    send(page, "count")
    expect(page.locator(".chat-streaming")).to_contain_text(re.compile(r"\d{5}"))


@pytest.fixture(scope="module")
def scripted(serve):
    with serve(tabs=["chat"], context=100_000) as server:
        plug_in(server.chat)
        yield server


@pytest.fixture
def page(revisit, scripted):
    return ready(revisit(scripted.url))


def ready(page):
    expect(page.locator("#chat-gauge")).to_contain_text("Context: 0")
    return page


def test_a_conversation_with_the_real_model(serve, visit, small_gguf, tmp_path):
    with serve(tabs=["chat"], context=256) as server:
        page = visit(server.url)
        expect(page.locator("#chat-state")).to_contain_text("No model is loaded")
        set_sampling(page, temperature=0, max_tokens=8)
        picker = page.locator("#chat-model input")
        picker.fill(str(tmp_path / "gone.gguf"))
        picker.press("Enter")
        expect_shown(page.locator("#chat-load-problem"), "There is no file")
        assert (
            "gone.gguf"
            not in httpx.get(f"{server.url}/page/en/chat/model").text + httpx.get(f"{server.url}/health").text
        )
        name_model(page, SMALL_MODEL)
        page.locator("#chat-load").dblclick()
        expect(page.locator("#chat-gauge")).to_contain_text("0 of 256")
        expect(page.locator("#chat-load-problem")).to_be_hidden()
        expect(page.get_by_role("spinbutton", name="Temperature")).to_have_value("0")

        first = ask(page, "What is the capital of France?")
        expect(first).to_contain_text("Paris")
        expect(first).to_contain_text(re.compile(r"First token .*Prefill .*Decode .*37 prompt, 0 cached, 8 generated"))
        expect(page.locator("#chat-gauge")).to_contain_text("45 of 256")
        expect(first.locator(".chat-author")).to_contain_text("SmolLM2")
        second = ask(page, "And of Japan?")
        expect(second).to_contain_text("44 cached")
        expect(second).not_to_contain_text("Prefill")  # it read only a handful of tokens

        send(page, "word " * 300)
        expect(page.locator("#chat-notice")).to_contain_text("no room in the context")
        expect(page.locator("#chat-message textarea")).to_have_value("word " * 300)
        expect(ask(page, "word " * 200)).to_contain_text("The oldest 4 messages no longer fit")

        page.get_by_role("button", name="Unload").click()
        expect(page.locator("#chat-state")).to_contain_text("No model is loaded")
        expect(replies(page)).to_have_count(3)
        page.get_by_role("button", name="Back to the defaults").click()
        expect(page.locator("summary", has_text="Sampling")).to_have_text("Sampling")
        assert '"prompt_tokens":37' in httpx.get(f"{server.url}/trace").text


def test_markdown_reasoning_and_formulas(page, scripted):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    reply = ask(
        page, "say:<think>pondering</think>**bold** \\(a_1\\) costs $5 or $6\n```python\nreturn 1\n```\n$$\\pi$$"
    )
    expect(reply.locator("strong")).to_have_text("bold")
    expect(reply.locator("pre .k")).to_have_text("return")
    expect(reply.locator(".katex math")).to_have_count(2)
    expect(reply.locator(".katex-display .katex-html")).to_have_text("π")
    expect_shown(reply, "costs $5 or $6")
    expect(reply.get_by_text("pondering")).to_be_hidden()
    reply.locator("summary").click()
    expect(reply.get_by_text("pondering")).to_be_visible()
    assert [url for url in requests if not url.startswith((scripted.url, "data:"))] == []


def test_two_visitors_neither_see_nor_stop_each_other(page, visit, scripted):
    first, second = page, ready(visit(scripted.url))
    start_counting(first)
    second.locator(".chat-examples button").first.dblclick()
    expect(second.locator(".chat-streaming")).to_contain_text(re.compile(r"\d"))
    second.locator("#chat-stop").click()
    send(second, "say:after the stop")
    expect(replies(second)).to_have_count(2)
    expect(replies(second).first).to_contain_text("Stopped")
    expect(replies(second).last).to_contain_text("after the stop")

    assert scripted.chat.busy
    expect(first.locator(".chat-streaming")).to_be_visible()
    expect(first.locator("#chat-log")).not_to_contain_text("after the stop")
    second.locator("#chat-unload").click()
    expect_shown(second.locator("#chat-load-problem"), "would cut off")
    expect(second.get_by_role("button", name="Unload anyway")).to_be_visible()
    assert scripted.chat.busy
    first.locator("#chat-clear").click()
    wait_until(lambda: not scripted.chat.busy, seconds=30)


def test_streaming_leaves_old_turns_alone_and_a_crash_keeps_the_partial_reply(page, scripted):
    ask(page, "say:old turn")
    page.evaluate("""() => { window.redrawn = 0; new MutationObserver(() => window.redrawn++).observe(
        document.querySelector('.chat-reply'),
        {subtree: true, childList: true, characterData: true}); }""")
    start_counting(page)
    assert page.evaluate("window.redrawn") == 0
    os.kill(scripted.chat.pid, signal.SIGKILL)
    expect(replies(page).last).to_contain_text(re.compile(r"\d{5}\s*The engine stopped unexpectedly"))
    expect(ask(page, "say:alive")).to_contain_text("alive")


def test_a_reply_runs_no_script_and_fetches_nothing(page, scripted):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    bait = f"{scripted.url}/bait"
    written = (
        f"<script>window.ran=1</script><img src={bait} onerror='window.ran=1'> ![x]({bait}) <video src={bait}></video> "
        "[y](javascript:window.ran=1) ${window.ran=1} {{value}}"
    )
    expect(ask(page, f"say:{written}")).to_contain_text("<script>window.ran=1</script>")
    expect(page.locator("#chat-log").locator("img, video, script, a[href^=javascript]")).to_have_count(0)
    assert page.evaluate("window.ran") is None
    assert bait not in requests


# Stands in for a slow network: once armed, the server's notice that its stream closes waits for `deliver()`.
HOLD_THE_CLOSING_NOTICE = """
const realFetch = window.fetch;
window.fetch = async (resource, options) => {
  const response = await realFetch(resource, options);
  if (!resource.url?.includes("queue/data")) return response;
  const transform = async (chunk, stream) => {
    if (window.armed && new TextDecoder().decode(chunk).includes("close_stream")) {
      window.armed = false;
      await new Promise((deliver) => Object.assign(window, {deliver}));
    }
    stream.enqueue(chunk);
  };
  return new Response(response.body.pipeThrough(new TransformStream({transform})), response);
};"""


def test_a_call_made_while_gradio_s_stream_of_answers_closes_is_answered(visit, scripted, tmp_path):
    page = visit("about:blank")
    page.add_init_script(HOLD_THE_CLOSING_NOTICE)
    page.goto(scripted.url)
    ready(page)
    name_model(page, tmp_path / "gone.gguf")
    page.evaluate("window.armed = true")
    page.locator("#chat-load").click()
    page.wait_for_function("window.deliver !== undefined")
    name_model(page, tmp_path / "heard.gguf")
    with page.expect_response("**/queue/join*") as joined:
        page.locator("#chat-load").click()
    joined.value.finished()
    page.evaluate("deliver()")
    expect_shown(page.locator("#chat-load-problem"), "heard.gguf")


def test_a_reply_format_holds_the_reply_names_a_mistake_and_survives_a_reload(page):
    open_option(page, "Reply format")
    page.get_by_label("JSON schema").check()
    schema, mistake = page.locator("#chat-format textarea"), page.locator("#chat-format-mistake")
    expect(schema).to_be_visible()
    for typed, named in (('{"type": "list"}', "type is unknown"), ('{"type":\n oops}', "line 2")):
        schema.fill(typed)
        send(page, "say:kept")
        expect_shown(page.locator("#chat-notice"), named)
        expect_shown(mistake, named)
        expect(page.locator("#chat-message textarea")).to_have_value("say:kept")

    page.get_by_role("radio", name="Regular expression").check()
    expect(mistake).to_be_hidden()
    page.locator("#chat-format textarea").fill(r"\*\*a\*\*  <b>")
    assert ask(page, "say:anything").locator(".chat-text").inner_text() == "**a**  <b>"
    page.get_by_role("radio", name="JSON schema").check()
    expect(schema).to_have_value('{"type":\n oops}')

    reload(page)
    expect_shown(replies(page), "**a**")
    expect(page.locator("summary", has_text="Reply format")).to_contain_text("JSON schema")
    expect(schema).to_be_visible()
    expect(schema).to_have_value('{"type":\n oops}')
    expect_shown(mistake, "line 2")


def test_colours_keep_characters_whole_and_show_alternatives_to_mouse_keys_and_touch(visit, scripted):
    page = ready(visit(scripted.url, has_touch=True))
    expect(ask(page, "say:plain").locator(".chat-token, .chat-legend")).to_have_count(0)
    page.get_by_label("Colour new replies by probability").check()
    reply, card = ask(page, "say:*你<*"), page.locator("#chat-alternatives")
    tokens = reply.locator(".chat-token")
    expect(tokens).to_have_text(["*", "你", "<", "*"])
    expect_shown(reply.locator(".chat-legend"), "50–90%")
    tokens.nth(1).hover()
    expect_shown(card, "Several tokens spell this")
    page.mouse.move(0, 0)
    expect(card).to_be_hidden()
    tokens.nth(1).tap()
    expect_shown(card.locator(".chat-chosen"), "你100.0%")
    page.keyboard.press("ArrowRight")
    expect_shown(card.locator(".chat-chosen"), "<100.0%")
    reply.get_by_role("button", name="Colours").click()
    expect_shown(reply.locator("em"), "你<")
    expect(tokens.first).to_be_hidden()

    unsure = {"role": "assistant", "content": "no", "content_pieces": [["no", 0.05, [["<i> y", 0.75]], 1]]}
    import_file(page, json.dumps({"format": "workbench-conversation", "version": 2, "messages": [unsure]}).encode())
    page.locator(".chat-token.chat-band-3").hover()
    expect_shown(card, "no5.0%<i>␣y75.0%")


def test_the_snippets_run_as_shown_and_hold_no_key(serve, visit):
    with serve(tabs=["chat"], api_key="open-sesame", language="zh") as server:
        plug_in(server.chat, "it's scripted")
        address = server.url.replace("127.0.0.1", "localhost")
        page = visit(address, locale="zh-CN", extra_http_headers={"Authorization": "Bearer open-sesame"})
        open_option(page, "在程序中调用")
        snippets = page.locator("#chat-api pre")
        expect(snippets.first).to_be_visible()
        base_url, curl, python = snippets.all_inner_texts()
        assert base_url == f"{address}/v1"
        assert "open-sesame" not in page.content()
        environment = {**os.environ, "WORKBENCH_API_KEY": "open-sesame"}
        answer = json.loads(subprocess.check_output(["sh", "-c", curl], env=environment))
        printed = subprocess.check_output([sys.executable, "-c", python], env=environment, text=True)
        assert re.fullmatch(r"\d{64}\n", printed)
        assert printed.strip() == answer["choices"][0]["message"]["content"]


def test_parallel_calls_take_typed_results_through_a_refusal_a_reload_and_an_import(page, revisit, scripted):
    open_option(page, "Tools")
    page.locator("#chat-tools-example").click()
    tools = page.locator("#chat-tools textarea")
    expect(tools).to_have_value(re.compile("get_weather"))
    call = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "%s"}}\n</tool_call>'
    reply = ask(page, f"say:{call % 'Oslo'}\n{call % '<b>Rome'}")
    expect_shown(reply.locator(".chat-call").last, 'get_weather{"city": "<b>Rome"}')
    expect(reply).not_to_contain_text("Cut off")

    reload(page)
    expect(page.locator("summary", has_text="Tools")).to_have_text("Tools1")
    working, boxes = tools.input_value(), page.locator(".chat-results textarea")
    tools.fill("[oops")
    boxes.first.fill("cold")
    boxes.first.press("Enter")
    page.keyboard.type("hot </textarea>")
    page.keyboard.press("Enter")
    expect_shown(page.locator("#chat-notice"), "Check the Tools box")
    expect_shown(page.locator("#chat-tools-mistake"), "line 1, column 2")
    expect(boxes.last).to_have_value("hot </textarea>")

    tools.fill(working)
    set_sampling(page, max_tokens=4)
    page.get_by_role("button", name="Send the results").dblclick()
    expect(replies(page)).to_have_count(2)
    expect(page.locator(".chat-result .chat-text")).to_have_text(["cold", "hot </textarea>"])
    expect(page.locator("#chat-notice")).to_be_hidden()
    expect(boxes).to_have_count(0)

    page.locator(".chat-result").first.get_by_role("button", name="Edit").click()
    page.locator("#chat-log textarea").fill("mild")
    page.keyboard.press("Enter")
    expect(page.locator(".chat-result .chat-text")).to_have_text(["mild", "hot </textarea>"])
    expect(replies(page)).to_have_count(2)

    saved = downloaded(page, page.locator("#chat-export"))
    _, called, *results, _ = json.loads(saved)["messages"]
    assert [result["tool_call_id"] for result in results] == [call["id"] for call in called["tool_calls"]]
    other = ready(revisit(scripted.url))
    import_file(other, saved)
    expect_shown(other.locator(".chat-result").last, "hot")
    expect_shown(other.locator(".chat-call").first, "Oslo")
    expect(other.locator("summary", has_text="Tools")).to_have_text("Tools1")


def test_the_real_model_calls_a_tool_and_tokens_counts_what_the_engine_read(serve, visit, small_gguf):
    with serve(tabs=["chat", "tokens"], model=str(small_gguf), context=1024) as server:
        page = ready(visit(server.url))
        set_sampling(page, temperature=0, max_tokens=40)
        open_option(page, "Tools")
        page.locator("#chat-tools-example").click()
        page.get_by_label("Call a tool for every message").check()
        expect_shown(ask(page, "What is the weather in Rome?").locator(".chat-call").first, "get_weather")
        set_sampling(page, max_tokens=2)
        page.locator(".chat-results textarea").first.fill("Sunny, 25 degrees.")
        page.locator(".chat-results button").click()
        expect(replies(page)).to_have_count(2)
        read_by_engine = re.search(r"(\d+) prompt", replies(page).last.inner_text())[1]

        page.evaluate(
            """() => new MutationObserver(() => {
                const total = document.querySelector("#tokens-total");
                if (total?.checkVisibility() && /\\d/.test(total.innerText)) window.firstTotal ??= total.innerText;
            }).observe(document.body, {subtree: true, childList: true, attributes: true})"""
        )
        page.locator("#link-tokens").click()
        assert read_by_engine in page.wait_for_function("window.firstTotal").json_value()
        expect(page.locator("#tokens-text textarea")).to_have_value(re.compile("Sunny"))
        expect_shown(page.locator("#tokens-total"), re.compile(rf"(?<![\d,]){read_by_engine}(?![\d,])"))
