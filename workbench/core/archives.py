"""Unpacking users' .zip and .tar archives without letting them leave their folder or fill the disk."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from workbench.core.formatting import format_bytes
from workbench.errors import LimitError, WorkbenchError

MAX_MEMBERS = 20_000
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)


def unpack(archive: Path, folder: Path, max_bytes: int) -> list[Path]:
    """Write the archive's regular files under `folder`, leaving out what macOS adds, and list them."""
    try:
        members = _zip_members if zipfile.is_zipfile(archive) else _tar_members
        written = []
        for name, source in members(archive, _Limits(archive.name, max_bytes)):
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            with source, target.open("wb") as output:
                shutil.copyfileobj(source, output, 1 << 20)
            written.append(target)
    except (*_DAMAGE, OSError, RuntimeError, ValueError) as error:
        raise WorkbenchError(
            "Cannot unpack {name}: {reason}. Pack it again, or give the files themselves.",
            name=archive.name,
            reason=_reason(error),
        ) from error
    return written


def _reason(error: Exception) -> str:
    """One line, without the path that an OSError carries, which is the server's."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.splitlines()[0].rstrip(":")


def is_mac_clutter(name: str) -> bool:
    path = PurePosixPath(name)
    return "__MACOSX" in path.parts or path.name == ".DS_Store" or path.name.startswith("._")


class _Limits:
    """Checks each member from its header. Both libraries stop reading a member at its declared size."""

    def __init__(self, archive: str, max_bytes: int) -> None:
        self._archive, self._max_bytes = archive, max_bytes
        self._bytes = self._members = 0

    def admit(self, name: str, size: int) -> PurePosixPath:
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise WorkbenchError(
                "{name} holds a path that leaves its folder ({member}). Pack it again from inside the folder.",
                name=self._archive,
                member=name,
            )
        self._bytes += size
        self._members += 1
        if self._bytes > self._max_bytes:
            raise LimitError(
                "{name} unpacks to more than the limit of {limit}. Give a smaller part of it.",
                name=self._archive,
                limit=format_bytes(self._max_bytes),
            )
        if self._members > MAX_MEMBERS:
            raise LimitError(
                "{name} holds more than the limit of {limit:,} files. Give a smaller part of it.",
                name=self._archive,
                limit=MAX_MEMBERS,
            )
        return path


def _zip_members(archive: Path, limits: _Limits) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with zipfile.ZipFile(archive) as opened:
        members = [(limits.admit(member.filename, member.file_size), member) for member in opened.infolist()]
        for path, member in members:
            if not member.is_dir() and not is_mac_clutter(str(path)):
                yield path, opened.open(member)


def _tar_members(archive: Path, limits: _Limits) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with tarfile.open(archive) as opened:
        for member in opened:
            path = limits.admit(member.name, member.size)
            if member.isfile() and not is_mac_clutter(str(path)) and (source := opened.extractfile(member)):
                yield path, source
