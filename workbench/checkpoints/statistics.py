"""A tensor's statistics, histogram and use of its codes, gathered one chunk at a time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.messages import Message
from workbench.models.tensor import Floats, Tensor

_BINS = 101


def dot(left: NDArray[Any], right: NDArray[Any]) -> float:
    """`np.dot` would use BLAS, whose spinning threads take the CPU from chat."""
    return float(np.einsum("i,i->", left, right))


@dataclass(slots=True)
class Statistics:
    """The range and the moments are those of the finite values."""

    finite: int = 0
    nans: int = 0
    infinities: int = 0
    zeros: int = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    total: float = 0.0
    squares: float = 0.0

    def add(self, values: Floats) -> None:
        if not (finite := np.isfinite(values)).all():
            self.nans += int(np.isnan(values).sum())
            self.infinities += int(np.isinf(values).sum())
            values = values[finite]
        if values.size:
            wide = values.astype(np.float64)
            self.finite += values.size
            self.zeros += int(np.count_nonzero(values == 0))
            self.minimum, self.maximum = min(self.minimum, float(values.min())), max(self.maximum, float(values.max()))
            self.total += float(wide.sum())
            self.squares += dot(wide, wide)

    def to_dict(self) -> dict[str, Any]:
        counts = {"zeros": self.zeros, "nans": self.nans, "infinities": self.infinities}
        if not self.finite:
            return counts
        mean = self.total / self.finite
        deviation = math.sqrt(max(0.0, self.squares / self.finite - mean * mean))
        return {"minimum": self.minimum, "maximum": self.maximum, "mean": mean, "deviation": deviation} | counts


@dataclass(frozen=True)
class Distribution:
    statistics: Statistics
    edges: list[float]
    counts: list[int]
    codes: dict[int, int]
    """How often each code of the range is used. Empty for a type that has none, or whose codes index a lattice."""

    def to_dict(self) -> dict[str, Any]:
        return self.statistics.to_dict() | {"edges": self.edges, "counts": self.counts, "codes": self.codes}


def distribution(tensor: Tensor, progress: OnProgress = no_progress) -> Distribution:
    """Exact, over every value: one pass finds the range, and a second fills the bins."""
    stage, statistics, done = Message("Reading {tensor}", tensor=tensor.name), Statistics(), 0
    for chunk in tensor.chunks():
        statistics.add(chunk)
        done += chunk.size
        progress(Progress(stage, done, 3 * tensor.count))
    decoder = tensor.decoder
    assert decoder
    low, high = (statistics.minimum, statistics.maximum) if statistics.finite else (0.0, 0.0)
    if low == high:
        low, high = low - max(0.5, abs(low) / 2), high + max(0.5, abs(high) / 2)
    counts, codes = np.zeros(_BINS, np.int64), np.zeros(decoder.code_count, np.int64)
    for span, chunk in zip(tensor.spans(), tensor.chunks(), strict=True):
        bins = (chunk[np.isfinite(chunk)].astype(np.float64) - low) * (_BINS / (high - low))
        counts += np.bincount(np.minimum(bins.astype(np.intp), _BINS - 1), minlength=_BINS)
        if decoder.code_count:  # cut to the chunk's length, which leaves out padding
            codes += np.bincount(decoder.codes(*span).ravel()[: chunk.size], minlength=decoder.code_count)
        done += 2 * chunk.size
        progress(Progress(stage, done, 3 * tensor.count))
    edges = np.linspace(low, high, _BINS + 1).tolist()
    return Distribution(statistics, edges, counts.tolist(), dict(enumerate(codes.tolist(), decoder.first_code)))
