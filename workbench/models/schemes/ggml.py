"""GGUF's block types. The gguf package decodes them; this adds where their scales and codes are."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from workbench.models.formats.gguf_file import block_of
from workbench.models.schemes.packing import unpack
from workbench.models.schemes.plain import Plain
from workbench.models.stored import DTYPES, StoredTensor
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
}
# Types whose blocks end in plain nibbles, and the byte at which those start.
_NIBBLES_AT = {"IQ4_NL": 2, "IQ4_XS": 8, "MXFP4": 1, "NVFP4": 4}


class Blocks(Decoder):
    def __init__(self, stored: StoredTensor, block: tuple[int, int]) -> None:
        self.stored, (self.unit, self.block_bytes) = stored, block
        self.layout = _LAYOUTS.get(stored.dtype)
        self.code_count = self.layout.code_count if self.layout else 0
        if stored.dtype in _NIBBLES_AT:
            self.code_count = 16
        self.first_code = self.layout.first_code if self.layout else 0
        self.scales_can_underflow = stored.dtype != "Q3_K"  # Q3_K stores zeros as a zero scale and nonzero codes

    def scales(self, start: int, stop: int) -> Floats | None:
        if self.layout is None:
            return None
        return self._scale_field(self._blocks(start, stop)).astype(np.float32)

    def values(self, start: int, stop: int, scales: Floats | None) -> Floats:
        blocks = self._blocks(start, stop)
        if scales is not None:
            self._scale_field(blocks)[:] = scales
        return _dequantize(blocks, self.stored.dtype)

    def codes(self, start: int, stop: int) -> Codes:
        blocks = self._blocks(start, stop)
        if self.layout is None:
            return unpack(blocks[:, _NIBBLES_AT[self.stored.dtype] :], 4)
        for offset, content in self.layout.neutral.items():
            blocks[:, offset : offset + len(content)] = np.frombuffer(content, np.uint8)
        return (_dequantize(blocks, self.stored.dtype) - self.first_code).astype(np.uint8)

    def _blocks(self, start: int, stop: int) -> Codes:
        return self.stored.raw(start * self.block_bytes, stop * self.block_bytes).reshape(-1, self.block_bytes)

    def _scale_field(self, blocks: Codes) -> Any:
        assert self.layout
        return blocks.view(np.float16)[:, self.layout.scale_at // 2]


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

    # As one row: the package works through 16 rows at a time, in Python.
    return quants.dequantize(blocks.reshape(1, -1), GGMLQuantizationType[dtype])
