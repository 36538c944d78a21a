"""Sharing, parking, checkpoints and the system prompt on disk: less is computed, and every reply stays the same."""

import random

import pytest

from tests.engines.caching_engine import CachingBackend
from tests.engines.rig import Rig, alone
from workbench.core.progress import no_progress
from workbench.engines.worker.system_prefix import warm_system_prompt
from workbench.errors import CancelledError
from workbench.settings import Settings

SYSTEM = "You are the museum's guide. " * 10
either_kind = pytest.mark.parametrize("hybrid", [False, True], ids=["dense", "hybrid"])


def caching(memory_bytes=1_000_000, **options):
    return Rig(kind=CachingBackend, memory_bytes=memory_bytes, **options)


@either_kind
def test_eight_new_clients_compute_and_hold_their_system_prompt_once(hybrid):
    rig = caching(context=2 * len(SYSTEM) + 100, hybrid=hybrid)
    replies = [rig.add(f"{number}?", system=SYSTEM, max_tokens=12) for number in range(8)]
    steps = rig.run()
    assert [reply.text for reply in replies] == [alone(prompt, 12) for prompt in rig.prompts]
    assert sum(step["prefill_tokens"] for step in steps) < 1.6 * len(SYSTEM)
    assert max(step["decode_requests"] for step in steps) >= 7
    assert all(reply.finished.cached_tokens > len(SYSTEM) for reply in replies[1:])


@either_kind
def test_one_off_requests_share_their_system_prompt_and_are_not_parked(hybrid):
    rig = caching(context=1024, slots=2, hybrid=hybrid)
    replies = [rig.ask(str(number) * 100, system=SYSTEM, max_tokens=4, one_off=True) for number in range(5)]
    assert [reply.text for reply in replies] == [alone(prompt, 4) for prompt in rig.prompts]
    assert all(reply.finished.cached_tokens >= len(SYSTEM) for reply in replies[1:])
    assert list(rig.scheduler.slots.parked) == []


def test_those_who_wait_for_a_prefix_compute_it_when_its_request_is_cancelled():
    rig = caching()
    _, second = (rig.add(text, system=SYSTEM, max_tokens=4) for text in "ab")
    rig.run(2)
    rig.scheduler.cancel(0)
    rig.run()
    assert second.text == alone(rig.prompts[1], 4)


@either_kind
@pytest.mark.parametrize(("memory_bytes", "kept"), [(1_000_000, True), (1500, False)])
def test_a_conversation_that_left_the_cache_comes_back_from_bounded_memory(hybrid, memory_bytes, kept):
    rig = caching(memory_bytes, context=512, slots=2, hybrid=hybrid)
    first = rig.ask("0" * 200, max_tokens=5)
    for number in range(1, 9):
        rig.ask(str(number) * 200, max_tokens=5)
        assert rig.scheduler.slots.parked.size_with(rig.scheduler.slots._all) <= memory_bytes
    again = rig.ask("0" * 200, first.text, "and?", max_tokens=5)
    assert again.text == alone(rig.prompts[-1], 5)
    assert (again.finished.cached_tokens > 200) == kept


def test_conversations_that_take_turns_never_read_an_earlier_turn_again():
    rig = caching(context=512, slots=2)
    talks = [[str(number) * 150] for number in range(4)]
    for turn in range(4):
        for talk in talks:
            reply = rig.ask(*talk, max_tokens=5)
            new_tokens = reply.finished.prompt_tokens - reply.finished.cached_tokens
            assert turn == 0 or new_tokens < 2 * len(talk[-1])
            talk += [reply.text, "and what came after all of that?"]


def test_a_hybrid_model_reuses_its_cache_for_a_rewritten_reply_a_retry_and_an_edit():
    rig = caching(hybrid=True)
    first = rig.ask("x" * 100, system=SYSTEM, max_tokens=9)
    follow_up = rig.ask("x" * 100, "rewritten", "and?", system=SYSTEM, max_tokens=9).finished
    retry = rig.ask("x" * 100, "rewritten", "and?", system=SYSTEM, max_tokens=9).finished
    edit = rig.ask("x" * 100, "rewritten", "or?", system=SYSTEM, max_tokens=9).finished
    assert follow_up.cached_tokens == first.finished.prompt_tokens - 1
    assert retry.cached_tokens == retry.prompt_tokens - 1
    assert edit.cached_tokens == edit.prompt_tokens - len("or?\0[assistant]")


@pytest.mark.parametrize("seed", range(24))
def test_any_traffic_gives_each_reply_its_own_text(seed):
    chance = random.Random(seed)
    memory, slots = chance.choice([0, 1500, 1_000_000]), chance.choice([1, 3, 8])
    rig, talks = caching(memory, context=420, slots=slots, hybrid=seed % 2 == 0), [()]
    for number in range(25):
        earlier = chance.choice(talks)
        texts = (*(earlier if len("".join(earlier)) < 120 else ()), chance.choice("ab") * chance.randrange(90))
        reply = rig.add(*texts, system=chance.choice([None, "s" * 70]), max_tokens=chance.randrange(1, 60))
        rig.run(chance.randrange(25))
        talks.append((*texts, reply.text))
        if chance.random() < 0.2:
            rig.scheduler.cancel(chance.randrange(number + 1))
    rig.run()
    assert not rig.scheduler.busy
    for number, prompt in enumerate(rig.prompts):
        assert rig.replies[number].text == alone(prompt, rig.replies[number].finished.completion_tokens)


@either_kind
def test_stop_cuts_a_long_call_short_and_spares_the_others(hybrid):
    rig = caching(hybrid=hybrid)
    rig.scheduler._prefill_chunk = 60
    other = rig.add("count", max_tokens=30)
    rig.run(4)
    stopped = rig.add("x" * 600)

    def interrupt():
        raise CancelledError("Cancelled.")

    rig.backend.interrupt = interrupt
    rig.run(3)
    rig.backend.during_step = lambda: rig.scheduler._fed_alone and rig.scheduler.interrupt(1)
    rig.run(1)
    rig.backend.during_step = lambda: None
    rig.scheduler.cancel(1)
    again = rig.ask("x" * 600, max_tokens=3)
    assert stopped.finished.finish_reason == "cancelled"
    assert (other.text, again.text) == (alone(rig.prompts[0], 30), alone(rig.prompts[2], 3))


@either_kind
def test_the_system_prompt_is_read_from_disk_unless_its_entry_is_stale_or_damaged(tmp_path, hybrid):
    def start(system=SYSTEM):
        """Returns how many tokens the start computed."""
        rig = caching(hybrid=hybrid, slots=1)
        settings = Settings(system_prompt=system, cache_dir=str(tmp_path))
        warm_system_prompt(rig.backend, rig.scheduler.slots, settings, no_progress)
        computed = rig.backend.fed
        rig.ask("no system prompt, so it leaves the only slot", max_tokens=1)
        reply = rig.ask("a visitor's secret", system=system, max_tokens=4)
        assert reply.text == alone(rig.prompts[-1], 4)
        assert reply.finished.cached_tokens == len(f"[system]{system}\0[user]")
        return computed

    assert start() > len(SYSTEM)
    assert start() == 0
    [entry] = (tmp_path / "prefixes").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    assert start() > len(SYSTEM)
    assert start() == 0
    assert list((tmp_path / "prefixes").iterdir()) == [entry]
    assert start(SYSTEM + "Be brief.") > len(SYSTEM)
