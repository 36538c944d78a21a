"""Formats, tools and probabilities on their way to a scripted server and back, and the dialects of servers."""

from contextlib import closing

import pytest

from tests.engines.remote.scripted import delta, scripted_server
from workbench.engines.contract import EngineUnavailableError
from workbench.engines.events import TokenLogprob
from workbench.engines.remote import connect
from workbench.prompts.messages import Tool, ToolCall, Turn
from workbench.prompts.request import ChatRequest, InvalidRequestError, ReplyFormat, Sampling
from workbench.settings import Settings

QUESTION = (Turn("user", "2 + 2?"),)
CHOICES = ReplyFormat(choices=("a.b", 'c"'))


@pytest.fixture
def server():
    with scripted_server() as running:
        yield running


def ask(server, *chunks, **options):
    if chunks:
        server.answer = lambda exchange: exchange.finish_with(*chunks, delta("stop"))
    with closing(connect(server.url, Settings())) as engine:
        return engine.submit(ChatRequest(**({} if "prompt" in options else {"messages": QUESTION}) | options)).collect()


def test_tools_their_results_and_the_other_options_are_sent(server):
    turns = (Turn("assistant", "", tool_calls=(ToolCall("add", "{}", "c1"),)), Turn("tool", "4", tool_call_id="c1"))
    tools = {"tools": (Tool("add"),), "required_tool": "add", "parallel_tool_calls": False}
    others = {"logit_bias": {7: -100}, "logprobs": 2, "reasoning_effort": "low"}
    ask(server, messages=QUESTION + turns, sampling=Sampling(presence_penalty=1), **tools, **others)
    body = server.seen[-1].body
    assert body["messages"][1]["tool_calls"][0]["function"] == {"name": "add", "arguments": "{}"}
    assert body["messages"][2] == {"role": "tool", "content": "4", "tool_call_id": "c1"}
    assert body["tools"] == [body["tool_choice"]] == [{"type": "function", "function": {"name": "add"}}]
    sent = {"logit_bias": {"7": -100}, "logprobs": True, "top_logprobs": 2, "reasoning_effort": "low"}
    assert body.items() >= (sent | {"presence_penalty": 1, "parallel_tool_calls": False}).items()


@pytest.mark.parametrize(
    ("owner", "form", "sent"),
    [
        ("library", ReplyFormat(schema={"type": "object"}), {"response_format": {"type": "json_object"}}),
        ("vllm", ReplyFormat(regex="a+"), {"structured_outputs": {"regex": "a+"}}),
        ("sglang", CHOICES, {"regex": r'a\.b|c"'}),
    ],
)
def test_a_format_is_sent_in_the_servers_own_spelling(server, owner, form, sent):
    server.cards[0]["owned_by"] = owner
    ask(server, format=form)
    assert server.seen[-1].body.items() >= sent.items()


def test_a_format_that_the_server_would_ignore_is_refused(server):
    with pytest.raises(InvalidRequestError, match="Use a JSON schema"):
        ask(server, format=CHOICES)


def test_max_tokens_is_never_null(server):
    ask(server, prompt="1, 2,")
    assert "max_tokens" not in server.seen[-1].body
    server.cards[0]["max_model_len"] = 1000  # such a server would stop after 16 tokens
    ask(server, prompt="1, 2,")
    assert 900 < server.seen[-1].body["max_tokens"] < 997


def call(name=None, arguments=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


@pytest.mark.parametrize(
    "pieces",
    [
        [call("f", "", index=0, id="a"), call("g", "{}", index=1, id="b"), call(None, '{"x": 1}', index=0)],
        [call("f", '{"x"', index=0, id="a"), call("f", ": 1}", index=0, id="a"), call("g", "{}", index=0, id="b")],
        [call("f", {"x": 1}), call("g", {})],
    ],
)
def test_calls_however_a_server_numbers_them(server, pieces):
    reply = ask(server, *(delta(tool_calls=[piece]) for piece in pieces))
    assert [(one.name, one.arguments) for one in reply.tool_calls] == [("f", '{"x": 1}'), ("g", "{}")]
    assert (len({one.id for one in reply.tool_calls} - {""}), reply.finished.finish_reason) == (2, "tool_calls")


def test_a_text_completions_logprobs(server):
    scores = {"tokens": [" 3"], "token_logprobs": [-2.0], "top_logprobs": [{" 3": -2.0, " 4": -0.5}]}
    reply = ask(server, {"choices": [{"text": " 3", "logprobs": scores}]}, prompt="1, 2,", logprobs=1)
    assert reply.logprobs == [TokenLogprob(b" 3", -2.0, (TokenLogprob(b" 4", -0.5),))]


@pytest.mark.parametrize(
    "contents",
    [
        [[{"type": "thinking", "thinking": [{"type": "text", "text": "Add them."}]}], "Four."],
        [[{"type": "thinking", "thinking": "Add them."}, {"type": "text", "text": "Four."}]],
    ],
)
def test_reasoning_in_parts(server, contents):
    reply = ask(server, *(delta(content=content) for content in contents))
    assert (reply.reasoning, reply.text) == ("Add them.", "Four.")


def axllm_error(message):
    return {"error": {"code": "model_error", "message": message}}


def test_axllm_lists_its_context_and_its_reasoning_switch(server):
    server.cards[0] |= {"max_token_len": 2559, "prefill_max_token_num": 2176, "thinking_mode": "default"}
    with closing(connect(server.url, Settings())) as engine:
        assert (engine.info.context, engine.info.has_thinking_switch) == (2559, True)


@pytest.mark.parametrize("in_stream", [True, False])
def test_axllms_overflow_drops_old_turns(server, in_stream):
    working, error = server.answer, axllm_error("上下文已超过上限，请 /reset")

    def answer(exchange):
        if len(exchange.body["messages"]) == 1:
            return working(exchange)
        return exchange.finish_with(error) if in_stream else exchange.respond(500, error)

    server.answer = answer
    reply = ask(server, messages=(*QUESTION, Turn("assistant", "4"), *QUESTION), drop_old_turns=True)
    assert (reply.accepted.dropped_messages, reply.text) == (2, "Hi")


@pytest.mark.parametrize(
    ("message", "kind", "said"),
    [
        ("模型运行失败，请重新尝试。", EngineUnavailableError, "wrote nothing"),
        ("多模态输入处理失败", InvalidRequestError, "picture"),
        ("请先 /reset", InvalidRequestError, "Start a new one"),
    ],
)
def test_axllms_other_failures_are_put_in_words(server, message, kind, said):
    with pytest.raises(kind, match=said):
        ask(server, axllm_error(message))
