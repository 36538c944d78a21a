"""The remote engine against a scripted server, which can fail in ways that a real one cannot be asked to."""

import logging
import traceback
from contextlib import ExitStack, closing

import pytest

from tests.engines.remote.scripted import delta, scripted_server, usage
from tests.support import free_port
from workbench.engines.contract import ContextOverflowError, EngineUnavailableError, QueueFullError
from workbench.engines.events import Accepted, Text
from workbench.engines.remote import connect
from workbench.engines.reply import Completion
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, InvalidRequestError, Sampling
from workbench.settings import Settings

QUESTION = (Turn("user", "Hello there"),)
SECRET = "sk-very-secret"
# vLLM's words.
TOO_LONG = {"error": {"message": "This model's maximum context length is 64 tokens. However, you requested 90."}}


@pytest.fixture
def server():
    with scripted_server() as running:
        yield running


@pytest.fixture
def engine(server):
    with ExitStack() as stack:
        yield lambda url=server.url, **settings: stack.enter_context(closing(connect(url, Settings(**settings))))


def ask(engine, **options):
    return engine.submit(ChatRequest(**{"messages": QUESTION, **options})).collect()


def ask_until_error(engine):
    completion = Completion()
    with pytest.raises(WorkbenchError) as raised:
        for event in engine.submit(ChatRequest(messages=QUESTION)):
            completion.add(event)
    return completion, raised.value


@pytest.mark.parametrize(
    ("prefix", "typed"),
    [
        ("/v1", ""),
        ("/v1", "/"),
        ("/v1", "/V1/"),
        ("/v1", "/v1/chat/completions"),
        ("/v1", "/v1/models#top"),
        ("/team/v1", "/team"),
        ("/openai", "/openai"),
        ("", "/chat/completions"),
    ],
)
def test_an_address_as_people_paste_it(prefix, typed, server, engine):
    server.prefix = prefix
    assert ask(engine(server.url + typed)).text == "Hi"
    assert server.seen[-1].path == f"{prefix}/chat/completions"


def test_the_first_model_is_the_default_and_others_can_be_named(server, engine):
    server.cards[0]["max_model_len"] = 8192
    info = engine().info
    assert (info.model, info.other_models, info.context) == ("first", ("second:latest",), 8192)
    ask(engine(remote_model="second"))
    assert server.seen[-1].body["model"] == "second:latest"
    with pytest.raises(WorkbenchError, match=r"no model called third.*first, second:latest"):
        engine(remote_model="third")


def test_a_server_that_lists_nothing_works_once_the_model_is_named(server, engine):
    server.prefix = "/elsewhere"
    with pytest.raises(WorkbenchError, match=r"404.*--remote-model"):
        engine()
    assert ask(engine(remote_model="mine")).text == "Hi"


def test_connecting_to_the_wrong_thing(server, engine):
    with pytest.raises(EngineUnavailableError, match=r"Cannot connect to http://127\.0\.0\.1"):
        engine(f"http://127.0.0.1:{free_port()}")
    with pytest.raises(WorkbenchError, match="No secure connection"):
        engine(server.url.replace("http", "https"))
    with pytest.raises(WorkbenchError, match="own address"):
        engine(port=server.server_port)
    server.cards = []
    with pytest.raises(WorkbenchError, match="lists no models"):
        engine()
    server.listing = lambda exchange: exchange.respond(200, "<html>Welcome</html>")
    with pytest.raises(WorkbenchError, match="OpenAI's protocol"):
        engine()


def test_only_the_options_that_a_request_gives_are_sent(server, engine):
    ask(engine())
    assert set(server.seen[-1].body) == {"model", "messages", "stream", "stream_options"}
    sampling = Sampling(temperature=0, top_k=0, repeat_penalty=1.1, seed=0)
    ask(engine(), sampling=sampling, stop=("\n",), max_tokens=5, thinking=False)
    sent = {"temperature": 0, "top_k": -1, "repetition_penalty": 1.1, "seed": 0, "stop": ["\n"], "max_tokens": 5}
    assert server.seen[-1].body.items() >= {**sent, "chat_template_kwargs": {"enable_thinking": False}}.items()


@pytest.mark.parametrize(
    "thinking",
    [
        [delta(reasoning_content="Let me "), delta(reasoning_content="see")],
        [delta(reasoning="Let me see", content=None)],
        [delta(content="<thi"), delta(content="nk>Let me see</think>\n\n")],
    ],
)
def test_reasoning_is_its_own_stream(thinking, server, engine):
    counts = usage(20, 7, prompt_tokens_details={"cached_tokens": 16})
    server.answer = lambda exchange: exchange.finish_with(*thinking, delta(content=" 4"), delta("length"), counts)
    reply = ask(engine())
    assert (reply.reasoning, reply.text) == ("Let me see", " 4")
    end = reply.finished
    assert (end.finish_reason, end.prompt_tokens, end.cached_tokens, end.completion_tokens) == ("length", 20, 16, 7)
    assert end.exact


def test_events_may_be_cut_anywhere_and_hold_any_text(server, engine):
    text = "行\u2028end\x85🙂"
    wire = f': ping\r\n\r\ndata:{{"choices":[{{"delta":{{"content":"{text}"}}}}]}}\r\n\r\n'.encode()
    server.answer = lambda exchange: exchange.finish_with(*(bytes([byte]) for byte in wire))
    assert ask(engine()).text == text


@pytest.mark.parametrize("ending", [[], [usage(0, 0)], [usage(3, 3, estimated=True)]])
def test_counts_are_labelled_as_estimates_when_the_server_gives_none(ending, server, engine):
    words = [delta(content=word) for word in ("One", " two", " three")]
    server.answer = lambda exchange: exchange.finish_with(*words, delta("stop"), *ending)
    end = ask(engine()).finished
    assert (end.exact, end.completion_tokens, end.prefill_rate) == (False, 3, None)


def test_a_cut_after_the_finish_reason_loses_only_the_counts(server, engine):
    server.answer = lambda exchange: exchange.send(delta(content="Done"), delta("stop"))
    reply = ask(engine())
    assert (reply.text, reply.finished.finish_reason, reply.finished.exact) == ("Done", "stop", False)


def test_a_server_that_neither_streams_nor_knows_stream_options(server, engine):
    def answer(exchange):
        if "stream_options" in exchange.body:
            return exchange.respond(422, {"detail": [{"loc": ["body", "stream_options"], "msg": "Extra input"}]})
        return exchange.respond(200, {**usage(4, 1), "choices": [{"message": {"content": "Whole"}}]})

    server.answer = answer
    reply = ask(engine())
    assert (reply.text, reply.finished.exact, reply.finished.decode_rate) == ("Whole", True, None)


@pytest.mark.parametrize(
    ("status", "body", "kind", "said"),
    [
        (401, {"error": "Unauthorized"}, EngineUnavailableError, "WORKBENCH_REMOTE_KEY"),
        (404, {"error": {"message": "The model `first` does not exist."}}, EngineUnavailableError, "does not exist"),
        (429, {"error": {"message": "Slow down"}}, QueueFullError, "429: Slow down"),
        (400, TOO_LONG, ContextOverflowError, "64 tokens"),
        (400, {"object": "error", "message": "min_p is wrong"}, InvalidRequestError, "min_p is wrong"),
        (502, "<html>nginx</html>", EngineUnavailableError, "failed: Bad Gateway"),
        (200, "<html>Log in</html>", EngineUnavailableError, "OpenAI's protocol"),
    ],
)
def test_a_refusal_comes_before_any_event(status, body, kind, said, server, engine):
    server.answer = lambda exchange: exchange.respond(status, body)
    partial, error = ask_until_error(engine())
    assert isinstance(error, kind)
    assert said in str(error)
    assert partial.accepted is None


def ping_for_ever(exchange):
    while not exchange.server.hung_up.wait(0.02):
        exchange.send(b": ping\n\n")


@pytest.mark.parametrize(
    ("fail", "said"),
    [
        (lambda exchange: None, "was cut"),
        (lambda exchange: exchange.send(b""), "was cut"),
        (lambda exchange: exchange.finish_with(delta("abort")), "was cut"),
        (lambda exchange: exchange.wait_for_hang_up(), "stalled"),
        (ping_for_ever, "stalled"),
        (lambda exchange: exchange.finish_with({"error": {"message": "CUDA out of memory"}}), "CUDA out of memory"),
        (lambda exchange: exchange.finish_with(b"data: {broken\n\n"), "OpenAI's protocol"),
    ],
)
def test_a_failure_in_mid_reply_keeps_what_came_and_the_engine_goes_on(fail, said, server, engine):
    working, remote = server.answer, engine(remote_timeout=1.0 if said == "stalled" else 60)
    server.answer = lambda exchange: (exchange.send(delta(content="So far")), fail(exchange))
    partial, error = ask_until_error(remote)
    assert (partial.text, type(error)) == ("So far", EngineUnavailableError)
    assert said in str(error)
    server.answer = working
    assert ask(remote).text == "Hi"


def test_stop_closes_the_connection_while_the_server_is_silent(server, engine):
    server.answer = lambda exchange: (exchange.send(delta(content="So far")), exchange.wait_for_hang_up())
    reply, completion = engine().submit(ChatRequest(messages=QUESTION)), Completion()
    for event in reply:
        completion.add(event)
        if isinstance(event, Text):
            reply.cancel()
    assert (completion.text, completion.finished.finish_reason) == ("So far", "cancelled")
    assert server.hung_up.wait(30)


def test_stop_before_the_server_has_answered(server, engine):
    server.answer = lambda exchange: exchange.wait_for_hang_up()
    reply = engine().submit(ChatRequest(messages=QUESTION))
    reply.cancel()
    accepted, finished = reply
    assert (accepted, finished.finish_reason) == (Accepted(), "cancelled")


def test_closing_ends_open_replies_and_their_connections(server, engine):
    server.answer = lambda exchange: (exchange.send(delta(content="So far")), exchange.wait_for_hang_up())
    remote = engine()
    with pytest.raises(EngineUnavailableError, match="unloaded"):
        for _ in remote.submit(ChatRequest(messages=QUESTION)):
            remote.close()
    assert server.hung_up.wait(30)
    with pytest.raises(EngineUnavailableError, match="unloaded"):
        ask(remote)


def test_a_long_conversation_loses_its_oldest_turns_and_max_tokens_is_lowered(server, engine):
    working = server.answer

    def answer(exchange):
        fits = len(exchange.body["messages"]) <= 4 and "max_tokens" not in exchange.body
        return working(exchange) if fits else exchange.respond(400, TOO_LONG)

    server.answer = answer
    turns = (Turn("system", "s"), *(Turn(("user", "assistant")[index % 2], str(index)) for index in range(7)))
    assert ask(engine(), messages=turns, max_tokens=999, drop_old_turns=True).accepted.dropped_messages == 4
    assert [message["content"] for message in server.seen[-1].body["messages"]] == ["s", "4", "5", "6"]
    with pytest.raises(ContextOverflowError):
        ask(engine(), messages=turns)


@pytest.mark.parametrize(
    ("address", "key", "header"),
    [
        ("http://{host}", f" {SECRET}\n", f"Bearer {SECRET}"),
        (f"http://{SECRET}@{{host}}", None, f"Bearer {SECRET}"),
        (f"http://me:{SECRET}@{{host}}/v1", None, "Basic bWU6c2stdmVyeS1zZWNyZXQ="),
        (f"http://{{host}}/v1?key={SECRET}", None, None),
    ],
)
def test_a_key_reaches_the_server_and_nothing_else(address, key, header, server, engine, caplog):
    caplog.set_level(logging.DEBUG)
    remote = engine(address.format(host=server.url.removeprefix("http://")), remote_key=key)
    server.answer = lambda exchange: exchange.respond(400, {"error": f"{exchange.path} {exchange.headers} {SECRET}"})
    _, error = ask_until_error(remote)
    assert server.seen[-1].headers["Authorization"] == header
    assert header or server.seen[-1].path == f"/v1/chat/completions?key={SECRET}"
    shown = f"{''.join(traceback.format_exception(error))} {error.values} {remote.info} {caplog.text}"
    assert SECRET not in shown
    assert "bWU6" not in shown


@pytest.mark.parametrize(("address", "key"), [(f"http://me:{SECRET}/x@127.0.0.1", None), ("", f"{SECRET}\nX: 1")])
def test_a_malformed_key_is_refused_without_being_quoted(address, key, server, engine):
    with pytest.raises(WorkbenchError) as raised:
        engine(address or server.url, remote_key=key)
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert not server.seen


def test_a_redirect_is_not_followed(server, engine):
    with scripted_server() as other:
        server.answer = lambda exchange: exchange.respond(307, "", Location=f"{other.url}/v1/chat/completions")
        assert "redirect" in str(ask_until_error(engine(remote_key=SECRET))[1])
        assert not other.seen
