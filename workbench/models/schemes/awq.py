"""AWQ's GEMM layout: GPTQ's names, with eight output columns interleaved in each word."""

import numpy as np

from workbench.models.schemes.gptq import COMPANIONS, Transposed, group_size
from workbench.models.schemes.module import Module, UnknownLayout
from workbench.models.schemes.packing import ceil_div, unpack
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Codes, Decoder

_NIBBLE_OF_COLUMN = np.argsort([0, 2, 4, 6, 1, 3, 5, 7])


class Awq(Transposed):
    def codes(self, start: int, stop: int) -> Codes:
        return _columns(self.packed, start, stop)

    def zeros(self, start: int, stop: int) -> Codes:
        return _columns(self.zero, start, stop)


def _columns(part: StoredTensor, start: int, stop: int) -> Codes:
    first = start // 8
    nibbles = unpack(part.columns(first, ceil_div(stop, 8)), 4)
    ordered = nibbles.reshape(len(nibbles), -1, 8)[:, :, _NIBBLE_OF_COLUMN].reshape(nibbles.shape)
    return ordered[:, start - 8 * first : stop - 8 * first].T


def read(module: Module) -> Decoder | None:
    if module.suffix != "qweight" or len(module.codes.shape) != 2 or module.codes.dtype != "I32":
        return None
    contents, scales, (width, words) = module.contents, module.peek("scales"), module.codes.shape
    if contents.method == "awq":
        if contents.layout not in ("", "gemm"):
            raise UnknownLayout
    elif contents.method not in ("", "auto-round") or not scales or scales.shape[1:] != (8 * words,):
        return None
    module.name = module.sibling("weight")
    module.claim("awq-int4", *COMPANIONS)
    module.reshape(8 * words, width)
    return Awq(module, 4, group_size(module, width, 4))
