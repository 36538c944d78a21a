"""Bringing a located model's files to this machine, and only those that the work needs."""

import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.progress import OnProgress, no_progress
from workbench.errors import WorkbenchError
from workbench.models.config import Config, ConfigFiles
from workbench.models.file_names import CONFIG_FILES, SIDE_FILES, VOCABULARY_FILES, name_some
from workbench.models.files import list_folder
from workbench.models.locate import Located
from workbench.models.refs import HubRef

if TYPE_CHECKING:
    from workbench.models.checkpoint import Checkpoint

CheckConfig = Callable[[Config], object]


def fetch_files(
    found: Located, names: Sequence[str], beside: Sequence[str] = (), progress: OnProgress = no_progress
) -> Path:
    """The folder on this machine that the listing's `names` are relative to.

    Of the files `beside` the model, those that it has are fetched too, unless the hub is out of reach.
    """
    if isinstance(found.ref, HubRef):
        optional = [posixpath.join(found.folder, name) for name in beside if name in found.files]
        return found.hub.fetch(found.ref, names, optional, progress)
    for name, file in found.listing.items():
        if file.path:
            return file.path.parents[name.count("/")]
    return found.ref.path


def fetch_tokenizer(found: Located, progress: OnProgress = no_progress) -> Path:
    """The folder that holds the model's Hugging Face tokenizer and its configs. No weights are downloaded."""
    vocabulary = [name for name in VOCABULARY_FILES if name in found.files]
    if "tokenizer.json" in found.files or not vocabulary:
        vocabulary = ["tokenizer.json"]  # if it is missing, asking for it raises the reason
    names = [posixpath.join(found.folder, name) for name in vocabulary]
    return fetch_files(found, names, CONFIG_FILES, progress) / found.folder


def fetch_weights(
    found: Located, progress: OnProgress = no_progress, check_config: CheckConfig | None = None
) -> "Path | Checkpoint":
    """A checked GGUF file or a checkpoint. `check_config` may refuse a hub model before its weights are fetched."""
    # These bring numpy, which counting tokens does without.
    from workbench.models.checkpoint import Checkpoint
    from workbench.models.identify import check_runnable

    if found.format == "axera":
        raise WorkbenchError(
            "{name} is compiled for an Axera NPU. Name the model that it was built from.", name=found.title
        )
    if found.tied:
        raise WorkbenchError("Several models could be meant: {files}. Name one of them.", files=name_some(found.tied))
    if found.format == "gguf":
        return check_runnable(fetch_files(found, found.weights, progress=progress) / found.path)
    if check_config and isinstance(found.ref, HubRef):
        config = posixpath.join(found.folder, "config.json")
        folder = fetch_files(found, [config], progress=progress) / found.folder
        check_config(ConfigFiles(list_folder(folder)).json("config.json"))
    file = fetch_files(found, found.weights, SIDE_FILES, progress) / found.path
    if isinstance(found.ref, HubRef):
        return Checkpoint.of_file(file, found.ref.repo)
    return Checkpoint.of_folder(file.parent) if found.ref.path.is_dir() else Checkpoint.of_file(file)
