"""The weights that llama.cpp copies at load, into an order that this CPU multiplies faster.

The engine lets go of each original once it is copied, but for a token table, which is still looked up in the file.
"""

from collections.abc import Collection, Iterable
from functools import cache

from workbench.core.machine import cpu_flags
from workbench.models.stored import StoredTensor

# For each CPU feature, the types that it repacks and how many rows go together (ggml-cpu/repack.cpp).
_REPACKED = {
    "avx2": {"Q4_0": 8, "Q4_K": 8, "IQ4_NL": 8, "MXFP4": 8},
    "avx512f": {"Q2_K": 8},
    "asimddp": {"Q4_0": 4, "Q8_0": 4, "Q1_0": 4, "IQ4_NL": 4, "MXFP4": 4, "Q4_K": 8, "Q5_K": 8, "Q6_K": 8},
}
# The types that AMX copies, and how much larger than the original each copy is (ggml-cpu/amx/mmq.cpp).
_AMX_GROWTH = {
    "F16": 1,
    "Q4_0": 1,
    "Q4_1": 1,
    "Q6_K": 1,
    "Q8_0": 38 / 34,
    "Q4_K": 148 / 144,
    "Q5_K": 180 / 176,
    "IQ4_XS": 138 / 136,
}
_AMX_ROWS = 32

# Read once, since a mix asks about every tensor. A Mac gives none, and its GPU reads the weights from the file.
_cpu_flags = cache(cpu_flags)


def added_by_repacking(tensors: Iterable[StoredTensor], *, amx: bool = False) -> int:
    """The bytes that the copies take beyond the originals that they replace."""
    return sum(
        size if "embd" in tensor.name else size - tensor.size for tensor, size in repacked_copies(tensors, amx=amx)
    )


def is_better_mapped(tensors: Collection[StoredTensor], *, amx: bool) -> bool:
    """Whether mapping the file takes less memory than reading it.

    Mapped, a table that is only looked up stays on disk. But Linux maps a file in pieces of up to 2 MB, so each small
    tensor that is used there brings back the originals around it.
    """
    has_output = any(tensor.name == "output.weight" for tensor in tensors)
    tables = [
        tensor for tensor in tensors if "embd" in tensor.name and (has_output or tensor.name != "token_embd.weight")
    ]
    return sum(tensor.size for tensor in tables) >= sum(size for _, size in repacked_copies(tensors, amx=amx))


def repacked_copies(tensors: Iterable[StoredTensor], *, amx: bool = False) -> list[tuple[StoredTensor, int]]:
    """Each tensor that is copied, and the copy's size."""
    rows_together = {kind: rows for flag in _REPACKED.keys() & _cpu_flags() for kind, rows in _REPACKED[flag].items()}
    matrices = {tensor.name: tensor for tensor in tensors if len(tensor.shape) in (2, 3)}
    # A table that is only looked up is not repacked. With no output matrix, the token table is multiplied too.
    multiplied = [tensor for name, tensor in matrices.items() if "embd" not in name]
    if "output.weight" not in matrices and "token_embd.weight" in matrices:
        multiplied.append(matrices["token_embd.weight"])
    growth = _AMX_GROWTH if amx and "amx_int8" in _cpu_flags() else {}

    def copy_bytes(tensor: StoredTensor) -> int:
        rows = tensor.shape[-2]
        if tensor.dtype in growth and len(tensor.shape) == 2 and rows % _AMX_ROWS == 0:
            return round(tensor.size * growth[tensor.dtype])
        return tensor.size if tensor.dtype in rows_together and rows % rows_together[tensor.dtype] == 0 else 0

    return [(tensor, size) for tensor in multiplied if (size := copy_bytes(tensor))]
