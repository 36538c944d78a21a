"""The routes, through the real `openai` client: on the real model, and on a scripted one where timing matters."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from tests.engines.scripted_engine import plug_in
from tests.support import SMALL_MODEL, wait_until
from workbench.engines.contract import EngineUnavailableError
from workbench.engines.events import Accepted
from workbench.engines.reply import Reply


def user(text):
    return [{"role": "user", "content": text}]


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def events(response):
    return [json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: {")]


def finish_reasons(server):
    records = map(json.loads, httpx.get(f"{server.url}/trace").text.splitlines())
    return [record["finish_reason"] for record in records if record.get("kind") == "request"]


@pytest.fixture(scope="module")
def real(serve, small_gguf):
    with serve(tabs=[], model=SMALL_MODEL, context=1024) as server:
        wait_until(lambda: httpx.get(f"{server.url}/health").status_code == 200)
        yield server


@pytest.fixture(scope="module")
def scripted(serve):
    with serve(tabs=[], slots=1, max_waiting_requests=1, context=100_000) as server:
        plug_in(server.chat)
        yield server


def test_a_chat_completion_whole_and_streamed(real):
    client, options = client_of(real), {"messages": user("What is the capital of France?"), "temperature": 0}
    (model,) = client.models.list()
    whole = client.chat.completions.create(model=model.id, max_tokens=10, **options)
    stream = client.chat.completions.create(
        model=model.id, max_completion_tokens=10, stream=True, stream_options={"include_usage": True}, **options
    )
    *chunks, last = stream
    assert model.id == SMALL_MODEL
    assert "Paris" in whole.choices[0].message.content
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_text_completion_keeps_its_spaces_and_stops_across_tokens(real):
    options = {"model": SMALL_MODEL, "prompt": "one, two, three, four,", "temperature": 0, "stop": "ix, sev"}
    assert client_of(real).completions.create(**options).choices[0].text == " five, s"
    assert (
        "".join(chunk.choices[0].text for chunk in client_of(real).completions.create(stream=True, **options))
        == " five, s"
    )


def test_generate_streams_tokens_and_ends_with_a_reason(real):
    body = {"prompt": "What is the capital of France?", "max_tokens": 8, "temperature": 0}
    with httpx.stream("POST", f"{real.url}/generate", json=body, timeout=120) as response:
        received = events(response)
    assert (response.headers["cache-control"], response.headers["x-accel-buffering"]) == ("no-cache", "no")
    assert "".join(event["token"] for event in received).startswith("The capital of France is Paris")
    assert ["finish_reason" in event for event in received] == [False] * (len(received) - 1) + [True]


def test_requests_at_once_each_get_their_own_answer(real):
    capitals = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}

    def ask(country):
        question = user(f"What is the capital of {country}?")
        return client_of(real).chat.completions.create(
            model=SMALL_MODEL, messages=question, temperature=0, max_tokens=10
        )

    with ThreadPoolExecutor(4) as pool:
        for capital, answer in zip(capitals.values(), pool.map(ask, capitals), strict=True):
            assert capital in answer.choices[0].message.content


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_context_is_a_400(real, stream):
    with pytest.raises(openai.BadRequestError, match="context of 1,024") as refusal:
        client_of(real).chat.completions.create(model=SMALL_MODEL, messages=user("word " * 2000), stream=stream)
    assert refusal.value.code == "context_length_exceeded"


def test_an_unknown_model_is_a_404(scripted):
    with pytest.raises(openai.NotFoundError, match="gpt-4"):
        client_of(scripted).chat.completions.create(model="gpt-4", messages=user("hi"))


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"n": 3}, "n"),  # more than the slots and the queue hold
        ({"n": 0}, "n"),
        ({"tools": [{"type": "gadget"}]}, "tools"),
        ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"messages": user([{"type": "input_audio", "input_audio": {"data": ""}}])}, "input_audio"),
        ({"messages": [{"role": "function", "content": "4"}]}, "role=function"),
        ({"frequency_penalty": 3}, "frequency_penalty"),
        ({"logit_bias": {"Paris": 1}}, "logit_bias"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"response_format": {"type": "json_object"}, "guided_regex": "a"}, "response_format"),
        ({"chat_template_kwargs": {"mood": "sunny"}}, "mood"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stop": ["x"] * 99}, "stop"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_a_400_that_names_it(scripted, extra, named):
    with pytest.raises(openai.BadRequestError) as refusal:
        client_of(scripted).chat.completions.create(model="scripted", messages=user("say:hi"), extra_body=extra)
    assert refusal.value.param == named
    assert named in refusal.value.body["message"]


def test_options_that_ask_for_nothing_pass(scripted):
    idle = {"n": 1, "presence_penalty": 0, "tools": [], "user": "me", "logprobs": False, "seed": None}
    answer = client_of(scripted).chat.completions.create(model="scripted", messages=user("say:hi"), extra_body=idle)
    assert answer.choices[0].message.content == "hi"


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b'{"prompt": 5}', b'{"prompt": "a", "\\ud800": 1}'])
def test_a_malformed_body_is_a_400(scripted, body):
    response = httpx.post(f"{scripted.url}/generate", content=body, headers={"content-type": "application/json"})
    assert (response.status_code, bool(response.json()["error"]["message"])) == (400, True)


def test_reasoning_is_a_stream_of_its_own(scripted):
    options = {"model": "scripted", "messages": user('say:<think>hmm "🫠"</think>\n yes')}
    message = client_of(scripted).chat.completions.create(**options).choices[0].message
    deltas = [chunk.choices[0].delta for chunk in client_of(scripted).chat.completions.create(stream=True, **options)]
    assert (message.reasoning_content, message.content) == ('hmm "🫠"', " yes")
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == 'hmm "🫠"'


def test_a_full_queue_is_a_429_and_hanging_up_frees_running_and_waiting_alike(scripted):
    client, options = client_of(scripted), {"model": "scripted", "messages": user("count"), "stream": True}
    with (
        client.chat.completions.create(**options),
        client.chat.completions.create(**options),
        pytest.raises(openai.RateLimitError) as refusal,
    ):
        client.chat.completions.create(**options)
    assert refusal.value.response.headers["retry-after"]
    wait_until(lambda: not scripted.chat.busy)
    assert finish_reasons(scripted)[-2:] == ["cancelled"] * 2


def test_hanging_up_on_a_whole_reply_cancels_it(scripted):
    before = len(finish_reasons(scripted))
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(
            f"{scripted.url}/v1/chat/completions", json={"messages": user("count")}, timeout=httpx.Timeout(30, read=0.3)
        )
    assert wait_until(lambda: finish_reasons(scripted)[before:]) == ["cancelled"]


def test_an_engine_that_dies_mid_stream_sends_an_error_event(scripted):
    with httpx.stream("POST", f"{scripted.url}/generate", json={"prompt": "count", "max_tokens": 90_000}) as response:
        os.kill(scripted.chat.pid, signal.SIGKILL)
        last = events(response)[-1]
    assert (last["token"], last["finish_reason"]) == ("", "error")
    assert "starting again" in last["error"]["message"]
    wait_until(lambda: httpx.get(f"{scripted.url}/health").status_code == 200)


def test_health_gives_the_reason_while_no_model_answers(serve, tmp_path):
    with serve(tabs=[], model=str(tmp_path / "gone.gguf")) as server:
        wait_until(lambda: server.chat.status.error)
        health = httpx.get(f"{server.url}/health")
        assert (health.status_code, "gone.gguf" in health.json()["reason"]) == (503, True)
        assert httpx.post(f"{server.url}/generate", json={"prompt": "hi"}).status_code == 503


def test_a_wrong_method_is_told_the_right_one(serve):
    with serve(tabs=["traces"]) as server:
        for method, path, allowed in 2 * [("GET", "/generate", "POST"), ("DELETE", "/v1/models/a/b", "GET")]:
            response = httpx.request(method, server.url + path)
            assert (response.status_code, response.headers["allow"]) == (405, allowed)
            assert len(response.headers.get_list("content-security-policy")) == 1  # the answer is reused


def test_no_messages_is_refused_by_that_name(scripted):
    response = httpx.post(f"{scripted.url}/v1/chat/completions", json={"messages": []})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "messages")


@pytest.mark.parametrize(("stream", "accepted"), [(True, True), (True, False), (False, True)])
def test_an_error_during_a_reply_shows_strangers_no_server_path(serve, tmp_path, monkeypatch, stream, accepted):
    reply = Reply(lambda: None)
    reply.push(*[Accepted()] * accepted, EngineUnavailableError("Cannot read {path}.", path=tmp_path / "m.gguf"))
    with serve(tabs=[], profile="public") as server:
        monkeypatch.setattr(plug_in(server.chat), "submit", lambda request, **_: reply)
        body = httpx.post(f"{server.url}/v1/chat/completions", json={"messages": user("hi"), "stream": stream}).text
    assert "Cannot read m.gguf." in body
