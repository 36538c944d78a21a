"""Rows of a GGUF's matrix as floats, whatever type stores them."""

import os
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.models.stored import DTYPES, StoredTensor


class Matrix:
    """It keeps the file open, so it still reads the same model after another has taken its name."""

    def __init__(self, stored: StoredTensor) -> None:
        assert stored.path
        self._stored, self._file = stored, stored.path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._height = stored.count // stored.shape[-1]

    def rows(self, numbers: Sequence[int] | None = None) -> NDArray[np.float32]:
        """By default all. They are read from the file, since mapping it would keep their neighbours in memory too."""
        stored, size = self._stored, self._stored.size // self._height
        numbers = range(self._height) if numbers is None else numbers
        content = b"".join(os.pread(self._file.fileno(), size, stored.offset + number * size) for number in numbers)
        rows = np.frombuffer(content, np.uint8).reshape(len(numbers), size)
        if stored.dtype in DTYPES:
            return rows.view(DTYPES[stored.dtype]).astype(np.float32)
        import gguf  # only a quantized file needs it

        return gguf.quants.dequantize(rows, gguf.GGMLQuantizationType[stored.dtype])
