"""GPTQ: codes packed down the columns of the transposed weight, with a scale and a zero point for each group."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.config import text, whole
from workbench.models.schemes.module import FLOATS, Module, UnknownLayout
from workbench.models.schemes.packing import ceil_div, unpack
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Codes, Decoder, Floats

COMPANIONS = ("qzeros", "scales", "g_idx")
BITS = (2, 3, 4, 8)
# What each layout subtracts from a zero point before storing it.
_ZERO_OFFSETS = {"": 1, "gptq": 1, "gptq_v2": 0, "auto_round:auto_gptq": 1, "auto_round": 0, "auto_round:gptqmodel": 0}


class Transposed(Decoder):
    """value = (code - zero) × scale, where each row of the weight is a column of what is stored."""

    chunk = 1 << 22  # reading any columns touches every page of the tensor, so take many at a time

    def __init__(self, module: Module, bits: int, group: int) -> None:
        assert module.shape
        (self.rows, self.unit), self.bits, self.group, self.code_count = module.shape, bits, group, 1 << bits
        groups = ceil_div(self.unit, group)
        self.packed = module.codes
        self.scale = module.need("scales", FLOATS, (groups, self.rows))
        self.zero = module.need("qzeros", ("I32",), (groups, ceil_div(self.rows * bits, 32)))
        self.order = module.peek("g_idx") and module.need("g_idx", ("I32", "I64"), (self.unit,))

    def scales(self, start: int, stop: int) -> Floats:
        return self.scale.columns(start, stop).T.astype(np.float32)

    def zeros(self, start: int, stop: int) -> Codes:
        raise NotImplementedError

    def values(self, start: int, stop: int, scales: Floats | None) -> Floats:
        assert scales is not None
        groups = column_groups(self.order, self.unit, self.group)
        values = self.codes(start, stop).astype(np.float32, order="C")
        values -= self.zeros(start, stop).take(groups, axis=1)
        values *= scales.take(groups, axis=1)
        return values


class Gptq(Transposed):
    zero_offset = 1
    symmetric = False

    def codes(self, start: int, stop: int) -> Codes:
        return unpack(self.packed.columns(start, stop).T, self.bits)[:, : self.unit]

    def zeros(self, start: int, stop: int) -> Codes:
        first = start // 32  # 32 codes fill whole words at any width
        words = self.zero.columns(first * self.bits, ceil_div(stop, 32) * self.bits)
        stored = unpack(words, self.bits)[:, start - 32 * first : stop - 32 * first]
        return (stored.T + np.uint8(self.zero_offset)) & np.uint8(self.code_count - 1)

    def check_data(self) -> Message | None:
        if self.order and self.group < self.unit and not self.order.flat().any():
            return Message(
                "{part} is all zeros, so every column takes the first group's scale. Download or quantize it again.",
                part=self.order.name,
            )
        off_centre = self.zeros(0, min(self.rows, 32)).astype(int) - self.code_count // 2
        if self.symmetric and (off_centre == (1 if self.zero_offset else -1)).all():
            return Message(
                "Its zero points are those of {format}, which is not the format that the config names, "
                "so every weight is off by one step. Correct checkpoint_format.",
                format="gptq_v2" if self.zero_offset else "gptq (v1)",
            )
        return None


def read(module: Module) -> Decoder | None:
    if module.suffix != "qweight":
        return None
    contents, codes, zeros = module.contents, module.codes, module.peek("qzeros")
    config = contents.quantization
    layout = text(config, "checkpoint_format", "packing_format", "format").lower()
    named = contents.method in ("gptq", "auto-round") or (
        not contents.method and {"scales", "qzeros"} <= contents.suffixes
    )
    if not named or layout not in _ZERO_OFFSETS or codes.dtype != "I32" or len(codes.shape) != 2 or not codes.count:
        raise UnknownLayout
    rows = codes.shape[1]
    stored_bits = zeros.shape[1] * 32 / rows if zeros and len(zeros.shape) == 2 else None
    bits = next((int(bits) for bits in (stored_bits, whole(config, "bits")) if bits and bits in BITS), 4)
    module.name = module.sibling("weight")
    module.claim(f"gptq-int{bits}", *COMPANIONS)
    module.reshape(rows, codes.shape[0] * 32 // bits)
    decoder = Gptq(module, bits, group_size(module, codes.shape[0] * 32 // bits, bits))
    decoder.zero_offset, decoder.symmetric = _ZERO_OFFSETS[layout], config.get("sym") is True
    return decoder


def group_size(module: Module, width: int, bits: int) -> int:
    """Trust the config, unless the shapes of the scales and of the zero points agree on another group size."""
    config = module.contents.quantization
    declared = width if config.get("group_size") == -1 else whole(config, "group_size", "q_group_size")
    counts = {part.shape[0] for part in (module.need("scales", FLOATS), module.need("qzeros", ("I32",))) if part.shape}
    if not counts or not 0 < max(counts) <= width:
        raise module.misshapen(module.need("scales", FLOATS))
    fits = declared and (ceil_div(width, declared) in counts or width % max(counts))
    group = declared if declared and fits else ceil_div(width, max(counts))
    if not (config.get("dynamic") or config.get("extra_config")):  # these give some modules settings of their own
        module.check_label("bits", whole(config, "bits", "w_bit"), bits)
        module.check_label("group_size", declared, group)
    return group


def column_groups(order: StoredTensor | None, width: int, group: int) -> NDArray[Any]:
    """The group of each input column."""
    if order is None:
        return np.arange(width) // group
    groups = order.flat()
    if groups.min() < 0 or groups.max() >= ceil_div(width, group):
        raise WorkbenchError("{part} names a group that does not exist. Quantize the model again.", part=order.name)
    return groups
