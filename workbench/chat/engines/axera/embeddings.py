"""The embedding table, mapped from its file so that it costs no private memory."""

from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from workbench.chat.engines.axera.runtime import Array
from workbench.errors import WorkbenchError
from workbench.models.formats.axera_folder import embedding_mismatch, embedding_value_bytes


def map_embeddings(path: Path, vocabulary_size: int, hidden_size: int) -> Array:
    shape = (vocabulary_size, hidden_size)
    if problem := embedding_mismatch(path.name, path.stat().st_size, *shape):
        raise WorkbenchError.of(problem)
    if path.suffix != ".npy":
        dtype = bfloat16 if embedding_value_bytes(path.name) == 2 else np.float32
        return np.asarray(np.memmap(path, np.uint8, "r")).view(dtype).reshape(shape)
    try:
        table = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except ValueError:
        table = None
    if table is None or (table.shape, table.dtype) != (shape, np.float32):
        raise WorkbenchError(
            "{name} is not a float32 table of embeddings of the shape {shape}. Download it again.",
            name=path.name,
            shape=list(shape),
        )
    return table
