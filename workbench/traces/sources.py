"""From the paths a user gives to plain streams: folders are walked, archives unpacked and gzip undone."""

import gzip
import io
import tempfile
import time
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.core.archives import MAX_MEMBERS, is_mac_clutter, unpack
from workbench.core.formatting import format_bytes
from workbench.core.progress import OnProgress, Progress
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message

HEAD_BYTES = 1 << 16
CHUNK_BYTES = 1 << 20
_DEEPEST_ARCHIVE = 3
_BEST_GZIP_RATIO = 1032
# Parsing that has gone on this long, and this many times longer than its unpacking, can afford to unpack twice.
_SLOW_SECONDS, _SLOW_FACTOR = 1.0, 5


class Allowance:
    """What is left of the limit on a trace's size after decompression."""

    def __init__(self, limit: int) -> None:
        self.limit = self.left = limit
        self.unmeasured: list[Source] = []
        """Gzipped files, whose unpacked size only unpacking tells."""

    def measure(self) -> None:
        """Unpack the gzipped files and only count: parsing them up to the limit could take an hour."""
        sources, self.unmeasured = self.unmeasured, []
        if sum(source.size for source in sources) * _BEST_GZIP_RATIO > self.left:
            for source in sources:
                for _ in source.chunks():
                    pass

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise LimitError(
                "The trace is larger than the limit of {limit} once unpacked. Give a smaller part of it.",
                limit=format_bytes(self.limit),
            )


class Source:
    """One file, which reads the same whether or not it is gzipped."""

    def __init__(self, path: Path, allowance: Allowance, progress: OnProgress) -> None:
        self.path, self.name, self.size = path, path.name, path.stat().st_size
        self.cut_off = False
        self._allowance, self._progress = allowance, progress
        self._counted = self.size
        with path.open("rb") as file:
            self.gzipped = file.read(2) == b"\x1f\x8b"
        if self.gzipped:
            allowance.unmeasured.append(self)

    @cached_property
    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_Stream(self), HEAD_BYTES)

    def open_text(self, newline: str | None = None) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open(), encoding="utf-8-sig", errors="replace", newline=newline)

    def chunks(self) -> Iterator[bytes]:
        with self.open() as stream:
            yield from iter(lambda: stream.read(CHUNK_BYTES), b"")

    def report(self, done: float, total: float) -> None:
        self._progress(Progress(Message("Reading {name}", name=self.name), done, total))

    def count_unpacked(self, position: int) -> None:
        """Count the bytes that decompression added against the limit, once however often the file is read."""
        if position > self._counted:
            self._allowance.spend(position - self._counted)
            self._counted = position

    def refuse_early_if_too_large(self, position: int, packed_position: int, slow: bool) -> None:
        """Check the limit if the file is on course to pass it. That course is only an estimate, so also if `slow`."""
        expected = position * self.size / packed_position
        if slow or expected - self._counted > self._allowance.left:
            self._allowance.measure()


class _Stream(io.RawIOBase):
    """Ends where a gzip stream breaks off, and notes on the source that it did."""

    def __init__(self, source: Source) -> None:
        self._source, self._position, self._broken = source, 0, False
        self._opened, self._seconds_reading = time.monotonic(), 0.0
        self._file = source.path.open("rb")
        self._content = gzip.GzipFile(fileobj=self._file) if source.gzipped else self._file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        began = time.monotonic()
        try:
            count = 0 if self._broken else self._content.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self._source.cut_off = self._broken = True
            return 0
        self._seconds_reading += time.monotonic() - began
        if (self._position + count) // CHUNK_BYTES > self._position // CHUNK_BYTES:
            self._source.report(self._file.tell(), self._source.size)
            slow = began - self._opened > max(_SLOW_SECONDS, _SLOW_FACTOR * self._seconds_reading)
            self._source.refuse_early_if_too_large(self._position + count, self._file.tell(), slow)
        self._position += count
        self._source.count_unpacked(self._position)
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


def gather(paths: list[Path], scratch: Path, max_bytes: int, progress: OnProgress) -> list[Source]:
    """Every file in or under `paths`, once. Archives are unpacked into `scratch`."""
    allowance = Allowance(max_bytes)
    waiting = [(file, 0) for file in {file.resolve(): file for path in paths for file in _files(path)}.values()]
    sources = []
    for count, (file, depth) in enumerate(waiting):  # grows as archives are opened
        if count >= MAX_MEMBERS:
            raise LimitError("That is more than the limit of {limit:,} files. Give fewer.", limit=MAX_MEMBERS)
        source = Source(file, allowance, progress)
        if _is_archive(source.head) and depth < _DEEPEST_ARCHIVE:
            progress(Progress(Message("Unpacking {name}", name=source.name)))
            members = sorted(set(unpack(file, Path(tempfile.mkdtemp(dir=scratch)), allowance.left)))
            allowance.spend(sum(member.stat().st_size for member in members))
            allowance.unmeasured = [other for other in allowance.unmeasured if other is not source]
            waiting += [(member, depth + 1) for member in members]
        else:
            allowance.spend(0 if depth else source.size)
            sources.append(source)
    return sources


def _is_archive(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06")) or head[257:262] == b"ustar"


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        inside = (file for file in path.rglob("*") if not is_mac_clutter(file.relative_to(path).as_posix()))
        yield from sorted(file for file in inside if file.is_file())
    elif path.is_file():
        yield path
        if (journal := path.with_name(f"{path.name}-wal")).is_file():
            yield journal
    else:
        raise WorkbenchError("There is no file or folder at {path}. Check the path.", path=str(path))
