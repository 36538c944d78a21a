"""The remote engine against llama-server and against the workbench's own routes, each with a real model."""

import json
import subprocess
from contextlib import closing, suppress

import httpx
import pytest

from tests.support import free_port, wait_until
from workbench.engines.contract import ContextOverflowError
from workbench.engines.events import Text
from workbench.engines.remote import connect
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, ReplyFormat, Sampling
from workbench.settings import Settings

KEY = "test-key"
CONTEXT = 256
GREEDY = Sampling(temperature=0, top_k=0, top_p=0.9, min_p=0, repeat_penalty=1.0)
QUESTION = (Turn("user", "What is the capital of France?"),)


def healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health").status_code == 200


@pytest.fixture(scope="module", params=["llama-server", "workbench"])
def url(request, small_gguf, llama_tool, serve):
    if request.param == "workbench":
        with serve(tabs=[], model=str(small_gguf), api_key=KEY, context=CONTEXT, threads=1) as server:
            wait_until(lambda: healthy(server.url))
            yield server.url
        return
    port = free_port()
    options = ["-m", small_gguf, "--port", port, "--api-key", KEY, "-c", CONTEXT, "-np", 1, "-t", 1, "--no-warmup"]
    with subprocess.Popen([llama_tool("llama-server"), *map(str, options)], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: process.poll() is not None or healthy(f"http://127.0.0.1:{port}"))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def engine(url):
    with closing(connect(url, Settings(remote_key=KEY))) as remote:
        yield remote


def test_a_chat_has_the_tokenizers_own_count_and_reuses_its_prefix(engine, small_checkpoint):
    from workbench.prompts.templates import ChatTemplate
    from workbench.prompts.tokenizers.folder import FolderTokenizer

    tokenizer = FolderTokenizer(small_checkpoint)
    prompt = ChatTemplate(tokenizer.chat_template).render([{"role": "user", "content": QUESTION[0].content}])
    request = ChatRequest(messages=QUESTION, sampling=GREEDY, max_tokens=8)
    first, again = engine.submit(request).collect(), engine.submit(request).collect()
    assert "Paris" in first.text
    assert (first.finished.exact, first.finished.prompt_tokens) == (True, len(tokenizer.encode(prompt)))
    assert again.finished.cached_tokens == first.finished.prompt_tokens - 1


def test_a_plain_prompt_with_a_stop_string(engine):
    reply = engine.submit(ChatRequest(prompt="1, 2, 3, 4,", sampling=GREEDY, stop=(" 7",))).collect()
    assert (reply.text, reply.finished.finish_reason) == (" 5, 6,", "stop")


@pytest.mark.parametrize("asked", [{"messages": QUESTION}, {"prompt": "1, 2, 3,"}])
def test_a_format_is_enforced_and_logprobs_come_back(engine, asked):
    def reply(**options):
        return engine.submit(ChatRequest(sampling=GREEDY, **asked, **options)).collect()

    schema = {"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"], "additionalProperties": False}
    assert json.loads(reply(format=ReplyFormat(schema=schema)).text) == {"n": 7}
    assert reply(format=ReplyFormat(choices=('a "b"', "c\\d"))).text in ('a "b"', "c\\d")
    scored = reply(logprobs=2, max_tokens=3)
    assert b"".join(token.token for token in scored.logprobs).decode() == scored.text
    assert [token.alternatives[0].token for token in scored.logprobs] == [token.token for token in scored.logprobs]


def test_a_prompt_past_the_context_is_refused_or_loses_old_turns(engine):
    turns = (Turn("user", "word " * CONTEXT), Turn("assistant", "Yes."), *QUESTION)
    with pytest.raises(ContextOverflowError):
        engine.submit(ChatRequest(messages=turns)).collect()
    reply = engine.submit(ChatRequest(messages=turns, max_tokens=1, drop_old_turns=True)).collect()
    assert reply.accepted.dropped_messages == 2


def test_stop_ends_a_reply_and_the_server_takes_the_next(engine):
    reply = engine.submit(ChatRequest(messages=QUESTION, ignore_end=True, max_tokens=200))
    for event in reply:
        if isinstance(event, Text):
            reply.cancel()
    assert event.finish_reason == "cancelled"
    end = engine.submit(ChatRequest(messages=QUESTION, ignore_end=True, max_tokens=12)).collect().finished
    assert (end.finish_reason, end.completion_tokens) == ("length", 12)


def test_a_wrong_key(url):
    with (
        pytest.raises(WorkbenchError, match=r"401.*WORKBENCH_REMOTE_KEY"),
        closing(connect(url, Settings(remote_key="wrong"))) as engine,
    ):
        engine.submit(ChatRequest(messages=QUESTION)).collect()
