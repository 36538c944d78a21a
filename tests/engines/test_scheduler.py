import json
import random

import pytest

from tests.engines.rig import Rig, alone
from workbench.core.steplog import Header, StepLog
from workbench.engines.contract import EngineUnavailableError
from workbench.errors import WorkbenchError


def test_eight_replies_share_each_step_and_a_ninth_waits():
    rig = Rig()
    replies = [rig.add(f"count {number}", max_tokens=40) for number in range(9)]
    steps = rig.run()
    assert max(step["decode_requests"] for step in steps) == 8
    assert steps[0]["waiting"] == 1
    assert [reply.text for reply in replies] == [alone(prompt, 40) for prompt in rig.prompts]


@pytest.mark.parametrize("seed", range(12))
def test_any_traffic_in_a_tight_cache_gives_each_reply_its_own_text(seed):
    chance = random.Random(seed)
    rewinds = seed % 3 > 0
    rig = Rig(context=160, slots=chance.choice([1, 3, 8]), can_rewind=rewinds, max_outputs=8 if rewinds else 1)
    for number in range(20):
        rig.add("ab" * chance.randrange(30), max_tokens=chance.randrange(1, 120))
        rig.run(chance.randrange(20))
        if chance.random() < 0.25:
            rig.scheduler.cancel(chance.randrange(number + 1))
    rig.run()
    for number, prompt in enumerate(rig.prompts):
        reply = rig.replies[number]
        assert reply.text == alone(prompt, reply.finished.completion_tokens)


def test_replies_that_outgrow_the_cache_take_turns_and_all_finish():
    rig = Rig(context=128)
    replies = [rig.add(name, max_tokens=100) for name in "abc"]
    rig.run()
    assert [reply.text for reply in replies] == [alone(prompt, 100) for prompt in rig.prompts]


def test_a_long_prompt_goes_in_by_chunks_while_another_reply_keeps_coming():
    rig = Rig(draft_tokens=0)
    rig.add("count", max_tokens=500)
    before = len(rig.run(3))
    rig.add("x" * 800, max_tokens=1)
    mixed = [step for step in rig.run()[before:] if step["prefill_tokens"]]
    assert len(mixed) > 100
    assert {(step["decode_requests"], step["prefill_tokens"] <= 8) for step in mixed} == {(1, True)}


def test_a_follow_up_reuses_the_prompt_and_the_reply():
    rig = Rig()
    first = rig.ask("say:Hello")
    rig.ask("someone else's chat", max_tokens=3)
    second = rig.ask("say:Hello", "Hello", "say:Bye")
    assert (first.finished.cached_tokens, second.text) == (0, "Bye")
    assert second.finished.cached_tokens == len("[user]say:Hello\0[assistant]Hello")


def test_a_repeated_prompt_feeds_only_its_last_token():
    rig = Rig()
    first, second = rig.ask("count along", max_tokens=5), rig.ask("count along", max_tokens=5)
    assert second.finished.cached_tokens == second.finished.prompt_tokens - 1
    assert second.text == first.text


def test_a_model_that_cannot_rewind_recomputes():
    rig = Rig(can_rewind=False, max_outputs=1)
    first, second = rig.ask("count along", max_tokens=5), rig.ask("count along", max_tokens=5)
    assert (second.finished.cached_tokens, second.text) == (0, first.text)
    assert not any(step["drafted_tokens"] for step in rig.run())


def test_quoting_takes_far_fewer_steps_and_gives_the_same_text():
    passage = (
        "The quick brown fox jumps over the lazy dog, while five boxing wizards vex a jumpy sphinx of black quartz."
    )
    plain, drafting = Rig(draft_tokens=0), Rig()
    assert plain.ask(f"say:{passage}").text == drafting.ask(f"say:{passage}").text == passage
    assert len(drafting.run()) < len(plain.run()) / 3


@pytest.mark.parametrize("steps_before", [0, 2, 30], ids=["queued", "in prefill", "in decode"])
def test_cancelling_frees_the_sequence_before_the_next_step(steps_before):
    rig = Rig(slots=1)
    stopped = rig.add("x" * 600)
    rig.run(steps_before)
    rig.scheduler.cancel(0)
    assert stopped.finished.finish_reason == "cancelled"
    assert not rig.scheduler.busy
    assert rig.ask("say:next").text == "next"


@pytest.mark.parametrize("text", ["even", "odd"])
def test_every_end_id_ends_the_reply(text):
    reply = Rig().ask(f"say:{text}")
    assert (reply.text, reply.finished.finish_reason) == (text, "stop")


def test_max_tokens_is_lowered_to_the_room_left():
    finished = Rig(context=64).ask("count", max_tokens=10**9).finished
    assert (finished.prompt_tokens + finished.completion_tokens, finished.finish_reason) == (64, "length")


def test_a_stop_string_inside_a_draft_ends_the_reply_there():
    assert Rig().ask("say:one two three four five six", stop=("r fi",)).text == "one two three fou"


def test_a_failed_step_fails_its_replies_and_the_next_one_works(monkeypatch):
    rig = Rig()

    def broken(feeds):
        raise WorkbenchError("the device fell over")

    with monkeypatch.context() as patch:
        patch.setattr(rig.backend, "step", broken)
        rig.ask("say:lost")
    assert isinstance(rig.errors[0], EngineUnavailableError)
    assert rig.ask("say:fine").text == "fine"


def test_the_log_is_bounded_and_holds_no_text():
    rig = Rig(draft_tokens=0)
    rig.log = rig.scheduler._log = StepLog(Header(), capacity=10)
    rig.ask("say:a very secret sentence")
    assert len(rig.run()) == 10
    assert b"secret" not in rig.log.dump()
    assert json.loads(rig.log.dump().splitlines()[0])["dropped_steps"] == 13
