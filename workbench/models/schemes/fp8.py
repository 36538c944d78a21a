"""Block FP8, as DeepSeek writes it. `weight_scale_inv` multiplies, despite its name."""

import math

from workbench.models.config import items
from workbench.models.schemes.module import FLOATS, Module, UnknownLayout
from workbench.models.schemes.packing import NibbleGroups, ScaledBytes, ceil_div
from workbench.models.tensor import Decoder

_SCALE_TYPES = (*FLOATS, "U8", "F8_E8M0")


def read(module: Module) -> Decoder | None:
    codes, contents = module.codes, module.contents
    if not codes.dtype.startswith(("F8", "I8")) or len(codes.shape) < 2 or module.suffix.endswith("_scale_inv"):
        return None
    name = f"{module.suffix}_scale_inv"
    scale = module.peek(name)
    declared = items(contents.quantization, "weight_block_size")
    by_config = bool(declared) and module.suffix == "weight" and "weight_scale" not in contents.suffixes
    if not scale and (codes.dtype == "I8" or not (name in contents.suffixes or by_config)):
        return None
    *outer, rows, width = codes.shape
    module.claim("block-fp4" if codes.dtype == "I8" else "block-fp8", name, "activation_scale", "input_scale")
    if codes.dtype == "I8":
        module.reshape(*outer, rows, 2 * width)
        if width % 16:
            raise UnknownLayout
        return NibbleGroups(codes, module.need(name, _SCALE_TYPES, (*outer, rows, width // 16)), 32, "F8_E8M0")
    module.reshape(*codes.shape)
    if scale and scale.count == 1 and not declared:
        return ScaledBytes(codes, module.need(name, _SCALE_TYPES), width, (math.prod(outer) * rows, width))
    # Edge blocks may be partial, so the block's size cannot be had by dividing the shapes.
    tall, wide = declared if len(declared) == 2 and all(type(n) is int and n > 0 for n in declared) else (128, 128)
    if outer and rows % tall:
        raise UnknownLayout
    grid = (*outer, ceil_div(rows, tall), ceil_div(width, wide))
    block = (min(tall, rows), min(wide, width))
    return ScaledBytes(codes, module.need(name, _SCALE_TYPES, grid), width, block)
