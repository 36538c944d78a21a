"""The types that the laya-ad classifier is published in: int8 with a scale per row, and shapeless int4."""

import numpy as np

from workbench.messages import Message
from workbench.models.schemes.module import FLOATS, DamagedModule, Module
from workbench.models.schemes.packing import NibbleGroups, ScaledBytes, ceil_div, nibble_pairs
from workbench.models.tensor import Decoder

GROUP = 64
SCALE, PAD = "__scale__", "__pad__"


class Int8(ScaledBytes):
    impossible_code = -128


class Int4(NibbleGroups):
    first_code = impossible_code = -8
    pairs = nibble_pairs(np.arange(-8, 8, dtype=np.float32), high_first=True)


def read(module: Module) -> Decoder | None:
    codes, contents = module.codes, module.contents
    if codes.dtype not in ("I8", "U8"):
        return None
    scale, pad = f"{module.suffix}.{SCALE}", f"{module.suffix}.{PAD}"
    if not module.peek(scale):
        # The quantizer copies integer buffers unchanged, so a scale is missing only if this looks like a weight.
        is_variant = SCALE in contents.suffixes or (
            contents.declared_precision in ("int8", "int4") and not contents.method
        )
        packed = len(codes.shape) >= 2 if codes.dtype == "I8" else len(codes.shape) == 1 and codes.count % 32 == 0
        if not (is_variant and packed and codes.count):
            return None
    if codes.dtype == "I8":
        module.claim("int8", scale)
        module.reshape(*codes.shape)
        rows = codes.shape[0] if codes.shape else 1
        width = codes.count // rows
        return Int8(codes, module.need(scale, FLOATS, (rows,), (rows, 1)), width, (1, width))

    module.claim("int4", scale, pad)
    module.count = 2 * codes.count
    if not codes.count or module.count % GROUP:
        raise module.misshapen(codes)
    if module.peek(pad):
        padding = int(module.record(module.need(pad, ("I32", "I64"), (), (1,)))[0])
        if not 0 <= padding < GROUP:
            raise DamagedModule(
                Message("Its __pad__ is {padding}, and must be 0 to 63. Quantize the model again.", padding=padding)
            )
        module.count -= padding
    groups = ceil_div(module.count, GROUP)
    return Int4(codes, module.need(scale, FLOATS, (groups,), (groups, 1)), GROUP)
