"""MLX: codes packed along each row, with a scale and a bias for each group, or one of its FP4 and FP8 modes."""

import numpy as np

from workbench.models.config import section, text, whole
from workbench.models.schemes.module import FLOATS, Module, UnknownLayout
from workbench.models.schemes.packing import NibbleGroups, floats, unpack
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Codes, Decoder, Floats

_FP4_SCALES = {"mxfp4": "F8_E8M0", "nvfp4": "F8_E4M3"}


class Affine(Decoder):
    """value = code × scale + bias. About half the scales of a healthy file are negative."""

    def __init__(self, packed: StoredTensor, scale: StoredTensor, bias: StoredTensor, bits: int, group: int) -> None:
        self.packed, self.scale, self.bias = packed, scale, bias
        self.bits, self.unit, self.code_count = bits, group, 1 << bits

    def scales(self, start: int, stop: int) -> Floats:
        return floats(self.scale, start, stop)

    def codes(self, start: int, stop: int) -> Codes:
        group_bytes = self.unit * self.bits // 8
        return unpack(self.packed.raw(start * group_bytes, stop * group_bytes), self.bits)

    def values(self, start: int, stop: int, scales: Floats | None) -> Floats:
        assert scales is not None
        codes = self.codes(start, stop).reshape(-1, self.unit).astype(np.float32)
        return codes * scales[:, None] + floats(self.bias, start, stop)[:, None]


def read(module: Module) -> Decoder | None:
    codes, contents = module.codes, module.contents
    if codes.dtype != "U32" or module.suffix != "weight" or len(codes.shape) < 2:
        return None
    overall = section(contents.config, "quantization") or contents.quantization
    own = section(overall, module.prefix)
    # A module with settings of its own is affine unless it says otherwise, whatever the model's mode.
    mode = text(own or overall, "mode") or "affine"
    bits, group = (whole({**overall, **own}, key) for key in ("bits", "group_size"))
    if not bits or not group or bits > 8 or group % 8 or (mode != "affine" and (mode not in _FP4_SCALES or bits != 4)):
        raise UnknownLayout  # shapes give the product of bits and group size, but neither on its own
    module.claim(f"mlx-int{bits}" if mode == "affine" else f"mlx-{mode}", "scales", "biases")
    *outer, words = codes.shape
    module.reshape(*outer, words * 32 // bits)
    if words * 32 % (bits * group):
        raise module.misshapen(codes)
    grid = (*outer, words * 32 // bits // group)
    if mode == "affine":
        return Affine(codes, module.need("scales", FLOATS, grid), module.need("biases", FLOATS, grid), bits, group)
    return NibbleGroups(codes, module.need("scales", ("U8",), grid), group, _FP4_SCALES[mode])
