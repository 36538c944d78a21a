"""ggml's own routines for packing rows of values into a block type, and unpacking them. They release the GIL."""

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache

import numpy as np
from numpy.typing import NDArray

from workbench.llama.library import library


class _Traits(ctypes.Structure):
    """The start of `ggml_type_traits`."""

    _fields_ = (
        ("name", c_char_p),
        ("block_values", c_int64),
        ("interleave", c_int64),
        ("block_bytes", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)),
    )


class BlockType:
    def __init__(self, name: str) -> None:
        from gguf import GGMLQuantizationType

        self.number = int(GGMLQuantizationType[name])
        ggml = library().ggml
        self._traits = ctypes.CFUNCTYPE(ctypes.POINTER(_Traits), c_int)(("ggml_get_type_traits", ggml))(self.number)[0]
        signature = ctypes.CFUNCTYPE(c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p)
        self._quantize = signature(("ggml_quantize_chunk", ggml))
        self.values: int = self._traits.block_values
        self.size: int = self._traits.block_bytes

    def pack(self, values: NDArray[np.float32], importance: NDArray[np.float32]) -> NDArray[np.uint8]:
        """A row of bytes for each row of values. `importance` says how much an error costs in each column."""
        values, importance = np.ascontiguousarray(values, np.float32), np.ascontiguousarray(importance, np.float32)
        rows, width = values.shape
        if width % self.values or importance.shape != (width,):
            raise ValueError("rows must be whole blocks, with an importance for each column")
        packed = np.zeros((rows, width // self.values * self.size), np.uint8)
        self._quantize(self.number, values.ctypes.data, packed.ctypes.data, 0, rows, width, importance.ctypes.data)
        return packed

    def unpack(self, packed: NDArray[np.uint8]) -> NDArray[np.float32]:
        packed = np.ascontiguousarray(packed)
        values = np.empty((len(packed), packed.shape[1] // self.size * self.values), np.float32)
        self._traits.to_float(packed.ctypes.data, values.ctypes.data, values.size)
        return values


@cache
def block_type(name: str) -> BlockType:
    """By ggml's name for it, such as "Q4_K"."""
    return BlockType(name)
