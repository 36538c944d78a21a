"""llama.cpp's importance matrices: for each column of each matrix, the mean square of the inputs that it met.

Files are written in the GGUF form. The older form (.dat) is read too.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench.errors import WorkbenchError
from workbench.models.formats.bad_files import is_gguf
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Floats

_SUMS, _COUNTS = ".in_sum2", ".counts"
_MOST_ENTRIES, _LONGEST_NAME = 65_535, 255


@dataclass
class Squares:
    """One tensor's entry."""

    sums: Floats
    """A row for each of its matrices."""
    counts: Floats
    """How many inputs each matrix met."""

    def means(self) -> Floats:
        """All columns count the same in a matrix that met nothing, such as an expert that was never chosen."""
        counts = self.counts[:, None]
        return np.divide(self.sums, counts, out=np.ones_like(self.sums), where=counts > 0)


def is_imatrix(path: Path) -> bool:
    """Whether it starts as either form does, which no text does."""
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError:
        return False
    if len(start) < 8:
        return False
    entries, name_length = struct.unpack("<ii", start)
    if is_gguf(start):
        return b"\0" in start  # the version follows, and a text may begin with the word
    return 0 < entries <= _MOST_ENTRIES and 0 < name_length <= _LONGEST_NAME


def read_importance(path: Path, tensors: Mapping[str, StoredTensor]) -> dict[str, Floats]:
    """The means for those of a model's tensors that the file covers, with a row for each of their matrices."""
    if not is_imatrix(path):
        raise _not_an_imatrix(path)
    with path.open("rb") as file:
        entries = _read_gguf(path) if is_gguf(file.read(8)) else _read_legacy(path)
    importance = {}
    for name in entries.keys() & tensors.keys():
        entry, shape = entries[name], tensors[name].shape
        if not (np.isfinite(entry.sums).all() and np.isfinite(entry.counts).all() and (entry.sums >= 0).all()):
            raise _damaged(path)
        if len(shape) < 2 or entry.sums.size * shape[-2] != tensors[name].count:
            raise _for_another_model(path)
        importance[name] = entry.means().reshape(-1, shape[-1])
    if not importance:
        raise _for_another_model(path)
    return importance


def write_imatrix(path: Path, entries: Mapping[str, Squares], dataset: str, windows: int, window_tokens: int) -> None:
    import gguf  # running a model does not need it

    writer = gguf.GGUFWriter(path, "")
    writer.kv_data[0].clear()  # it has no architecture
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", [dataset.encode(errors="replace").decode()])
    writer.add_uint32("imatrix.chunk_count", windows)
    writer.add_uint32("imatrix.chunk_size", window_tokens)
    for name, entry in sorted(entries.items()):
        writer.add_tensor(name + _SUMS, entry.sums)
        writer.add_tensor(name + _COUNTS, entry.counts[:, None])
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _read_gguf(path: Path) -> dict[str, Squares]:
    stored, entries = open_gguf(path).tensors, {}
    for name in (name.removesuffix(_SUMS) for name in stored if name.endswith(_SUMS)):
        sums, counts = stored[name + _SUMS], stored.get(name + _COUNTS)
        if not counts or {sums.dtype, counts.dtype} != {"F32"} or not counts.count or sums.count % counts.count:
            raise _damaged(path)
        entries[name] = Squares(sums.flat().reshape(counts.count, sums.count // counts.count), counts.flat())
    if not entries:
        raise _not_an_imatrix(path)
    return entries


def _read_legacy(path: Path) -> dict[str, Squares]:
    """A count of entries; then for each a name, a number of calls, and the means times that number."""
    size, entries = path.stat().st_size, {}
    with path.open("rb") as file:

        def take(length: int) -> bytes:
            if not 0 < length <= size - file.tell():
                raise _damaged(path)
            return file.read(length)

        def number() -> int:
            return int.from_bytes(take(4), "little", signed=True)

        for _ in range(number()):
            name, calls = take(number()).decode(errors="replace"), number()
            sums = np.frombuffer(take(4 * number()), np.float32)
            entries[name] = Squares(sums[None], np.array([max(1, calls)], np.float32))
    return entries


def _not_an_imatrix(path: Path) -> WorkbenchError:
    return WorkbenchError(
        "{name} is not an importance matrix. Calibrate on a text, a file of cases, or a file from llama-imatrix.",
        name=path.name,
    )


def _damaged(path: Path) -> WorkbenchError:
    return WorkbenchError("The importance matrix {name} is damaged or cut short. Make it again.", name=path.name)


def _for_another_model(path: Path) -> WorkbenchError:
    return WorkbenchError(
        "The importance matrix {name} was made for another model. Use this model's own, or calibrate on a text.",
        name=path.name,
    )
