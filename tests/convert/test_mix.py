"""The search for the best types, against trying every combination."""

from itertools import product

import numpy as np
import pytest

from workbench.convert.calibration.mix import least_loss, one_of_each_size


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


def test_of_two_types_that_lose_the_same_the_faster_is_kept():
    assert list(one_of_each_size({"Q4_0": (18, 1.02), "IQ4_NL": (18, 1.0), "Q8_0": (34, 0.1)})) == ["Q4_0", "Q8_0"]
    assert list(one_of_each_size({"Q4_0": (18, 1.2), "IQ4_NL": (18, 1.0)})) == ["IQ4_NL"]
