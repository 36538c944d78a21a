"""The search for the best types, against trying every combination."""

from itertools import product

import numpy as np
import pytest

from workbench.convert.calibration.mix import Option, least_loss, quick_enough


@pytest.mark.parametrize("scale", [1, 1_000_003])
@pytest.mark.parametrize("seed", range(5))
def test_no_combination_within_the_budget_loses_less(seed, scale):
    random = np.random.default_rng(seed)
    options = [{kind: (int(random.integers(1, 99)) * scale, random.random()) for kind in "abc"} for _ in range(6)]

    def totals(kinds):
        return np.sum([choices[kind] for choices, kind in zip(options, kinds, strict=True)], axis=0)

    everything = [totals(kinds) for kinds in product("abc", repeat=6)]
    sizes = sorted(int(size) for size, _ in everything)
    for budget in (sizes[0], sizes[100] + scale // 2, sizes[-1] * 2):
        size, loss = totals(least_loss(options, budget))
        assert size <= budget
        assert loss == pytest.approx(min(loss for size, loss in everything if size <= budget))


def test_of_two_types_that_lose_the_same_the_faster_is_taken():
    assert quick_enough([{"slow": Option(18, 1.0, 2), "quick": Option(18, 1.005, 1)}], 18, time=9) == ["quick"]
    assert quick_enough([{"slow": Option(18, 1.0, 2), "quick": Option(18, 1.2, 1)}], 18, time=9) == ["slow"]


def test_time_is_saved_where_it_costs_least_and_never_at_any_price():
    options = [{"slow": Option(18, 1.0, 2), "quick": Option(18, loss, 1)} for loss in (1.2, 1.5, 9.0)]
    assert quick_enough(options, 54, time=5) == ["quick", "slow", "slow"]
    assert quick_enough(options, 54, time=4) == ["quick", "quick", "slow"]
    assert quick_enough(options, 54, time=3) == ["quick", "quick", "slow"]
