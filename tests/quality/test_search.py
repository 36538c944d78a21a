"""The search of `workbench tune`, on made-up machines whose best settings are known."""

import random
from dataclasses import dataclass

import pytest

from workbench.core.progress import no_progress
from workbench.errors import WorkbenchError
from workbench.quality.tuning.search import Search, fit_to_budget
from workbench.settings import Settings

START = Settings(threads=8, prefill_threads=8)


@dataclass(eq=False)
class Board:
    """Four fast cores and four slow ones, on which flash attention slows decoding."""

    settings: Settings
    noise: random.Random

    def __post_init__(self):
        if self.settings.cache_type == "q8_0" and self.settings.batch_size == 512:
            raise WorkbenchError("Not with this head size.")

    def _measured(self, rate):
        return rate * self.noise.uniform(0.98, 1.02)

    def decode_rate(self):
        by_threads = {8: 10, 7: 9, 6: 9, 4: 14}[self.settings.threads]
        return self._measured(by_threads * (1 if self.settings.flash_attention else 1.3))

    def prefill_rate(self):
        return self._measured(10 * self.settings.prefill_threads * (1 if self.settings.flash_attention else 0.7))

    def total_rate(self):
        return self._measured(30)


def memory_of(settings):
    return 1000 + settings.batch_size + {"f16": 400, "q8_0": 200, "q4_0": 100}[settings.cache_type]


def search(seed=0, budget=None, deadline=float("inf")):
    noise = random.Random(seed)
    start, savings = fit_to_budget(START, memory_of, budget)
    return Search(start, lambda settings: Board(settings, noise), memory_of, budget, 8, deadline, no_progress, savings)


@pytest.mark.parametrize("seed", range(20))
def test_real_gains_are_kept_and_noise_is_not(seed):
    searching = search(seed)
    assert searching.run() == Settings(threads=4, prefill_threads=8, flash_attention=False)
    assert [trial.verdict for trial in searching.trials].count("unsupported") == 1
    assert {"prefill_threads": 4} in [trial.change for trial in searching.trials if trial.verdict == "slower"]


def test_a_budget_is_met_by_the_cheapest_savings_and_never_passed_again():
    searching = search(budget=1400)
    best = searching.run()
    assert (best.batch_size, best.cache_type, best.flash_attention, best.slots) == (128, "q8_0", True, 8)
    assert {"batch_size": 1024} in [trial.change for trial in searching.trials if trial.verdict == "too_large"]
    with pytest.raises(WorkbenchError, match="Lower the context"):
        search(budget=900).run()


def test_what_there_was_no_time_for_is_named():
    searching = search(deadline=0)
    assert searching.run() == START
    assert {trial.verdict for trial in searching.trials} == {"out_of_time"}
