"""The engine in its own process, under the scheduler, with the double as its NPU."""

import json

import jsonschema
import pytest

from tests.engines.axera.builds import double_installed, write_build
from workbench.chat.service import ChatService
from workbench.engines.contract import ContextOverflowError, EngineUnavailableError
from workbench.engines.events import Text
from workbench.prompts.messages import Tool, Turn
from workbench.prompts.request import ChatRequest, ReplyFormat, Sampling

pytestmark = pytest.mark.slow

GREEDY = Sampling(temperature=0)


@pytest.fixture(scope="module")
def build(tmp_path_factory, random_llama):
    root = tmp_path_factory.mktemp("build")
    groups = [(1, 4095), (128, 0), (128, 128)]
    folder = write_build(root, random_llama, groups, fails_while=str(root / "fault"))
    (folder / "post_config.json").write_text('{"enable_top_k_sampling": false, "top_k": 10}')
    return root


@pytest.fixture(scope="module")
def chat(build):
    with double_installed(), ChatService() as service:
        service.load(str(build))
        yield service


def start(chat, prompt, **options):
    return chat.submit(ChatRequest(prompt=prompt, **{"max_tokens": 12, "ignore_end": True, **options}))


def steps(chat):
    return [record for record in map(json.loads, chat.step_log().splitlines()) if record.get("kind") == "step"]


def test_post_config_makes_it_greedy_unless_the_request_says_otherwise(chat):
    greedy = start(chat, "Once", sampling=GREEDY).collect().text
    assert start(chat, "Once").collect().text == greedy
    sampled = [start(chat, "Once", sampling=Sampling(temperature=2, seed=seed)).collect().text for seed in (1, 1, 2)]
    assert sampled[0] == sampled[1] and len({greedy, *sampled}) == 3


def test_a_stop_string_ends_the_reply(chat):
    whole = start(chat, "Twice").collect().text
    stop = whole[whole.rindex(" w") :][:4]
    stopped = start(chat, "Twice", stop=(stop,)).collect()
    assert (stopped.text, stopped.finished.finish_reason) == (whole[: whole.index(stop)], "stop")


def test_the_next_turn_reuses_the_cache_and_the_log_shows_the_slices(chat):
    turns, before = (Turn("user", "x" * 150),), len(steps(chat))
    first = chat.submit(ChatRequest(messages=turns, max_tokens=1)).collect().finished
    turns += (Turn("assistant", "Yes"), Turn("user", "More"))
    second = chat.submit(ChatRequest(messages=turns, max_tokens=1)).collect().finished
    assert (first.prompt_tokens, first.cached_tokens, second.cached_tokens) == (168, 0, 168)
    assert [step["prefill_tokens"] for step in steps(chat)[before:]] == [128, 40, second.prompt_tokens - 168]


SWITCH = {
    "type": "object",
    "properties": {"on": {"type": "boolean"}},
    "required": ["on"],
    "additionalProperties": False,
}


def test_a_random_model_is_held_to_a_schema(chat):
    reply = chat.submit(ChatRequest(messages=(Turn("user", "Go"),), format=ReplyFormat(schema=SWITCH))).collect()
    assert reply.finished.finish_reason == "stop"
    jsonschema.validate(json.loads(reply.text), SWITCH)


def test_a_random_model_is_held_to_a_call(chat):
    request = ChatRequest(messages=(Turn("user", "Go"),), tools=(Tool("lamp", None, SWITCH),), required_tool="lamp")
    reply = chat.submit(request).collect()
    assert (reply.finished.finish_reason, [call.name for call in reply.tool_calls]) == ("tool_calls", ["lamp"])
    jsonschema.validate(json.loads(reply.tool_calls[0].arguments), SWITCH)


def test_others_queue_and_get_the_reply_that_they_would_get_alone(chat):
    alone = [start(chat, prompt).collect().text for prompt in "abc"]
    assert [reply.collect().text for reply in [start(chat, prompt) for prompt in "abc"]] == alone
    assert max(step["prefill_requests"] + step["decode_requests"] for step in steps(chat)) == 1


def test_cancelling_frees_the_npu_for_the_next(chat):
    reply = start(chat, "Go on", max_tokens=4000)
    for event in reply:
        if isinstance(event, Text):
            reply.cancel()
    assert event.finish_reason == "cancelled"
    assert start(chat, "Next").collect().finished.completion_tokens == 12


def test_long_prompts_are_slow_and_then_refused(chat):
    assert start(chat, "y" * 256).collect().accepted.notice is None
    assert "256 tokens" in str(start(chat, "y" * 257).collect().accepted.notice)
    with pytest.raises(ContextOverflowError, match="4,095"):
        start(chat, "y" * 4096).collect()


def test_a_device_failure_is_reported_and_nothing_half_written_is_reused(chat, build):
    expected = start(chat, "Steady").collect().text
    (build / "fault").touch()
    with pytest.raises(EngineUnavailableError, match="NPU failed"):
        start(chat, "Steady on").collect()
    (build / "fault").unlink()
    again = start(chat, "Steady").collect()
    assert (again.text, again.finished.cached_tokens) == (expected, 0)
