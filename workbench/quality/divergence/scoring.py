"""Running statistics of a model's predictions, alone and against a baseline's. No logits are kept."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]
_QUANTILE = 0.99
_BLOCK_VALUES = 1 << 17  # so that each pass over a block finds it in the CPU's cache


class Estimate(NamedTuple):
    value: float
    error: float
    """The standard error, treating the samples as independent, as llama-perplexity does."""


class Mean:
    def __init__(self) -> None:
        self._count, self._sum, self._squares = 0, 0.0, 0.0

    def add(self, samples: NDArray[np.generic]) -> None:
        values = samples.astype(np.float64)
        self._count += len(values)
        self._sum += float(values.sum())
        self._squares += float(np.square(values).sum())

    def estimate(self) -> Estimate:
        mean = self._sum / self._count
        variance = max(self._squares / self._count - mean * mean, 0.0)
        return Estimate(mean, math.sqrt(variance / (self._count - 1)) if self._count > 1 else math.nan)


class Percentile:
    """The exact 99th percentile of `count` samples, holding only the largest one in a hundred and a margin."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._rank = _QUANTILE * (count - 1)
        self._spread = math.sqrt(count * _QUANTILE * (1 - _QUANTILE))  # the rank's standard deviation
        self._kept = count - max(0, math.floor(self._rank - self._spread))
        self._largest = np.empty(0, np.float32)

    def add(self, samples: NDArray[np.float32]) -> None:
        self._largest = np.sort(np.concatenate([self._largest, samples]))[-self._kept :]

    def estimate(self) -> Estimate:
        ranks = np.arange(self._count - len(self._largest), self._count)
        low, value, high = np.interp(self._rank + self._spread * np.array([-1, 0, 1]), ranks, self._largest)
        return Estimate(float(value), float(high - low) / 2)


class Tally:
    """One model's running totals over `count` predictions."""

    def __init__(self, count: int) -> None:
        self.cross_entropy, self.divergence, self.agreement = Mean(), Mean(), Mean()
        self.worst_divergence = Percentile(count)

    def perplexity(self) -> Estimate:
        mean, error = self.cross_entropy.estimate()
        value = float(np.exp(np.minimum(mean, 700)))
        return Estimate(value, value * error)


def tally(logits: Sequence[Logits], targets: NDArray[np.integer], tallies: Sequence[Tally]) -> None:
    """Add rows of predictions, one array per model with the baseline's first. `targets` are the right answers."""
    count, width = logits[0].shape
    cross_entropy, divergence, choice = np.zeros((3, len(logits), count), np.float32)
    step = max(1, _BLOCK_VALUES // width)
    with np.errstate(all="ignore"):  # a broken model's NaN is reported with the result
        for start in range(0, count, step):
            rows = slice(start, start + step)
            for model, values in enumerate(logits):
                choice[model, rows], shifted, weights, total = _softmax_parts(values[rows])
                cross_entropy[model, rows] = np.log(total) - shifted[np.arange(len(total)), targets[rows]]
                if model == 0:
                    base_shifted, base_weights, base_total = shifted, weights, total
                else:
                    gap = np.einsum("ij,ij->i", base_weights, np.subtract(base_shifted, shifted, out=shifted))
                    divergence[model, rows] = np.maximum(gap / base_total + np.log(total / base_total), 0)
    for model, totals in enumerate(tallies):
        totals.cross_entropy.add(cross_entropy[model])
        totals.divergence.add(divergence[model])
        totals.worst_divergence.add(divergence[model])
        totals.agreement.add(choice[model] == choice[0])


def _softmax_parts(logits: Logits) -> tuple[NDArray[np.intp], Logits, Logits, Logits]:
    """Each row's best index, its logits minus the best, their exponentials, and the sum of those."""
    best = logits.argmax(axis=1)
    shifted = logits - logits[np.arange(len(best)), best][:, None]
    weights = np.exp(shifted)
    return best, shifted, weights, weights.sum(axis=1)
