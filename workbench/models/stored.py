"""A tensor as a file stores it, and reading any part of it without holding the rest in memory."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.core.formatting import format_bytes
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.models.dtypes import DTYPES
from workbench.models.findings import Finding, error

# No real tensor comes near this many elements or bytes; it keeps hostile headers inside 64-bit arithmetic.
ABSURD = 1 << 44


@dataclass(slots=True)
class StoredTensor:
    name: str
    dtype: str
    """A key of `DTYPES`, a GGUF block type such as "Q4_K", or the name of a type that nothing here decodes."""
    shape: tuple[int, ...]
    """Outermost dimension first, as numpy has it, for GGUF too."""
    file: str
    path: Path | None
    """None while the file is only on the hub."""
    offset: int
    """From the start of the file."""
    size: int
    """In bytes."""
    intact: bool = True
    """Whether the bytes lie inside the file and are as many as the shape needs."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def raw(self, start: int = 0, stop: int | None = None) -> NDArray[np.uint8]:
        """A range of the tensor's bytes."""
        length = max(0, (self.size if stop is None else min(stop, self.size)) - start)
        content = np.empty(length if self.intact else 0, np.uint8)
        try:
            if self.path and self.intact:
                with self.path.open("rb") as file:
                    file.seek(self.offset + start)
                    if file.readinto(content.data) == length:
                        return content
        except OSError:
            pass
        raise self._unreadable()

    def flat(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """A range of elements in row-major order, in the stored type. Not for GGUF's block types."""
        if self.dtype not in DTYPES:
            raise WorkbenchError(
                "{tensor} has the type {type}, which cannot be read.", tensor=self.name, type=self.dtype
            )
        dtype = DTYPES[self.dtype]
        return self.raw(start * dtype.itemsize, None if stop is None else stop * dtype.itemsize).view(dtype)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        """`array()[start:stop]`, reading only that."""
        stop, width = min(stop, self.shape[0]), math.prod(self.shape[1:])
        return self.flat(start * width, stop * width).reshape(max(0, stop - start), *self.shape[1:])

    def array(self) -> NDArray[Any]:
        return self.flat().reshape(self.shape)

    def columns(self, start: int, stop: int) -> NDArray[Any]:
        """`array()[:, start:stop]` of a matrix. The file is mapped only while they are copied out."""
        try:
            if self.path and self.intact:
                return np.array(np.memmap(self.path, DTYPES[self.dtype], "r", self.offset, self.shape)[:, start:stop])
        except (OSError, ValueError):
            pass
        raise self._unreadable()

    def _unreadable(self) -> WorkbenchError:
        if self.path is None:
            return WorkbenchError("Only the headers are here so far. Scan the model to download its weights.")
        return WorkbenchError(
            "Cannot read {tensor}: {name} is damaged, has changed or is gone. Open it again.",
            tensor=self.name,
            name=self.file,
        )


@dataclass
class Container:
    """The headers of one file, or of all the shards of one checkpoint."""

    tensors: dict[str, StoredTensor] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    file_sizes: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def add(self, tensor: StoredTensor) -> None:
        first = self.tensors.setdefault(tensor.name, tensor)
        if first is not tensor:
            message = Message(
                "Duplicate name: it is stored in {first} and again in {second}. Export the model again.",
                first=first.file,
                second=tensor.file,
            )
            self.findings.append(error(message, tensor.name))

    def merge(self, other: "Container") -> None:
        self.metadata = other.metadata | self.metadata
        self.file_sizes |= other.file_sizes
        self.findings += other.findings
        for tensor in other.tensors.values():
            self.add(tensor)


def check_truncation(tensors: Iterable[StoredTensor], file_size: int) -> Iterator[Finding]:
    """Marks the tensors that end past their file, and reports the first of them."""
    cut = sorted((tensor for tensor in tensors if tensor.offset + tensor.size > file_size), key=lambda t: t.offset)
    for tensor in cut:
        tensor.intact = False
    if cut:
        message = Message(
            "{name} is cut short (truncated): it has {size:,} of {needed:,} bytes. "
            "Tensors incomplete from this one on: {count:,}. Download it again.",
            name=cut[0].file,
            size=file_size,
            needed=max(tensor.offset + tensor.size for tensor in cut),
            count=len(cut),
        )
        yield error(message, cut[0].name)


def header_over_limit(name: str, length: int, file_size: int, limit: int) -> LimitError:
    """Only a header that claims more than its whole file is known to be damaged."""
    sizes = {"name": name, "size": format_bytes(length), "limit": format_bytes(limit)}
    if length > file_size:
        return LimitError(
            "The header of {name} claims {size}, over the limit of {limit}. The file is damaged; download it again.",
            **sizes,
        )
    return LimitError(
        "The header of {name} takes at least {size}, over the limit of {limit}. The file may be sound: "
        "raise the max_header_bytes setting to open it.",
        **sizes,
    )


def absurd_header(name: str) -> WorkbenchError:
    return WorkbenchError(
        "The header of {name} claims an impossible count or length, so the file is damaged. Download it again.",
        name=name,
    )
