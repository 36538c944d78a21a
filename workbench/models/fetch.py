"""Bringing a located model's files to this machine, and only those that the work needs."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.progress import OnProgress, no_progress
from workbench.errors import WorkbenchError
from workbench.models.config import Config, ConfigFiles
from workbench.models.file_names import CONFIG_FILES, POOLING_FILES, SIDE_FILES, VOCABULARY_FILES, name_some
from workbench.models.files import list_folder
from workbench.models.formats.whisper_file import converted_already
from workbench.models.hub import HubError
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
        optional = [path for name in beside if (path := posixpath.join(found.folder, name)) in found.listing]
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
    if found.format == "index":
        raise WorkbenchError("{name} is an index of documents, and holds no weights. Name a model.", name=found.title)
    if found.format == "whisper":
        raise converted_already(found.title)
    if found.tied:
        raise WorkbenchError("Several models could be meant: {files}. Name one of them.", files=name_some(found.tied))
    if found.format == "gguf":
        return check_runnable(fetch_files(found, found.weights, progress=progress) / found.path)
    if check_config and isinstance(found.ref, HubRef):
        config = posixpath.join(found.folder, "config.json")
        folder = fetch_files(found, [config], progress=progress) / found.folder
        check_config(ConfigFiles(list_folder(folder)).json("config.json"))
    file = fetch_files(found, found.weights, (*SIDE_FILES, *POOLING_FILES), progress) / found.path
    if isinstance(found.ref, HubRef):
        return Checkpoint.of_file(file, found.ref.repo)
    return Checkpoint.of_folder(file.parent) if found.ref.path.is_dir() else Checkpoint.of_file(file)


def fetch_projector(found: Located, model: Path, progress: OnProgress = no_progress) -> None:
    """Download the projector that belongs beside `model`, a hub GGUF. With the hub out of reach, it stays text only."""
    from workbench.models.identify import projector_of

    # Choosing among the hub's projectors reads their headers, which a model that has its own need not wait for.
    if isinstance(found.ref, HubRef) and not projector_of(model):
        with suppress(HubError):
            if found.projector:
                name = posixpath.join(found.folder, posixpath.basename(found.projector.name))
                fetch_files(found, [name], progress=progress)
