"""How sure a pass rate is, and whether two models differ by more than noise. Both hold for a handful of cases."""

import math
from collections.abc import Sequence
from statistics import NormalDist

SIGNIFICANCE = 0.05


def wilson_interval(passed: int, total: int) -> tuple[float, float]:
    """The 95% interval of a pass rate. Unlike rate ± error, it keeps a width when all or none of the cases pass."""
    z = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)
    centre = (passed + z * z / 2) / (total + z * z)
    margin = z * math.sqrt(passed * (total - passed) / total + z * z / 4) / (total + z * z)
    return centre - margin if passed else 0.0, centre + margin if passed < total else 1.0


def mcnemar_p_value(only_first: int, only_second: int) -> float:
    """The chance that equally good models would split the cases that only one passes at least this unevenly."""
    split = only_first + only_second
    tail, ways = 0, 1
    for count in range(min(only_first, only_second) + 1):
        tail += ways
        ways = ways * (split - count) // (count + 1)
    return min(1.0, 2 * tail / (1 << split))


def spell_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """Among many pairs, some differ by luck. Holm's method raises each p-value to allow for that."""
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted
