"""Rounding a matrix so that its outputs, rather than its weights, stay close to what they were.

Inputs move together, so an error in one column can be partly undone in others. Blocks of columns are rounded in turn,
each by ggml's own routine, after being shifted to make up for the errors so far. That is GPTQ's idea (Frantar et al.,
2022), applied to whole blocks, so it serves every block type and the result is ordinary.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.llama.blocks import BlockType
from workbench.models.tensor import Floats

_BLOCK_WIDTHS = (256, 32)
# How far the measured correlations are doubted: at the least, and for each column per token that was read.
_LEAST_DOUBT, _DOUBT = 0.02, 2.0


class Rounded(NamedTuple):
    packed: NDArray[np.uint8]
    error: Floats
    """The weights less what they were rounded to."""


class Rounder:
    """For a tensor whose inputs are known only by their sizes. Each of its matrices has a row of `importance`."""

    def __init__(self, importance: Floats) -> None:
        self._importance = importance + 1e-9 * importance.mean() + 1e-30  # ggml's IQ types abort on zeros

    def round(self, rows: Floats, kind: BlockType, matrix: int = 0) -> Rounded:
        packed = kind.pack(rows, self._importance[matrix])
        return Rounded(packed, rows - kind.unpack(packed))

    def cost(self, error: Floats, matrix: int = 0) -> float:
        """The squared change that this error is expected to make in the outputs."""
        return float(np.square(error).sum(axis=0) @ self._importance[matrix])


class CompensatingRounder(Rounder):
    """For one matrix, given the covariances of its inputs over `tokens` tokens, for each segment of columns."""

    def __init__(self, covariances: Sequence[Floats], tokens: int) -> None:
        self._segments: list[_Segment] = []
        self._width = 0
        for covariance in covariances:
            self._segments.append(_Segment(covariance, tokens, self._width))
            self._width += len(covariance)

    def round(self, rows: Floats, kind: BlockType, matrix: int = 0) -> Rounded:
        packed = np.empty((len(rows), self._width // kind.values, kind.size), np.uint8)
        error = np.empty_like(rows)
        for segment in self._segments:
            values = rows[:, segment.columns]  # a copy, in which each block that is done becomes its error
            for start, importance, carry in segment.steps(kind.values):
                block = values[:, start : start + kind.values]
                codes = kind.pack(block + values[:, :start] @ carry, importance)
                block -= kind.unpack(codes)
                packed[:, segment.columns[start] // kind.values] = codes
            error[:, segment.columns] = values
        return Rounded(packed.reshape(len(rows), -1), error)

    def cost(self, error: Floats, matrix: int = 0) -> float:
        return sum(float(np.square(error[:, segment.columns] @ segment.factor).sum()) for segment in self._segments)


class _Step(NamedTuple):
    start: int
    importance: Floats
    """Of this block's columns, counting only what later blocks cannot undo."""
    carry: Floats
    """Turns the errors of all earlier blocks into the shift of this one."""


class _Segment:
    def __init__(self, covariance: Floats, tokens: int, first_column: int) -> None:
        width, variances = len(covariance), covariance.diagonal()
        unit = next(block for block in _BLOCK_WIDTHS if width % block == 0)
        # The largest inputs go first, while there are most columns left to make up for them.
        blocks = np.argsort(-variances.reshape(-1, unit).sum(axis=1), kind="stable")
        order = (blocks[:, None] * unit + np.arange(unit)).ravel()
        self.columns = first_column + order
        # From few tokens for its width, a covariance shows correlations that other text will not have.
        doubt = _LEAST_DOUBT + (1 - _LEAST_DOUBT) * _DOUBT * width / (_DOUBT * width + tokens)
        backwards = order[::-1]
        trusted = covariance[np.ix_(backwards, backwards)]
        trusted *= 1 - doubt
        np.fill_diagonal(trusted, variances[backwards] + 1e-2 * np.median(variances) + 1e-30)
        self.factor: Floats = np.ascontiguousarray(np.linalg.cholesky(trusted)[::-1, ::-1])
        """Upper triangular. Times its own transpose, it gives the covariance."""
        self._steps: dict[int, list[_Step]] = {}

    def steps(self, block_width: int) -> list[_Step]:
        if block_width not in self._steps:
            steps = []
            for start in range(0, len(self.factor), block_width):
                above, own = np.split(self.factor[: start + block_width, start : start + block_width], [start])
                steps.append(_Step(start, np.square(own).sum(axis=1), above @ np.linalg.inv(own)))
            self._steps[block_width] = steps
        return self._steps[block_width]
