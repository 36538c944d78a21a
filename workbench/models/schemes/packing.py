"""The ways of packing codes and scales that several schemes share."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.models.dtypes import DTYPES, VALUE_BYTES
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Codes, Decoder, Floats

_BYTES = np.arange(256, dtype=np.uint8)
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def floats(part: StoredTensor, start: int = 0, stop: int | None = None, meaning: str = "") -> Floats:
    """A flat range as float32. `meaning` is the one-byte type that a U8 tensor stands for."""
    if VALUE_BYTES.get(part.dtype) == 1:
        return _byte_values(meaning if meaning and part.dtype == "U8" else part.dtype).take(part.raw(start, stop))
    return part.flat(start, stop).astype(np.float32, copy=False)


@cache
def _byte_values(dtype: str) -> Floats:
    """Looking a byte up is several times faster than ml_dtypes' casts."""
    with np.errstate(invalid="ignore"):
        return _BYTES.view(DTYPES[dtype]).astype(np.float32)


def unpack(words: NDArray[Any], bits: int) -> Codes:
    """Each row as a stream of codes, least significant bits first."""
    packed = np.ascontiguousarray(words).view(np.uint8)
    if 8 % bits == 0:
        codes = np.stack([(packed >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)], axis=-1)
        return codes.reshape(*packed.shape[:-1], -1)
    stream = np.unpackbits(packed, axis=-1, bitorder="little")
    end = stream.shape[-1] // bits * bits
    codes = stream[..., 0:end:bits].copy()
    for bit in range(1, bits):
        codes |= stream[..., bit:end:bits] << bit
    return codes


def nibble_pairs(levels: Floats, *, high_first: bool) -> NDArray[np.uint64]:
    """For each byte, its two float32 values as one word, so that a single look-up decodes both."""
    high, low = levels[_BYTES >> 4], levels[_BYTES & 15]
    return np.stack((high, low) if high_first else (low, high), axis=1).view(np.uint64).ravel()


class NibbleGroups(Decoder):
    """A flat run of 4-bit codes, each group of them with one scale: value = level of the code × scale."""

    code_count = 16
    pairs = nibble_pairs(E2M1, high_first=False)

    def __init__(self, packed: StoredTensor, scale: StoredTensor, group: int, scale_meaning: str = "") -> None:
        self.packed, self.scale, self.unit, self._scale_meaning = packed, scale, group, scale_meaning

    def scales(self, start: int, stop: int) -> Floats:
        return floats(self.scale, start, stop, self._scale_meaning)

    def codes(self, start: int, stop: int) -> Codes:
        return unpack(self._bytes(start, stop), 4)

    def values(self, start: int, stop: int, scales: Floats | None) -> Floats:
        assert scales is not None
        packed = self._bytes(start, stop)
        words = np.zeros((stop - start) * self.unit // 2, np.uint64)  # the last group may be short
        self.pairs.take(packed, out=words[: packed.size], mode="wrap")  # the checking mode would buffer the output
        values = words.view(np.float32).reshape(-1, self.unit)
        values *= scales[:, None]
        return values

    def _bytes(self, start: int, stop: int) -> Codes:
        return self.packed.raw(start * self.unit // 2, stop * self.unit // 2)


class ScaledBytes(Decoder):
    """Rows of int8 or FP8 codes under a grid of scales, each of which covers a block of rows and columns."""

    code_count = 256

    def __init__(self, weight: StoredTensor, scale: StoredTensor, width: int, block: tuple[int, int]) -> None:
        self.weight, self.scale, self.unit, self.block = weight, scale, width, block
        self.first_code = -128 if weight.dtype == "I8" else 0

    def scales(self, start: int, stop: int) -> Floats:
        across = ceil_div(self.unit, self.block[1])
        first, last = start // self.block[0], ceil_div(stop, self.block[0])
        return floats(self.scale, first * across, last * across, "F8_E8M0").reshape(-1, across)

    def codes(self, start: int, stop: int) -> Codes:
        return self.weight.raw(start * self.unit, stop * self.unit) ^ np.uint8(-self.first_code)

    def values(self, start: int, stop: int, scales: Floats | None) -> Floats:
        assert scales is not None
        return self.levels(start, stop) * self.spread(start, stop, scales)

    def levels(self, start: int, stop: int) -> Floats:
        return floats(self.weight, start * self.unit, stop * self.unit).reshape(-1, self.unit)

    def spread(self, start: int, stop: int, grid: Floats) -> Floats:
        """The grid's entry for every value of these rows."""
        rows = grid[np.arange(start, stop) // self.block[0] - start // self.block[0]]
        return rows if rows.shape[1] == 1 else np.repeat(rows, self.block[1], axis=1)[:, : self.unit]
