"""Hybrid and sliding-window models in llama.cpp's own cache: however a reply's start was reused, its logits are those
of a cold run in a context of its own."""

import itertools
import random
import shutil
from collections import defaultdict
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import pytest

from tests.engines.rig import Rig
from workbench.engines import llamacpp
from workbench.engines.worker.drafting import Drafter
from workbench.engines.worker.generation import Generation
from workbench.engines.worker.system_prefix import warm_system_prompt
from workbench.llama.context import Context, Feed
from workbench.llama.model import Model
from workbench.prompts.request import ReplyFormat, Sampling
from workbench.quality.samples import SAMPLE_PASSAGE
from workbench.settings import Settings

pytestmark = pytest.mark.slow

WORDS = SAMPLE_PASSAGE.read_text().split()
# Gemma 3's batch and window are so large that its sliding layers get as many cells as the others, and no more.
# Gemma 4's get fewer: enough for each slot's window.
KINDS = {"qwen3.5": {}, "lfm2": {}, "gemma3": {"batch_size": 2048}, "gemma4": {"batch_size": 64}}
WIDE_WINDOW = 64
every_kind = pytest.mark.parametrize("kind", KINDS)
opened = cache(Model)


def text(start, words):
    return " ".join(WORDS[start : start + words])


class Engine(Rig):
    """Keeps every row of logits that a token was sampled from."""

    def __init__(self, path, rows, **options):
        self.settings = Settings(**{"threads": 1, "context": 1024, "slots": 4, "cache_type": "f32", **options})
        self.model, self.rows = opened(path), rows
        backend = llamacpp.LlamaBackend(self.model, path, self.settings)
        super().__init__(kind=lambda: backend, memory_bytes=self.settings.prefix_memory)
        # Replies of two words repeat themselves, so they are drafted, and the drafts are often wrong.
        self.two_words = dict.fromkeys(self.model.encode("a the and")[-2:], 100)

    def add(self, *texts, **options):
        usual = {"max_tokens": 6, "logit_bias": self.two_words, "sampling": Sampling(temperature=1, top_p=1)}
        return super().add(*texts, **usual | options)

    def check_against_cold_runs(self):
        assert not self.errors
        cold = Context(self.model, cells=2048, threads=1, batch_size=2048, max_outputs=256, cache_type="f32")
        for generation in filter(self.rows.__contains__, self.generations):
            rows, tokens = self.rows[generation], generation.tokens
            cold.keep(0, 0)
            expected = cold.decode([Feed(0, 0, tokens, len(tokens) - min(rows) + 1)])
            for length, row in rows.items():
                wanted = expected[length - min(rows), : len(row)]
                error = float(np.linalg.norm(row - wanted) / np.linalg.norm(wanted))
                # Gemma's activation is looked up in 16 bits, which gives about 0.001. A lost window gives 0.1.
                assert error < 0.01, (generation.number, length)


@pytest.fixture(scope="module")
def files(tiny_models, tmp_path_factory):
    wide = shutil.copy(tiny_models["gemma3"].gguf, tmp_path_factory.mktemp("wide"))
    gguf.GGUFReader(wide, "r+").fields["gemma3.attention.sliding_window"].parts[-1][0] = WIDE_WINDOW
    return {name: model.gguf for name, model in tiny_models.items()} | {"gemma3": Path(wide)}


@pytest.fixture
def start(files, monkeypatch):
    rows, sample = defaultdict(dict), Generation._sample

    def noting_the_row(generation, row):
        rows[generation][len(generation.tokens)] = row[:512].copy()
        return sample(generation, row)

    def start(kind, **options):
        return Engine(files[kind], rows, **KINDS[kind] | options)

    monkeypatch.setattr(Generation, "_sample", noting_the_row)
    return start


def computed(reply):
    return reply.finished.prompt_tokens - reply.finished.cached_tokens


@every_kind
def test_follow_ups_retries_and_edits_compute_only_what_is_new(start, kind):
    engine, system = start(kind, context=2048), text(200, 20)
    turns, replies = [], []
    for number in range(6):
        turns.append(text(20 * number, 20))
        replies.append(engine.ask(*turns, system=system))
        turns.append("Rewritten." if number % 2 else replies[-1].text)
    for earlier, later in itertools.pairwise(replies):
        assert later.finished.cached_tokens >= earlier.finished.prompt_tokens - 1
    assert computed(engine.ask(*turns[:-1], system=system)) == 1
    for question in (5, 2):
        edit = engine.ask(*turns[: 2 * question], "Why?", system=system)
        assert edit.finished.cached_tokens > replies[question - 1].finished.prompt_tokens
    assert computed(engine.ask("Who?", system=system)) < 20
    engine.check_against_cold_runs()


@every_kind
def test_a_change_at_the_end_of_a_long_message_keeps_its_start(start, kind):
    engine = start(kind, context=2048)
    document = text(0, 700 if "gemma" not in kind else 350)
    first, second = (engine.ask(f"{document} {question}") for question in ("Who is it about?", "Where is it set?"))
    assert first.finished.prompt_tokens > 650
    assert computed(second) < 530
    engine.check_against_cold_runs()


@pytest.mark.parametrize("kind", ["gemma3", "gemma4"])
def test_a_window_that_is_still_in_the_cache_needs_no_checkpoint(start, kind):
    engine = start(kind, prefix_cache_bytes=0)
    engine.ask(text(0, 30) + " Who?")
    assert computed(engine.ask(text(0, 30) + " Why?")) < 16
    engine.check_against_cold_runs()


@every_kind
def test_several_choices_compute_their_prompt_once(start, kind):
    engine = start(kind)
    replies = [engine.add(text(0, 80), sampling=Sampling(temperature=2, seed=seed)) for seed in range(4)]
    engine.run()
    assert max(map(computed, replies[1:])) < 32 < computed(replies[0]) / 2
    engine.check_against_cold_runs()


def test_more_windows_than_the_cache_holds_take_turns(start):
    engine = start("gemma3", context=256, slots=8)
    replies = [engine.add(text(0, 30), max_tokens=9) for _ in range(8)]
    engine.run()
    assert {reply.finished.finish_reason for reply in replies} == {"length"}
    engine.check_against_cold_runs()


@every_kind
@pytest.mark.parametrize("memory", [100_000, 50_000_000])
def test_any_traffic_stays_right_and_within_its_memory(start, kind, memory):
    chance, engine, talks = random.Random(memory), start(kind, context=512, slots=3, prefix_cache_bytes=memory), [()]
    slots = engine.scheduler.slots
    for number in range(24):
        earlier = chance.choice(talks)
        texts = (*(earlier if len("".join(earlier)) < 300 else ()), text(chance.choice([0, 99]), chance.randrange(40)))
        reply = engine.add(*texts, system=chance.choice([None, text(200, 20)]), max_tokens=chance.randrange(1, 30))
        for _ in range(chance.randrange(25)):
            if engine.scheduler.busy:
                engine.scheduler.step()
            assert slots.parked.size_with(slots._all) <= memory
        talks.append((*texts, reply.text))
        if chance.random() < 0.2:
            engine.scheduler.cancel(chance.randrange(number + 1))
    engine.run()
    engine.check_against_cold_runs()


@every_kind
def test_a_conversation_that_left_the_cache_can_be_edited(start, kind):
    engine, words = start(kind, context=256, slots=2), 50 if "gemma" in kind else 100
    first = engine.ask(text(0, words))
    engine.ask(text(0, words), "Yes.", "And what came after that?", max_tokens=20)
    for other in (100, 200, 300):
        engine.ask(text(other, words))
    assert engine.ask(text(0, words), "Yes.", "Why?").finished.cached_tokens > first.finished.prompt_tokens
    engine.check_against_cold_runs()


@every_kind
def test_a_stop_in_mid_prompt_harms_neither_the_retry_nor_the_others(start, kind):
    engine, system = start(kind), text(200, 20)
    engine.scheduler._prefill_chunk = 60
    engine.add("Go on.", system=system, max_tokens=30)
    engine.run(5)
    stopped, step = engine.add(text(0, 200), system=system), engine.backend.step
    engine.run(2)

    def interrupted(feeds):
        if engine.scheduler._fed_alone:
            engine.scheduler.interrupt(1)
        return step(feeds)

    engine.backend.step = interrupted
    assert engine.run(1)[-1]["prefill_tokens"] == 60
    engine.backend.step = step
    engine.scheduler.cancel(1)
    assert stopped.finished.finish_reason == "cancelled"
    assert engine.ask(text(0, 200), system=system).finished.cached_tokens > 20
    engine.check_against_cold_runs()


@pytest.mark.parametrize(
    ("kind", "form"), [*((kind, None) for kind in KINDS), ("lfm2", ReplyFormat(regex="(( the| and){9} was left,)+"))]
)
def test_a_wrong_draft_is_undone_without_reading_the_prompt_again(start, kind, form, monkeypatch):
    engine = start(kind)
    monkeypatch.setattr(Drafter, "propose", lambda self, tokens, limit, *_: [min(engine.two_words)] * limit)
    reply = engine.add(text(0, 20), max_tokens=60, format=form)
    steps = engine.run()
    assert sum(step["drafted_tokens"] for step in steps) > sum(step["accepted_tokens"] for step in steps) > 0
    assert sum(step["prefill_tokens"] for step in steps) < reply.finished.prompt_tokens + 4
    engine.ask(text(0, 20), reply.text, "More.")
    engine.check_against_cold_runs()


@every_kind
def test_a_restart_takes_the_system_prompt_from_disk(start, kind, tmp_path):
    for restarted in (False, True):
        engine, reports = start(kind, system_prompt=text(0, 60), cache_dir=str(tmp_path), slots=1), []
        warm_system_prompt(engine.backend, engine.scheduler.slots, engine.settings, reports.append)
        assert bool(reports) != restarted
        engine.ask("With no system prompt, this takes the only slot.")
        for question in ("Who?", "Why?"):
            assert computed(engine.ask(question, system=text(0, 60))) < 20
        engine.check_against_cold_runs()


@every_kind
def test_a_seeded_request_gets_the_same_logits_whatever_is_cached(start, kind):
    engine, seeded = start(kind, context=2048), Sampling(temperature=1, seed=3)
    engine.ask(text(0, 150), sampling=seeded)
    engine.ask(text(300, 60))
    again = engine.ask(text(0, 150), sampling=seeded)
    first, _, last = (np.stack(list(engine.rows[generation].values())) for generation in engine.generations)
    assert np.array_equal(first, last)
    assert (again.finished.cached_tokens > 0) == (not kind.startswith("gemma"))
