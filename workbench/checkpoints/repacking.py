"""The weights that llama.cpp copies at load, into an order that this CPU multiplies faster.

The mapped file stays resident beside the copies, so a Q4_0 model can take more memory than its Q8_0.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from workbench.models.stored import StoredTensor

# For each CPU feature, the types that it repacks and how many rows go together (ggml-cpu/repack.cpp).
_REPACKED = {
    "avx2": {"Q4_0": 8, "Q4_K": 8, "IQ4_NL": 8, "MXFP4": 8},
    "avx512f": {"Q2_K": 8},
    "asimddp": {"Q4_0": 4, "Q8_0": 4, "Q1_0": 4, "IQ4_NL": 4, "MXFP4": 4, "Q4_K": 8, "Q5_K": 8, "Q6_K": 8},
}


@cache
def cpu_features() -> frozenset[str]:
    """As Linux names them. On a Mac there are none, and its GPU reads the weights from the file."""
    with suppress(OSError):
        return frozenset(Path("/proc/cpuinfo").read_text().split()).intersection(_REPACKED)
    return frozenset()


def repacked_bytes(tensors: Iterable[StoredTensor]) -> int:
    rows_together = {kind: rows for feature in cpu_features() for kind, rows in _REPACKED[feature].items()}
    matrices = {tensor.name: tensor for tensor in tensors if len(tensor.shape) in (2, 3)}
    # A table that is only looked up is not repacked. With no output matrix, the token table is multiplied too.
    multiplied = [tensor for name, tensor in matrices.items() if "embd" not in name]
    if "output.weight" not in matrices and "token_embd.weight" in matrices:
        multiplied.append(matrices["token_embd.weight"])
    repackable = (tensor for tensor in multiplied if tensor.dtype in rows_together)
    return sum(tensor.size for tensor in repackable if tensor.shape[-2] % rows_together[tensor.dtype] == 0)
