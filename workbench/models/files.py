"""The files of a checkpoint, on disk or on the hub, behind one way of reading a range of bytes."""

import json
import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from workbench.core.formatting import format_bytes
from workbench.core.nesting import check_nesting
from workbench.errors import LimitError, WorkbenchError
from workbench.models.hub import Hub
from workbench.models.refs import HubRef

SIDE_FILE_BYTES = 64_000_000
# Enough for any model's folder, while a mistyped "/" is not walked to its end.
_MOST_FILES = 5000


class File(Protocol):
    @property
    def name(self) -> str:
        """What messages call the file: never a path of this machine."""

    @property
    def path(self) -> Path | None:
        """Where the whole file is, if it is on this machine."""

    def read(self, start: int, length: int) -> tuple[bytes, int]:
        """Up to `length` bytes from `start`, and the size of the whole file."""


Listing = Mapping[str, File]
"""Files by their path inside a folder or repository, with forward slashes."""


@dataclass(frozen=True)
class LocalFile:
    path: Path
    label: str = ""

    @property
    def name(self) -> str:
        return self.label or self.path.name

    def read(self, start: int, length: int) -> tuple[bytes, int]:
        if not os.path.isfile(self.path):  # noqa: PTH113 - never raises; opening a pipe would hang
            raise WorkbenchError("There is no file called {name}. Check the path.", name=self.name)
        try:
            with self.path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                file.seek(min(start, size))
                return file.read(min(length, size)), size
        except OSError as cause:
            raise WorkbenchError("Cannot read {name}: {reason}.", name=self.name, reason=cause.strerror) from cause


@dataclass(frozen=True)
class HubFile:
    hub: Hub
    ref: HubRef
    name: str

    @property
    def path(self) -> Path | None:
        return self.hub.cached(self.ref, self.name)

    def read(self, start: int, length: int) -> tuple[bytes, int]:
        return self.hub.read_range(self.ref, self.name, start, length)


def list_folder(folder: Path, depth: int = 0) -> dict[str, File]:
    """The files in a folder and `depth` levels below it, hidden ones left out."""
    found: dict[str, File] = {}
    try:
        entries = sorted(folder.iterdir())
    except OSError:
        return found
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if os.path.isfile(entry):  # noqa: PTH113 - never raises
            found[entry.name] = LocalFile(entry)
        elif depth and len(found) < _MOST_FILES and os.path.isdir(entry):  # noqa: PTH112
            found |= {f"{entry.name}/{name}": file for name, file in list_folder(entry, depth - 1).items()}
    return found


def files_in(listing: Listing, folder: str) -> dict[str, File]:
    """One folder of a listing, by the files' own names."""
    return {posixpath.basename(name): file for name, file in listing.items() if posixpath.dirname(name) == folder}


def read_side_file(file: File) -> bytes:
    content, size = file.read(0, 1 << 16)
    if size > SIDE_FILE_BYTES:
        raise LimitError(
            "{name} is over the limit of {limit} for a file of settings. Check that it is the right file.",
            name=file.name,
            limit=format_bytes(SIDE_FILE_BYTES),
        )
    return content if size <= len(content) else content + file.read(len(content), size - len(content))[0]


def read_json(file: File) -> dict[str, Any]:
    """An empty file counts as an empty object: repositories publish one to have their downloads counted."""
    content = read_side_file(file)
    try:
        document = json.loads(content) if content.strip() else {}
    except json.JSONDecodeError as error:
        raise WorkbenchError(
            "{name} does not hold a JSON object: see line {line}, column {column}. Repair it or download it again.",
            name=file.name,
            line=error.lineno,
            column=error.colno,
        ) from error
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise WorkbenchError("{name} does not hold a JSON object. Repair it or download it again.", name=file.name)
    try:
        check_nesting(document)
    except WorkbenchError as error:
        raise WorkbenchError("{file}: {reason}", file=file.name, reason=error.message) from error
    return document
