"""Tensors that are stored as their own values."""

from workbench.models.dtypes import DTYPES
from workbench.models.schemes.packing import floats
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Codes, Decoder, Floats, Tensor

# Integer buffers keep their stored names (i8, u8), so that they are not taken for the int8 variant.
NAMES = {name: name.lower().replace("f8", "fp8") for name in DTYPES} | {
    "F64": "fp64",
    "F32": "fp32",
    "F16": "fp16",
    "F8_E4M3": "fp8",
}


class Plain(Decoder):
    def __init__(self, stored: StoredTensor) -> None:
        self.stored = stored
        self.code_count = 256 if stored.dtype.startswith("F8") else 0

    def values(self, start: int, stop: int, scales: Floats | None) -> Floats:
        return floats(self.stored, start, stop)

    def codes(self, start: int, stop: int) -> Codes:
        return self.stored.raw(start, stop)


def tensor(stored: StoredTensor) -> Tensor:
    decoder = Plain(stored) if stored.intact and stored.dtype in DTYPES else None
    return Tensor(stored.name, NAMES.get(stored.dtype, stored.dtype), stored.shape, stored.count, (stored,), decoder)
