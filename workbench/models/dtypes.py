"""The types that store one value at a time, by their safetensors names, which GGUF's plain types share."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_NAMES_AND_BYTES = {
    "F64": ("float64", 8),
    "F32": ("float32", 4),
    "F16": ("float16", 2),
    "BF16": ("bfloat16", 2),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 1),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 1),
    "F8_E8M0": ("float8_e8m0fnu", 1),
    "I64": ("int64", 8),
    "I32": ("int32", 4),
    "I16": ("int16", 2),
    "I8": ("int8", 1),
    "U64": ("uint64", 8),
    "U32": ("uint32", 4),
    "U16": ("uint16", 2),
    "U8": ("uint8", 1),
    "BOOL": ("bool", 1),
}
VALUE_BYTES = {name: size for name, (_, size) in _NAMES_AND_BYTES.items()}


class _NumpyTypes(Mapping[str, np.dtype[Any]]):
    """Importing ml_dtypes takes a second, which every process that only reads a header or a GGUF is spared."""

    def __getitem__(self, name: str) -> np.dtype[Any]:
        if name.startswith(("BF16", "F8")):
            import ml_dtypes  # noqa: F401 - it teaches numpy the names of these types
        return np.dtype(_NAMES_AND_BYTES[name][0])

    def __contains__(self, name: object) -> bool:
        return name in _NAMES_AND_BYTES

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES_AND_BYTES)

    def __len__(self) -> int:
        return len(_NAMES_AND_BYTES)


DTYPES = _NumpyTypes()
