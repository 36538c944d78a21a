"""bitsandbytes: flat NF4 or FP4 with a table of its own and perhaps quantized scales, and int8 by row."""

import json

import numpy as np

from workbench.models.config import Config, items, whole
from workbench.models.schemes.module import FLOATS, Module, UnknownLayout
from workbench.models.schemes.packing import NibbleGroups, ScaledBytes, ceil_div, floats, nibble_pairs
from workbench.models.tensor import Decoder, Floats

_COMPANIONS = ("absmax", "quant_map", "nested_absmax", "nested_quant_map")


class FourBit(NibbleGroups):
    zeros_have_any_code = True

    def __init__(self, module: Module, state: Config, block: int) -> None:
        blocks, own = ceil_div(module.count, block), module.suffix
        self.nested_block = whole(state, "nested_blocksize")
        super().__init__(
            module.codes, module.need(f"{own}.absmax", ("U8",) if self.nested_block else FLOATS, (blocks,)), block
        )
        self.levels = module.need(f"{own}.quant_map", FLOATS, (16,))
        if self.nested_block:
            self.nested_levels = module.need(f"{own}.nested_quant_map", FLOATS, (256,))
            self.nested_scale = module.need(f"{own}.nested_absmax", FLOATS, (ceil_div(blocks, self.nested_block),))
            offset = state.get("nested_offset")
            self.nested_offset = offset if isinstance(offset, float) else 0.0

    def scales(self, start: int, stop: int) -> Floats:
        if not self.nested_block:
            return super().scales(start, stop)
        outer = np.arange(start, stop) // self.nested_block
        outer_scales = floats(self.nested_scale, int(outer[0]), int(outer[-1]) + 1)[outer - outer[0]]
        return floats(self.nested_levels)[self.scale.raw(start, stop)] * outer_scales + np.float32(self.nested_offset)

    def values(self, start: int, stop: int, scales: Floats | None) -> Floats:
        self.pairs = nibble_pairs(floats(self.levels), high_first=True)  # read late: a hub id has only headers
        return super().values(start, stop, scales)


class Int8(ScaledBytes):
    def scales(self, start: int, stop: int) -> Floats:
        return super().scales(start, stop) / np.float32(127)


def read(module: Module) -> Decoder | None:
    codes, own, contents = module.codes, module.suffix, module.contents
    if codes.dtype == "I8" and own == "weight" and ("SCB" in contents.suffixes or contents.method == "bitsandbytes"):
        module.claim("bnb-int8", "SCB", "weight_format")
        if len(codes.shape) != 2:
            raise UnknownLayout
        module.reshape(*codes.shape)
        rows, width = codes.shape
        return Int8(codes, module.need("SCB", FLOATS, (rows,)), width, (1, width))
    if not contents.suffixes & {"absmax", "quant_map"} and contents.method != "bitsandbytes":
        return None
    kind = "fp4" if module.peek(f"{own}.quant_state.bitsandbytes__fp4") else "nf4"
    record, companions = f"{own}.quant_state.bitsandbytes__{kind}", [f"{own}.{name}" for name in _COMPANIONS]
    looks_packed = own == "weight" and codes.dtype == "U8" and codes.shape[1:] == (1,)
    if not looks_packed and not any(map(module.peek, (record, *companions))):
        return None
    module.claim(f"bnb-{kind}", record, *companions)
    module.count = 2 * codes.size
    part = module.need(record, ("U8",))
    try:
        state = dict(json.loads(module.record(part).tobytes()))
    except (ValueError, TypeError, RecursionError):
        state = {}
    shape, block = items(state, "shape"), whole(state, "blocksize")
    if not block or block % 2 or not 0 < len(shape) <= 8 or not all(type(size) is int for size in shape):
        raise module.misshapen(part)
    module.reshape(*shape)
    if codes.size != ceil_div(module.count, 2):
        raise module.misshapen(codes)
    return FourBit(module, state, block)
