"""An index of documents as a model: one SQLite file, whose header names the other models that it needs.

`documents/store.py` reads and writes its passages.
"""

import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from os.path import relpath
from pathlib import Path
from typing import Literal

import msgspec

from workbench.errors import WorkbenchError
from workbench.models.files import LocalFile

VERSION = 1
SUFFIX = ".index"
_HEAD_BYTES = 100
_SQLITE = b"SQLite format 3\0"
_APPLICATION = b"EWdx"  # SQLite keeps these four bytes at offset 68, for a program to mark its own files

Role = Literal["embedder", "reranker", "writer"]


class IndexHeader(msgspec.Struct, frozen=True, kw_only=True):
    models: dict[Role, str]
    """A hub id, a server's address or a path. A path that starts with "./" is from the index's own folder."""
    remote_models: dict[Role, str] = {}
    """For a server, which of its models."""
    dimensions: int
    probe: bytes
    """The vector of a fixed text. Another embedder gives another, whatever it is called."""
    documents: int
    passages: int
    threshold: float
    """It declines below this confidence."""
    decline: str
    """What it then says."""
    headings: tuple[str, ...] = ()
    """The main topics, to offer to somebody who has asked nothing yet."""
    names: tuple[str, ...] = ()
    """For a speech model to listen for."""


def is_index(head: bytes) -> bool:
    return head.startswith(_SQLITE) and head[68:72] == _APPLICATION


def is_index_file(path: Path) -> bool:
    return path.is_file() and is_index(LocalFile(path).read(0, _HEAD_BYTES)[0])


def needed_models(path: Path) -> dict[Role, str]:
    """A reference to each model that the index needs in order to answer."""
    return {
        role: str(path.resolve().parent / ref) if ref.startswith("./") else ref
        for role, ref in read_header(path).models.items()
    }


def copy_with_models(source: Path, target: Path, models: Mapping[Role, Path]) -> None:
    """Copy an index, so that it finds these copies of its models wherever their common folder is moved."""

    header = read_header(source)
    moved = {role: f"./{relpath(path, target.parent)}" for role, path in models.items()}
    shutil.copyfile(source, target)
    with closing(sqlite3.connect(target)) as database:
        write_header(database, msgspec.structs.replace(header, models=header.models | moved))


def read_header(path: Path) -> IndexHeader:
    with naming_damage(path), closing(connect(path)) as database:
        return header_in(database)


def header_in(database: sqlite3.Connection) -> IndexHeader:
    (stored,) = database.execute("SELECT max(json) FROM header").fetchone()
    header = msgspec.json.decode(stored or "", type=IndexHeader)
    if not {"embedder", "reranker"} <= header.models.keys():
        raise msgspec.ValidationError("it names no models")
    return header


def write_header(database: sqlite3.Connection, header: IndexHeader) -> None:
    database.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION)}")
    database.execute(f"PRAGMA user_version = {VERSION}")
    database.execute("CREATE TABLE IF NOT EXISTS header (json TEXT NOT NULL)")
    database.execute("DELETE FROM header")
    database.execute("INSERT INTO header VALUES (?)", [msgspec.json.encode(header).decode()])
    database.commit()


def connect(path: Path) -> sqlite3.Connection:
    """For reading. An index is replaced and never changed in place, so it needs no locks, and no writable folder."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not is_index(head):
        raise WorkbenchError("{name} is not an index of documents. Name a file that indexing wrote.", name=path.name)
    if int.from_bytes(head[60:64]) > VERSION:
        raise WorkbenchError(
            "{name} was written by a later release. Update the workbench, or index the documents again.", name=path.name
        )
    database = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)
    database.execute("PRAGMA trusted_schema = OFF")
    return database


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkbenchError(
            "The index {name} cannot be opened: {reason}.", name=path.name, reason=error.strerror
        ) from error
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise WorkbenchError(
            "The index {name} is damaged ({reason}). Copy it again, or index the documents again.",
            name=path.name,
            reason=str(error),
        ) from error
