"""Alternating runs and their medians. Machines drift by 30% a minute, so only neighbouring runs compare."""

import statistics
from collections.abc import Callable, Mapping


def in_turn(contenders: Mapping[str, Callable[[], float]], rounds: int = 5) -> dict[str, list[float]]:
    """Each contender's figure in each round. The order is reversed every other round."""
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for round_number in range(rounds):
        for name in list(contenders)[:: -1 if round_number % 2 else 1]:
            figures[name].append(contenders[name]())
    return figures


def alternate(contenders: Mapping[str, Callable[[], float]], rounds: int = 5) -> dict[str, float]:
    """Each contender's median figure."""
    return {name: statistics.median(values) for name, values in in_turn(contenders, rounds).items()}
