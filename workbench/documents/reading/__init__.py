"""Reads files, folders and archives into passages. A file that cannot be read is named, and the rest go on."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workbench.core.archives import is_mac_clutter, unpack
from workbench.core.formatting import format_bytes
from workbench.core.office import damaged, old_format
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.core.sheets import WORKBOOK_SUFFIXES
from workbench.core.text import clean_text
from workbench.documents.passages import Passage
from workbench.documents.reading.limits import MAX_FILE_BYTES, MAX_FILES, MAX_PASSAGES, MAX_UNPACKED_BYTES
from workbench.documents.reading.markup import read_html, read_markdown
from workbench.documents.reading.outline import Block, Omission, passages_of
from workbench.documents.reading.pdf import read_pdf
from workbench.documents.reading.plain import read_plain
from workbench.documents.reading.tables import read_delimited, read_workbook
from workbench.documents.reading.word import read_word
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message

EXAMPLE_DOCUMENTS = Path(__file__).parents[1] / "data" / "museum"
READERS: dict[str, Callable[[Path], Iterable[Block]]] = {
    ".pdf": read_pdf,
    ".docx": read_word,
    **dict.fromkeys((".html", ".htm", ".xhtml"), read_html),
    **dict.fromkeys((".md", ".markdown"), read_markdown),
    **dict.fromkeys((".txt", ".text"), read_plain),
    **dict.fromkeys((".csv", ".tsv"), read_delimited),
    **dict.fromkeys(WORKBOOK_SUFFIXES, read_workbook),
}
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_OTHER_OFFICE_SUFFIXES = (".doc", ".xls", ".rtf", ".odt", ".ppt", ".pptx", ".odp", ".pages", ".numbers", ".wps")


@dataclass(frozen=True)
class Skipped:
    """A file that was not read, or not all of it."""

    file: str
    reason: Message
    """A whole sentence, which names the file."""


@dataclass
class Reading:
    passages: list[Passage] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    @property
    def documents(self) -> list[str]:
        return list(dict.fromkeys(passage.document for passage in self.passages))


def read_documents(paths: Sequence[str | Path], progress: OnProgress = no_progress) -> Reading:
    """A path that does not exist is an error, so that a typing mistake cannot shrink an index."""
    reading = Reading()
    with tempfile.TemporaryDirectory(prefix="workbench-documents-") as scratch:
        files = _files(paths, Path(scratch), reading.skipped)
        for done, (name, path) in enumerate(files.items()):
            progress(Progress(Message("Reading {name}", name=name), done, len(files)))
            _read_file(name, path, reading)
            if len(reading.passages) > MAX_PASSAGES:
                raise LimitError("These documents hold over {limit:,} passages. Use fewer.", limit=MAX_PASSAGES)
    return reading


def _read_file(name: str, path: Path, reading: Reading) -> None:
    try:
        blocks = _blocks(path)
        if not (passages := passages_of(name, blocks)):
            raise WorkbenchError("{name} holds no text.", name=name)
        reading.passages += passages
        reasons = [block.reason for block in blocks if isinstance(block, Omission)]
    except WorkbenchError as error:
        reasons = [error.message]
    # Two folders may hold files of one name, so the message takes the longer name.
    reading.skipped += [Skipped(name, Message(one.template, **one.values | {"name": name})) for one in reasons]


def _blocks(path: Path) -> list[Block]:
    if path.suffix.lower() in _OTHER_OFFICE_SUFFIXES:
        raise old_format(path.name)
    if not (read := READERS.get(path.suffix.lower())):
        raise WorkbenchError("{name} is not a PDF, Word, HTML, Markdown, text, CSV or Excel file.", name=path.name)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LimitError(
                "{name} is over the limit of {limit}. Use a part of it.",
                name=path.name,
                limit=format_bytes(MAX_FILE_BYTES),
            )
        return list(read(path))
    except OSError as error:
        raise WorkbenchError("Cannot read {name}: {reason}.", name=path.name, reason=error.strerror) from error
    except RecursionError as error:
        raise damaged(path.name) from error


def _files(paths: Sequence[str | Path], scratch: Path, skipped: list[Skipped]) -> dict[str, Path]:
    """Each file once, under a name of its own."""
    files: dict[str, Path] = {}
    seen: set[Path] = set()
    for given in (Path(path).expanduser() for path in paths):
        if not given.exists():
            raise WorkbenchError("There is no file or folder called {name}.", name=str(given))
        for name, path in _inside(given, skipped) if given.is_dir() else [(given.name, given)]:
            if path.resolve() in seen:
                continue
            seen.add(path.resolve())
            members = [(name, path)]
            if name.lower().endswith(ARCHIVE_SUFFIXES):
                members = _unpacked(name, path, scratch / str(len(seen)), skipped)
            for member, file in members:
                files[_unused(clean_text(member), files)] = file
            if len(files) > MAX_FILES:
                raise LimitError(
                    "{name} holds more than the limit of {limit:,} files. Give a smaller part of it.",
                    name=given.name,
                    limit=MAX_FILES,
                )
    return files


def _unused(name: str, taken: dict[str, Path]) -> str:
    unused, count = name, 1
    while unused in taken:
        count += 1
        unused = f"{name} ({count})"
    return unused


def _unpacked(name: str, archive: Path, folder: Path, skipped: list[Skipped]) -> list[tuple[str, Path]]:
    folder.mkdir()
    try:
        unpack(archive, folder, MAX_UNPACKED_BYTES)
    except WorkbenchError as error:
        skipped.append(Skipped(name, error.message))
        return []
    return list(_inside(folder, skipped))


def _inside(folder: Path, skipped: list[Skipped]) -> Iterator[tuple[str, Path]]:
    """Without hidden files, Office's lock files, or the folder that a browser saves beside a page."""

    def unreadable(error: OSError) -> None:
        name = Path(error.filename).name
        skipped.append(Skipped(name, Message("Cannot read {name}: {reason}.", name=name, reason=error.strerror)))

    for parent, folders, names in os.walk(folder, onerror=unreadable):
        saved = {f"{Path(name).stem}_files" for name in names if name.endswith((".html", ".htm"))}
        folders[:] = sorted(name for name in folders if not (_is_clutter(name) or name in saved))
        for path in (Path(parent, name) for name in sorted(names) if not _is_clutter(name)):
            if path.is_file():
                yield path.relative_to(folder).as_posix(), path


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or is_mac_clutter(name) or name.lower() in ("thumbs.db", "desktop.ini")
