"""compressed-tensors: packed integers, scaled FP8 and int8, NVFP4 and MXFP4. NVIDIA's ModelOpt shares most of it."""

import math
from dataclasses import replace

import numpy as np

from workbench.models.config import Config, items, section, whole
from workbench.models.schemes.gptq import column_groups
from workbench.models.schemes.module import FLOATS, Module, UnknownLayout
from workbench.models.schemes.packing import NibbleGroups, ScaledBytes, ceil_div, floats, unpack
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Codes, Decoder, Floats

_COMPANIONS = (
    *(f"weight_{name}" for name in ("scale", "zero_point", "shape", "g_idx", "global_scale", "scale_2")),
    *(f"input_{name}" for name in ("scale", "zero_point", "global_scale")),
)
_SCALE = "weight_scale"
_SCALED_METHODS = ("compressed-tensors", "fbgemm_fp8", "modelopt")
_ONE_VALUE = ((1,), (), (1, 1))


class Bytes(ScaledBytes):
    zero: StoredTensor | None = None

    def levels(self, start: int, stop: int) -> Floats:
        levels = super().levels(start, stop)
        if self.zero is None:
            return levels
        zeros = ScaledBytes(self.weight, self.zero, self.unit, self.block).scales(start, stop)
        return levels - self.spread(start, stop, zeros)


class Packed(Decoder):
    """Codes and zero points are both stored plus half the range."""

    def __init__(self, module: Module, bits: int, rows: int, width: int) -> None:
        stack = module.codes.shape[:-2]
        self.packed, self.bits, self.unit = _as_matrix(module.codes), bits, width
        self.code_count, self.first_code = 1 << bits, -(1 << (bits - 1))
        self.scale, self.block = _scale_grid(module, rows, width)
        self.grid = ScaledBytes(self.packed, self.scale, width, self.block)
        across = ceil_div(width, self.block[1])
        self.zero = module.peek("weight_zero_point")
        packed = self.zero is not None and self.zero.dtype == "I32"
        if stack and (module.peek("weight_g_idx") or (packed and rows * bits % 32)):
            raise UnknownLayout  # then the experts cannot be read as one tall matrix
        if self.zero:
            shape = (*stack, ceil_div(rows * bits, 32), across) if packed else self.scale.shape
            self.zero = _as_matrix(module.need("weight_zero_point", ("I32", "I8"), shape))
        self.order = module.peek("weight_g_idx") and module.need("weight_g_idx", ("I32", "I64"), (width,))

    def scales(self, start: int, stop: int) -> Floats:
        return self._by_row(self.grid, start, stop)

    def codes(self, start: int, stop: int) -> Codes:
        return unpack(self.packed.rows(start, stop), self.bits)[:, : self.unit]

    def values(self, start: int, stop: int, scales: Floats | None) -> Floats:
        assert scales is not None
        groups = column_groups(self.order, self.unit, self.block[1])
        levels = self.codes(start, stop).astype(np.float32) + np.float32(self.first_code)
        if self.zero:
            levels -= self._zeros(self.zero, start, stop).take(groups, axis=1)
        return levels * scales.take(groups, axis=1)

    def _zeros(self, zero: StoredTensor, start: int, stop: int) -> Floats:
        if zero.dtype == "I8":
            return self._by_row(ScaledBytes(self.packed, zero, self.unit, self.block), start, stop)
        first = start // 32  # 32 codes fill whole words at any width
        codes = unpack(zero.rows(first * self.bits, ceil_div(stop, 32) * self.bits).T, self.bits).T
        return codes[start - 32 * first : stop - 32 * first].astype(np.float32) + np.float32(self.first_code)

    def _by_row(self, grid: ScaledBytes, start: int, stop: int) -> Floats:
        return grid.scales(start, stop)[np.arange(start, stop) // self.block[0] - start // self.block[0]]


class Nvfp4(NibbleGroups):
    overall: StoredTensor
    divides: bool

    def scales(self, start: int, stop: int) -> Floats:
        scales, overall = super().scales(start, stop), floats(self.overall)
        if overall.size > 1:  # one for each expert
            overall = overall[np.arange(start, stop) // (self.scale.count // overall.size)]
        return scales / overall if self.divides else scales * overall


def read(module: Module) -> Decoder | None:
    codes, contents = module.codes, module.contents
    if module.suffix not in ("weight", "weight_packed") or len(codes.shape) < 2:
        return None
    rows, stored_width = codes.shape[-2:]
    is_modelopt = "weight_scale_2" in contents.suffixes or contents.method == "modelopt"
    if module.suffix == "weight_packed" or (codes.dtype == "U8" and is_modelopt):
        if codes.dtype not in ("I32", "U8") or "marlin" in contents.layout or not codes.count:
            raise UnknownLayout
        module.name = module.sibling("weight")
        return _read_fp4(module) if codes.dtype == "U8" else _read_packed(module)
    expected = _SCALE in contents.suffixes or contents.method in _SCALED_METHODS
    if not (codes.dtype.startswith(("F8", "I8")) and expected) and not (codes.dtype in FLOATS and module.peek(_SCALE)):
        return None
    if codes.dtype in FLOATS:  # calibrated and not compressed: the weight holds its own values
        raise UnknownLayout
    module.claim("ct-int8" if codes.dtype == "I8" else "ct-fp8", *_COMPANIONS)
    module.reshape(*codes.shape)
    scale, block = _scale_grid(module, rows, stored_width)
    decoder = Bytes(codes, scale, stored_width, block)
    decoder.zero = module.peek("weight_zero_point") and module.need("weight_zero_point", (codes.dtype,), scale.shape)
    return decoder


def _read_packed(module: Module) -> Decoder:
    *stack, rows, words = module.codes.shape
    declared = [bits for group in _groups(module) if (bits := whole(group, "num_bits")) and bits <= 8]
    bits = declared[0] if declared else 4
    module.claim(f"ct-int{bits}", *_COMPANIONS)
    module.reshape(*stack, rows, words * 32 // bits)
    record = module.need("weight_shape", ("I32", "I64"), (len(stack) + 2,), (2,), (*stack, 2))
    # Stacked experts record their whole shape, one expert's, or each expert's.
    recorded_rows, width = map(int, module.record(record)[-2:])
    fitting = [bits for bits in (*declared, 4, 8, 2, 3, 5, 6, 7, 1) if ceil_div(width * bits, 32) == words]
    if recorded_rows != rows or not fitting:
        raise module.misshapen(record)
    module.type = f"ct-int{fitting[0]}"
    module.reshape(*stack, rows, width)
    if fitting[0] not in declared:
        module.check_label("num_bits", declared[0] if declared else None, fitting[0])
    return Packed(module, fitting[0], rows, width)


def _read_fp4(module: Module) -> Decoder:
    *stack, rows, pairs = module.codes.shape
    width = 2 * pairs
    scale = module.peek(_SCALE)
    is_mx = scale is not None and scale.dtype in ("U8", "F8_E8M0")
    group = 32 if is_mx else 16
    module.claim("mxfp4" if is_mx else "nvfp4", *_COMPANIONS)
    module.reshape(*stack, rows, width)
    if width % group:
        raise module.misshapen(module.codes)
    scale = module.need(_SCALE, ("U8", "F8_E8M0", "F8_E4M3"), (*stack, rows, width // group))
    if is_mx:
        return NibbleGroups(module.codes, scale, group, "F8_E8M0")
    decoder = Nvfp4(module.codes, scale, group)
    decoder.divides = module.suffix == "weight_packed"  # ModelOpt stores the reciprocal
    shapes = (*_ONE_VALUE, *((*stack, *one) for one in _ONE_VALUE))
    decoder.overall = module.need("weight_global_scale" if decoder.divides else "weight_scale_2", FLOATS, *shapes)
    return decoder


def _as_matrix(part: StoredTensor) -> StoredTensor:
    """Stacked experts, one under the other."""
    return replace(part, shape=(math.prod(part.shape[:-1]), *part.shape[-1:]))


def _groups(module: Module) -> list[Config]:
    """The weight settings of each of the config's groups."""
    groups = section(module.contents.quantization, "config_groups")
    return [section(section(groups, name), "weights") for name in groups]


def _scale_grid(module: Module, rows: int, width: int) -> tuple[StoredTensor, tuple[int, int]]:
    """The scale, and the rows and columns that each of its entries covers."""
    scale = module.need(_SCALE, (*FLOATS, "U8", "F8_E8M0"))
    blocks = []
    for group in _groups(module):
        structure = items(group, "block_structure")
        if len(structure) == 2 and all(type(size) is int and size > 0 for size in structure):
            blocks.append((min(structure[0], rows), min(structure[1], width)))
        elif size := whole(group, "group_size"):
            blocks.append((1, min(size, width)))
    stack = module.codes.shape[:-2]
    if stack and scale.count == 1:
        return scale, (math.prod(stack) * rows, width)
    if scale.shape[: len(stack)] != stack:
        raise module.misshapen(scale)
    grid = (*scale.shape[len(stack) :], 1, 1)[:2]
    if not blocks and scale.count and rows % grid[0] == width % grid[1] == 0 and not _groups(module):
        blocks.append((rows // grid[0], width // grid[1]))
    for tall, wide in (*blocks, (1, width), (rows, width)):
        if grid == (ceil_div(rows, tall), ceil_div(width, wide)) and len(scale.shape) <= len(stack) + 2:
            if stack and rows % tall:
                raise UnknownLayout  # a block would straddle two experts
            return scale, (tall, wide)
    raise module.misshapen(scale)
