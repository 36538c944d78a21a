"""The tables that tokens are looked up in, mapped from their files so that they cost no private memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from workbench.engines.axera.runtime import Array
from workbench.errors import WorkbenchError
from workbench.models.formats.axera_folder import embedding_mismatch, embedding_value_bytes


@dataclass(frozen=True)
class PerLayerInputs:
    """Gemma 4 gives each layer an input of its own, mixed from a second table and the token's embedding."""

    table: Array
    projection: Array
    norm: Array
    epsilon: float

    def of(self, tokens: Array, embedded: Array) -> tuple[Array, Array]:
        """The scaled embeddings, and the inputs as (layers, tokens, width)."""
        hidden_size, width = embedded.shape[1], len(self.norm)
        embedded, shape = embedded.astype(np.float32), (len(tokens), -1, width)
        # The scale by the root of the hidden size, and the projection's division by it, cancel.
        projected = (embedded @ self.projection.T).reshape(shape)
        projected *= self.norm / np.sqrt(np.mean(projected * projected, -1, keepdims=True) + self.epsilon)
        looked_up = self.table[tokens].astype(np.float32).reshape(shape) * math.sqrt(width)
        return embedded * math.sqrt(hidden_size), ((looked_up + projected) / math.sqrt(2)).swapaxes(0, 1)


def map_embeddings(path: Path, vocabulary_size: int, hidden_size: int) -> Array:
    shape = (vocabulary_size, hidden_size)
    if problem := embedding_mismatch(path.name, path.stat().st_size, *shape):
        raise WorkbenchError.of(problem)
    if path.suffix == ".npy":
        return _map_npy(path, shape, "float32")
    dtype = bfloat16 if embedding_value_bytes(path.name) == 2 else np.float32
    return np.asarray(np.memmap(path, np.uint8, "r")).view(dtype).reshape(shape)


def map_per_layer(
    paths: Sequence[Path], embeddings: Array, *, layers: int, width: int, epsilon: float
) -> PerLayerInputs:
    """`paths` are the table, the projection and the norm."""
    (vocabulary_size, hidden_size), (table_path, projection, norm) = embeddings.shape, paths
    if table_path.suffix == ".npy":
        table = _map_npy(table_path, (vocabulary_size, layers * width), "float16", "uint16")
    else:
        table = map_embeddings(table_path, vocabulary_size, layers * width)
    return PerLayerInputs(
        table.view(bfloat16) if table.dtype == np.uint16 else table,  # .npy has no name for bfloat16
        _map_npy(projection, (layers * width, hidden_size), "float32"),
        _map_npy(norm, (width,), "float32"),
        epsilon,
    )


def _map_npy(path: Path, shape: tuple[int, ...], *dtypes: str) -> Array:
    """The rows may be grouped in the file, as a projection's are by layer."""
    try:
        table = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (ValueError, EOFError):
        table = np.empty(0)
    if table.shape[-1:] != shape[-1:] or table.size != math.prod(shape) or table.dtype.name not in dtypes:
        raise WorkbenchError(
            "{name} is not a {dtype} table of the shape {shape}. Download it again.",
            name=path.name,
            dtype=dtypes[0],
            shape=list(shape),
        )
    return table.reshape(shape)
