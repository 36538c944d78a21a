"""GGUF's block types: where their scales and codes are, and decoding the few that the gguf package does not."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.models.dtypes import DTYPES
from workbench.models.formats.ggml_types import block_of
from workbench.models.schemes.packing import unpack
from workbench.models.schemes.plain import Plain
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Codes, Decoder, Floats, Tensor

SCHEME = "ggml"
_ONE, _ZERO = np.float16(1).tobytes(), bytes(2)
_K_ONES = _ONE + _ZERO + bytes([1] * 4 + [0] * 4 + [1] * 4)


class _Layout(NamedTuple):
    scale_at: int
    """The byte at which the block's float16 scale starts."""
    code_count: int
    first_code: int
    neutral: dict[int, bytes]
    """Written over a block at these offsets, they make every scale 1 and every minimum 0, leaving the codes."""


_LAYOUTS = {
    "Q4_0": _Layout(0, 16, -8, {0: _ONE}),
    "Q4_1": _Layout(0, 16, 0, {0: _ONE + _ZERO}),
    "Q5_0": _Layout(0, 32, -16, {0: _ONE}),
    "Q5_1": _Layout(0, 32, 0, {0: _ONE + _ZERO}),
    "Q8_0": _Layout(0, 256, -128, {0: _ONE}),
    "Q2_K": _Layout(80, 4, 0, {0: bytes([1] * 16), 80: _ONE + _ZERO}),
    "Q3_K": _Layout(108, 8, -4, {96: bytes([0x11] * 8 + [0xAA] * 4) + _ONE}),
    "Q4_K": _Layout(0, 16, 0, {0: _K_ONES}),
    "Q5_K": _Layout(0, 32, 0, {0: _K_ONES}),
    "Q6_K": _Layout(208, 64, -32, {192: bytes([1] * 16) + _ONE}),
    "TQ1_0": _Layout(52, 3, -1, {52: _ONE}),
    "TQ2_0": _Layout(64, 4, -1, {64: _ONE}),
    "Q8_1": _Layout(0, 256, -128, {0: _ONE}),
    "Q2_0": _Layout(0, 4, -1, {0: _ONE}),
}
# Types with no layout above whose blocks start with a float16 scale.
_SCALE_FIRST = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS", "Q1_0")
# Types whose blocks end in plain nibbles, and the byte at which those start.
_NIBBLES_AT = {"IQ4_NL": 2, "IQ4_XS": 8, "MXFP4": 1, "NVFP4": 4}

# What the package does not decode: the type of the scale that starts each block, and the levels that it multiplies.
_OWN_DECODERS: dict[str, tuple[type, Callable[[Codes], NDArray[Any]]]] = {
    "Q1_0": (np.float16, lambda blocks: 2 * unpack(blocks[:, 2:], 1).view(np.int8) - 1),
    "Q2_0": (np.float16, lambda blocks: unpack(blocks[:, 2:], 2).view(np.int8) - 1),
    "Q8_1": (np.float16, lambda blocks: blocks[:, 4:].view(np.int8)),
    "Q8_K": (np.float32, lambda blocks: blocks[:, 4:260].view(np.int8)),
}


class Blocks(Decoder):
    def __init__(self, stored: StoredTensor, block: tuple[int, int]) -> None:
        self.stored, (self.unit, self.block_bytes) = stored, block
        self.layout = _LAYOUTS.get(stored.dtype)
        self.code_count = self.layout.code_count if self.layout else 0
        self.first_code = self.layout.first_code if self.layout else 0
        if stored.dtype in _NIBBLES_AT:
            self.code_count = 16
        elif stored.dtype == "Q1_0":
            self.code_count = 2
        elif stored.dtype == "Q8_K":
            self.code_count, self.first_code = 256, -128
        self.zeros_have_any_code = stored.dtype in ("Q3_K", *_SCALE_FIRST)

    def scales(self, start: int, stop: int) -> Floats | None:
        if self.layout is None and self.stored.dtype not in _SCALE_FIRST:
            return None
        return self._scale_field(self._blocks(start, stop)).astype(np.float32)

    def values(self, start: int, stop: int, scales: Floats | None) -> Floats:
        blocks = self._blocks(start, stop)
        if scales is not None:
            self._scale_field(blocks)[:] = scales
        return _dequantize(blocks, self.stored.dtype)

    def codes(self, start: int, stop: int) -> Codes:
        blocks = self._blocks(start, stop)
        if self.stored.dtype == "Q1_0":
            return unpack(blocks[:, 2:], 1)
        if self.stored.dtype == "Q8_K":
            return blocks[:, 4:260] ^ np.uint8(128)
        if self.layout is None:
            return unpack(blocks[:, _NIBBLES_AT[self.stored.dtype] :], 4)
        for offset, content in self.layout.neutral.items():
            blocks[:, offset : offset + len(content)] = np.frombuffer(content, np.uint8)
        return (_dequantize(blocks, self.stored.dtype) - self.first_code).astype(np.uint8)

    def only_code(self, start: int, stop: int) -> bytes | None:
        if self.code_count:
            return super().only_code(start, stop)
        # These codes index a lattice. In every such type, the 32 bytes after a block's first two are codes.
        indices = self._blocks(start, stop)[:, 2:34]
        return indices[0, :1].tobytes() if (indices == indices[0, 0]).all() else None

    def _blocks(self, start: int, stop: int) -> Codes:
        return self.stored.raw(start * self.block_bytes, stop * self.block_bytes).reshape(-1, self.block_bytes)

    def _scale_field(self, blocks: Codes) -> Any:
        return blocks.view(np.float16)[:, self.layout.scale_at // 2 if self.layout else 0]


def tensor(stored: StoredTensor) -> Tensor:
    decoder: Decoder | None = None
    if stored.intact and stored.dtype in DTYPES:
        decoder = Plain(stored)
    elif stored.intact and can_decode(stored.dtype) and (block := block_of(stored.dtype)):
        decoder = Blocks(stored, block)
    scheme = "" if stored.dtype in DTYPES else SCHEME
    return Tensor(stored.name, stored.dtype, stored.shape, stored.count, (stored,), decoder, scheme)


@cache
def can_decode(dtype: str) -> bool:
    if dtype in DTYPES or (block := block_of(dtype)) is None:
        return dtype in DTYPES
    try:
        _dequantize(np.zeros((1, block[1]), np.uint8), dtype)
    except NotImplementedError:
        return False
    return True


def _dequantize(blocks: Codes, dtype: str) -> Floats:
    from gguf import GGMLQuantizationType, quants

    if dtype in _OWN_DECODERS:
        scale_type, levels = _OWN_DECODERS[dtype]
        return levels(blocks).astype(np.float32) * blocks.view(scale_type)[:, :1].astype(np.float32)
    # As one row: the package works through 16 rows at a time, in Python.
    return quants.dequantize(blocks.reshape(1, -1), GGMLQuantizationType[dtype])
