import numpy as np
import pytest
import torch
from transformers.generation import logits_process as reference

from workbench.engines.contract import EngineUnavailableError
from workbench.engines.worker.sampling import Sampler
from workbench.prompts.request import InvalidRequestError, Sampling

pytestmark = pytest.mark.slow

DRAWS = 4000
LOGITS = np.random.default_rng(0).normal(0, 3, 1500).astype(np.float32)
HISTORY = np.argsort(LOGITS)[-3:].tolist()


def transformers_probabilities(options):
    steps = [
        reference.RepetitionPenaltyLogitsProcessor(options.repeat_penalty or 1.0),
        reference.TemperatureLogitsWarper(options.temperature),
        reference.TopKLogitsWarper(options.top_k or len(LOGITS)),
        reference.TopPLogitsWarper(options.top_p),
        reference.MinPLogitsWarper(options.min_p or 0.0),
    ]
    scores = reference.LogitsProcessorList(steps)(torch.tensor([HISTORY]), torch.tensor(LOGITS[None]))
    return scores.softmax(-1)[0].numpy()


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.5, "top_p": 1.0},
        {"temperature": 1.0, "top_p": 0.6},
        {"temperature": 2.0, "top_p": 0.05},
        {"temperature": 1.5, "top_p": 1.0, "top_k": 7},
        {"temperature": 1.0, "top_p": 1.0, "min_p": 0.1},
        {"temperature": 1.0, "top_p": 0.5, "repeat_penalty": 1.3},
        {"temperature": 1.2, "top_p": 0.8, "top_k": 20, "min_p": 0.1, "repeat_penalty": 1.1},
    ],
    ids=str,
)
def test_draws_follow_the_distribution_that_transformers_gives(options):
    options = Sampling(seed=1, **options)
    sampler, expected = Sampler(options), transformers_probabilities(options)
    counts = np.bincount([sampler.sample(LOGITS, HISTORY) for _ in range(DRAWS)], minlength=len(LOGITS))
    assert not counts[expected == 0].any()
    assert np.all(np.abs(counts - DRAWS * expected) <= 4.5 * np.sqrt(DRAWS * expected) + 2)


def test_the_penalty_reaches_back_64_tokens_and_leaves_the_logits_alone():
    logits, sampler = np.array([2.0, 1.9, -5.0], np.float32), Sampler(Sampling(temperature=0, repeat_penalty=1.5))
    assert sampler.sample(logits, [0] + [2] * 63) == 1
    assert sampler.sample(logits, [0] + [2] * 64) == 0


def test_a_seed_repeats_and_another_differs():
    def draws(seed):
        sampler = Sampler(Sampling(temperature=1, seed=seed))
        return [sampler.sample(LOGITS) for _ in range(20)]

    assert draws(-5) == draws(-5) != draws(6)


def test_nan_logits_are_an_error_and_not_a_token():
    with pytest.raises(EngineUnavailableError, match="NaN"):
        Sampler(Sampling()).sample(np.array([1, np.nan], np.float32))


@pytest.mark.parametrize(("name", "value"), [("temperature", -1), ("top_p", 1.5), ("top_k", -2), ("min_p", np.nan)])
def test_an_option_out_of_range_is_named(name, value):
    with pytest.raises(InvalidRequestError, match=name):
        Sampling(**{name: value})
