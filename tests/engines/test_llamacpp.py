"""The real engine on SmolLM2-135M, checked against transformers."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.engines.rig import Rig
from workbench.core.progress import no_progress
from workbench.core.steplog import Header, StepLog
from workbench.engines import llamacpp
from workbench.engines.worker.backend import Feed
from workbench.engines.worker.generation import Generation
from workbench.engines.worker.prompt import build_prompt
from workbench.engines.worker.scheduler import Scheduler
from workbench.errors import CancelledError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, Sampling
from workbench.settings import load_settings

pytestmark = pytest.mark.slow

GREEDY = Sampling(temperature=0)
PASSAGE = "Fishing boats slid past the breakwater while gulls argued over the empty crates on the quay."
QUESTIONS = [
    f"Repeat this text exactly, word for word:\n\n{PASSAGE}",
    "What is the capital of France?",
    "Name a fruit.",
]


@pytest.fixture(scope="module")
def backend(small_gguf):
    return llamacpp.load(small_gguf, load_settings({"context": 1024}), no_progress)


@pytest.fixture(scope="module")
def engine(backend):
    log = StepLog(Header())
    scheduler = Scheduler(backend, lambda *_: None, log, prefill_chunk=16, draft_tokens=7)

    def run(*questions, **options):
        requests = [ChatRequest(messages=(Turn("user", question),), **options) for question in questions]
        prompts = [build_prompt(request, backend.vocabulary, 1024) for request in requests]
        generations = [Generation(0, *pair, backend, 0) for pair in zip(requests, prompts, strict=True)]
        for generation in generations:
            scheduler.add(generation)
        while scheduler.busy:
            scheduler.step()
        return generations

    run.log = log
    return run


def test_batched_and_drafted_tokens_are_those_that_transformers_would_pick(engine, small_checkpoint):
    generations = engine(*QUESTIONS, sampling=GREEDY, max_tokens=24)
    steps = [json.loads(line) for line in engine.log.dump().splitlines()]
    assert sum(step.get("accepted_tokens", 0) for step in steps) > 5
    assert max(step.get("decode_requests", 0) for step in steps) > 1

    tokenizer = AutoTokenizer.from_pretrained(small_checkpoint)
    model = AutoModelForCausalLM.from_pretrained(small_checkpoint, dtype=torch.float32)
    for question, generation in zip(QUESTIONS, generations, strict=True):
        start, tokens = generation.prompt_tokens, generation.tokens
        chat = [{"role": "user", "content": question}]
        assert tokens[:start] == tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        with torch.no_grad():
            logits = model(torch.tensor([tokens])).logits[0, start - 1 : -1]
        # Q8_0 may part from float32 at a near-tie, and only there.
        assert (logits.max(-1).values - logits[range(len(logits)), tokens[start:]]).max() < 0.7


def test_a_seed_repeats_its_reply_from_the_cache_and_temperature_varies_it(engine):
    def story(seed):
        return engine("Tell me a story.", sampling=Sampling(temperature=1.2, seed=seed), max_tokens=24)[0].tokens

    assert story(1) == story(1) != story(2)


def test_an_emoji_is_several_tokens_whose_bytes_join_up(backend):
    ids = backend.vocabulary.encode_prompt(" a 🫠<|im_end|>")
    assert len(ids) > 3
    assert b"".join(map(backend.vocabulary.piece, ids)).decode() == " a 🫠"


def test_shared_and_parked_prefixes_give_the_logits_of_a_cold_run(small_gguf):
    """In llama.cpp's own cache, which is too small here for two of these conversations."""
    backend = llamacpp.load(small_gguf, load_settings({"context": 256, "slots": 2}), no_progress)
    rig, system = Rig(kind=lambda: backend, memory_bytes=100_000_000), PASSAGE * 7
    options = {"sampling": GREEDY, "max_tokens": 1, "logprobs": 5}
    cold, sharing = rig.add(QUESTIONS[1], system=system, **options), rig.add(QUESTIONS[1], system=system, **options)
    assert max(step["active_cache_tokens"] for step in rig.run()) < 1.2 * cold.finished.prompt_tokens
    rig.ask("Count. " * 100, **options)
    assert rig.scheduler.slots.cached_tokens < 256
    fetched = rig.ask(QUESTIONS[1], system=system, **options)
    for warm in (sharing, fetched):
        assert warm.finished.cached_tokens == cold.finished.prompt_tokens - 1
        assert warm.logprobs == cold.logprobs


def test_an_interrupted_step_leaves_nothing_behind(backend):
    ids = backend.vocabulary.encode_prompt(PASSAGE)
    for slot in range(backend.capabilities.slots):
        backend.keep(slot, 0)
    before = backend.step([Feed(0, 0, ids, 1)]).copy()
    backend.interrupt()
    with pytest.raises(CancelledError):
        backend.step([Feed(1, 0, ids, 1)])
    assert (backend.step([Feed(1, backend.keep(1, 0), ids, 1)]) == before).all()


def test_a_quantized_cache_is_smaller_and_still_answers(small_gguf):
    sizes = {}
    for cache_type in ("f16", "q8_0"):
        backend = llamacpp.load(small_gguf, load_settings({"context": 256, "cache_type": cache_type}), no_progress)
        assert (
            "Paris" in Rig(kind=lambda backend=backend: backend).ask(QUESTIONS[1], sampling=GREEDY, max_tokens=8).text
        )
        sizes[cache_type] = backend.saved_size(0)
    assert sizes["q8_0"] / sizes["f16"] == pytest.approx(34 / 64, abs=0.01)
