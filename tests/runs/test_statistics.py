"""The statistics, against published values and against counting every outcome."""

from itertools import product
from math import comb

import pytest

from workbench.runs.statistics import holm_adjusted, mcnemar_p_value, wilson_interval


@pytest.mark.parametrize(
    ("passed", "total", "low", "high"),
    # The worked examples of Newcombe, Statistics in Medicine 17 (1998), 857-872.
    [(81, 263, 0.2553, 0.3662), (15, 148, 0.0624, 0.1605), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718)],
)
def test_the_interval_is_the_published_one(passed, total, low, high):
    assert wilson_interval(passed, total) == pytest.approx((low, high), abs=5e-5)


@pytest.mark.parametrize("total", [10, 30, 200])
def test_the_interval_holds_the_true_rate_95_times_in_100(total):
    intervals = [wilson_interval(passed, total) for passed in range(total + 1)]
    rates = [percent / 100 for percent in range(1, 100)]
    covered = sum(
        comb(total, passed) * rate**passed * (1 - rate) ** (total - passed)
        for rate in rates
        for passed, (low, high) in enumerate(intervals)
        if low <= rate <= high
    )
    assert covered / len(rates) == pytest.approx(0.95, abs=0.006)
    assert (intervals[0][0], intervals[-1][1]) == (0, 1)


def test_the_paired_test_is_the_share_of_all_coin_tosses_that_are_as_uneven():
    for first, second in product(range(7), repeat=2):
        leads = [abs(sum(tosses)) for tosses in product((1, -1), repeat=first + second)]
        as_uneven = sum(lead >= abs(first - second) for lead in leads)
        assert mcnemar_p_value(first, second) == pytest.approx(as_uneven / len(leads))


def test_the_paired_test_takes_thousands_of_cases():
    # 98 above half of 10,000 tosses is 1.95 standard deviations, with the correction for continuity.
    assert mcnemar_p_value(5098, 4902) == pytest.approx(0.0512, abs=2e-4)


def test_holm_multiplies_by_the_tests_left_and_keeps_the_order():
    assert holm_adjusted([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm_adjusted([0.6, 0.7]) == [1, 1]
