"""A Hugging Face checkpoint on this machine: its weights, and the small files beside them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.checkpoints.files import LocalFile, read_json
from workbench.checkpoints.safetensors_file import open_safetensors
from workbench.checkpoints.stored import StoredTensor
from workbench.errors import WorkbenchError

# Everything but the weights that a conversion reads.
CONVERSION_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    """The folder, or one safetensors file in it that holds all the weights."""
    name: str

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def tensors(self) -> dict[str, StoredTensor]:
        return open_safetensors(self.path)

    def read(self, name: str, *, optional: bool = False) -> dict[str, Any]:
        if (self.folder / name).is_file():
            return read_json(LocalFile(self.folder / name))
        if optional:
            return {}
        raise WorkbenchError("{model} has no {name}. Put that file beside the weights.", model=self.name, name=name)

    def fingerprint(self) -> str:
        """Changes when anything that a conversion reads is changed. Cheap: no file is opened."""
        weights = [self.path] if self.path.is_file() else sorted(self.folder.glob("*.[sS][aA][fF][eE]*"))
        files = [*weights, *(self.folder / name for name in CONVERSION_FILES)]
        states = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
        return hashlib.sha256(repr(states).encode()).hexdigest()
