"""A Hugging Face checkpoint on this machine: its weights, and the small files beside them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from workbench.errors import WorkbenchError
from workbench.models.config import ConfigFiles
from workbench.models.file_names import INDEX_SUFFIX, POOLING_FILES, SHARD, VOCABULARY_FILES
from workbench.models.files import list_folder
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
    "tokenizer.model",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "processor_config.json",
    "preprocessor_config.json",
    *POOLING_FILES,
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    """The folder, or one safetensors file in it that holds all the weights."""
    name: str

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        folder = folder.resolve()
        repo = folder.parent.parent.name  # a folder of the hub's cache is named after its commit
        in_hub_cache = folder.parent.name == "snapshots" and repo.startswith("models--")
        return cls(folder, repo.removeprefix("models--").replace("--", "/") if in_hub_cache else folder.name)

    @classmethod
    def of_file(cls, file: Path, name: str = "") -> Self:
        """An index, a shard and model.safetensors stand for their folder. Any other file is a model of its own."""
        if file.name == "model.safetensors" or file.name.endswith(INDEX_SUFFIX) or SHARD.fullmatch(file.name):
            return cls(file.parent, name) if name else cls.of_folder(file.parent)
        return cls(file, name or file.stem)

    @property
    def configs(self) -> ConfigFiles:
        return ConfigFiles(list_folder(self.folder))

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def tensors(self) -> dict[str, Tensor]:
        """As the model means them, whatever scheme stores them. Raises if any is damaged."""
        folded = fold(Contents(open_safetensors(self.path), self.configs.model_config()))
        raise_first_error(folded.findings)
        return {tensor.name: tensor for tensor in folded.tensors}

    def read(self, name: str) -> dict[str, Any]:
        """A JSON file that must be there."""
        if not (configs := self.configs).has(name):
            raise WorkbenchError("{model} has no {name}. Put that file beside the weights.", model=self.name, name=name)
        return configs.json(name)

    def fingerprint(self) -> str:
        """Changes when anything that a conversion reads is changed. Cheap: no file is opened."""
        weights = [self.path] if self.path.is_file() else sorted(self.folder.glob("*.[sS][aA][fF][eE]*"))
        vocabulary = () if (self.folder / "tokenizer.json").is_file() else VOCABULARY_FILES
        files = [*weights, *(self.folder / name for name in (*CONVERSION_FILES, *vocabulary))]
        states = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
        return hashlib.sha256(repr(states).encode()).hexdigest()
