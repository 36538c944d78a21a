"""A Hugging Face checkpoint on this machine: its weights, and the small files beside them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.models.files import LocalFile, read_json
from workbench.models.findings import raise_first_error
from workbench.models.formats.safetensors_file import open_safetensors
from workbench.models.schemes import fold
from workbench.models.schemes.module import Contents
from workbench.models.tensor import Tensor

# Everything but the weights that a conversion reads.
CONVERSION_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)
# With those, whatever else a tokenizer or a classifier may need. Never code, and never pickles.
SIDE_FILES = (
    *CONVERSION_FILES,
    "dual_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "spm.model",
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    """The folder, or one safetensors file in it that holds all the weights."""
    name: str

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def tensors(self) -> dict[str, Tensor]:
        """As the model means them, whatever scheme stores them. Raises if any is damaged."""
        folded = fold(Contents(open_safetensors(self.path), self.read("config.json", optional=True)))
        raise_first_error(folded.findings)
        return {tensor.name: tensor for tensor in folded.tensors}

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
