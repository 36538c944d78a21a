"""Reads files, folders and archives into passages. A file that cannot be read is named, and the rest go on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.documents.passages import Passage
from workbench.documents.reading.markup import read_html, read_markdown
from workbench.documents.reading.outline import Block, passages_of
from workbench.documents.reading.plain import read_delimited, read_plain
from workbench.errors import WorkbenchError
from workbench.messages import Message

READERS: dict[str, Callable[[Path], Iterable[Block]]] = {
    ".md": read_markdown,
    ".html": read_html,
    ".txt": read_plain,
    ".csv": read_delimited,
}


@dataclass(frozen=True)
class Skipped:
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
    files: list[tuple[str, Path]] = []
    for path in map(Path, paths):
        inside = [(file.relative_to(path).as_posix(), file) for file in sorted(path.rglob("*")) if file.is_file()]
        files += inside if path.is_dir() else [(path.name, path)]
    reading = Reading()
    for done, (name, path) in enumerate(files):
        progress(Progress(Message("Reading {name}", name=name), done, len(files)))
        try:
            reading.passages += passages_of(name, READERS.get(path.suffix.lower(), read_plain)(path))
        except WorkbenchError as error:
            reading.skipped.append(Skipped(name, error.message))
    return reading
