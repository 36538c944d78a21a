"""The engine for an index of documents: it searches them and quotes the answer, or declines."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.progress import OnProgress
from workbench.engines.documents.parts import Part, prepare_parts
from workbench.models.fetch import fetch_files
from workbench.models.formats.index_file import Role, needed_models, read_header
from workbench.models.locate import Located
from workbench.settings import Settings

if TYPE_CHECKING:
    from workbench.engines.worker.answering import Answerer


@dataclass(frozen=True)
class PreparedIndex:
    path: Path
    parts: dict[Role, Part]

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def prepare(found: Located, settings: Settings, progress: OnProgress) -> PreparedIndex:
    path = fetch_files(found, found.weights, progress=progress) / found.path
    return PreparedIndex(path, prepare_parts(needed_models(path), settings, progress, read_header(path).remote_models))


def load(prepared: PreparedIndex, settings: Settings, progress: OnProgress) -> "Answerer":
    from workbench.engines.documents.answerer import IndexAnswerer

    return IndexAnswerer(prepared.path, prepared.parts, progress)
