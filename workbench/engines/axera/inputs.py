"""What the host feeds the layers for a sequence's tokens and pictures: embeddings, positions and the extras."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.engines.axera.embeddings import PerLayerInputs
from workbench.engines.axera.runtime import Array


@dataclass(frozen=True)
class PictureRows:
    """What the encoder made of one tile."""

    embedded: Array
    deepstack: Sequence[Array]
    """To add to its rows after each of the first layers."""
    columns: int


class Rows(NamedTuple):
    embedded: Array
    positions: Array | None = None
    """Time, row and column for each token, where they are not just its place in the cache."""
    deepstack: Sequence[Array] = ()
    per_layer: Array | None = None


class Inputs:
    """It remembers the sequence, because a slice may have to repeat tokens that were fed before."""

    def __init__(
        self, table: Array, context: int, per_layer: PerLayerInputs | None = None, *, grid_positions: bool = False
    ) -> None:
        """`grid_positions` is M-RoPE: a picture takes only as many positions as its longer side has cells."""
        self._table, self._per_layer, self.grid_positions = table, per_layer, grid_positions
        self._tokens = np.zeros(context, np.intp)
        self._positions = np.zeros((3, context), np.uint32) if grid_positions else None
        self._pictures: list[tuple[int, PictureRows]] = []

    def write(self, position: int, tokens: Sequence[int], pictures: Sequence[tuple[int, PictureRows]]) -> None:
        """Replace all from `position` on. A picture's rows have negative ids, and it may go on past these tokens."""
        end = position + len(tokens)
        if self._pictures or pictures:
            self._pictures = [*(placed for placed in self._pictures if placed[0] < position), *pictures]
            tokens = [max(token, 0) for token in tokens]
        self._tokens[position:end] = tokens
        if self._positions is not None:
            self._number(self._positions, position, end)

    def rows(self, start: int, end: int) -> Rows:
        tokens = self._tokens[start:end]
        embedded = self._table[tokens]
        if self._per_layer:
            embedded, per_layer = self._per_layer.of(tokens, embedded)
            return Rows(embedded, per_layer=per_layer)
        if not self._pictures:
            return Rows(embedded)
        deepstack: list[Array] = []
        for first, picture in self._pictures:
            low, high = max(start, first), min(end, first + len(picture.embedded))
            if low < high:
                target, source = np.s_[low - start : high - start], np.s_[low - first : high - first]
                embedded[target] = picture.embedded[source]
                deepstack = deepstack or [np.zeros(embedded.shape, np.float32) for _ in picture.deepstack]
                for addition, features in zip(deepstack, picture.deepstack, strict=True):
                    addition[target] = features[source]
        return Rows(embedded, None if self._positions is None else self._positions[:, start:end], deepstack)

    def _number(self, positions: Array, start: int, end: int) -> None:
        """Text counts on from the highest position before it. A picture at s has (s, s + row, s + column)."""
        saved = 0
        positions[:, start:end] = np.arange(start, end)
        for first, picture in self._pictures:
            count = len(picture.embedded)
            if first + count > start:
                rows, columns = np.divmod(np.arange(count), picture.columns)
                positions[:, first : first + count] = first - saved + np.array([0 * rows, rows, columns])
            saved += count - max(picture.columns, count // picture.columns)
            text_start = max(start, first + count)
            positions[:, text_start:end] = np.arange(text_start, end) - saved
