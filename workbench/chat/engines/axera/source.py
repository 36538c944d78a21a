"""From a located build to checked files on this machine. What can be refused is refused before any large download."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

from workbench.chat.contract import Sampling
from workbench.chat.engines.axera.architecture import attention_windows, check_supported
from workbench.chat.engines.axera.runtime import not_installed
from workbench.chat.engines.axera.sampling_defaults import default_sampling
from workbench.core.progress import OnProgress, no_progress
from workbench.errors import WorkbenchError
from workbench.models.config import ConfigFiles, language_model
from workbench.models.fetch import fetch_files, fetch_tokenizer
from workbench.models.files import list_folder
from workbench.models.hub import Hub
from workbench.models.locate import Located, locate, read_ref
from workbench.models.refs import HubRef
from workbench.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Prepared:
    layers: tuple[Path, ...]
    windows: tuple[int | None, ...]
    post: Path
    embeddings: Path
    tokenizer: Path
    sampling: Sampling

    def __fspath__(self) -> str:
        return str(self.post.parent)


def prepare(found: Located, settings: Settings, progress: OnProgress = no_progress) -> Prepared:
    parts = found.axera
    tokenizer = check_build(found, settings, progress)
    assert parts.post and parts.embeddings

    beside_tokenizer = ConfigFiles(list_folder(tokenizer.parent) if settings.tokenizer else {})
    windows = attention_windows(parts, language_model(beside_tokenizer.json("config.json")))
    sampling = default_sampling(parts.sampling)
    if isinstance(found.ref, HubRef) and not importlib.util.find_spec("axengine"):
        raise not_installed()
    root = fetch_files(found, [*parts.config_files, *parts.weights], progress=progress)
    for name in parts.weights:
        _check_downloaded(root / name)
    return Prepared(
        layers=tuple(root / name for name in parts.layers),
        windows=windows,
        post=root / parts.post,
        embeddings=root / parts.embeddings,
        tokenizer=tokenizer,
        sampling=sampling,
    )


def check_build(found: Located, settings: Settings, progress: OnProgress) -> Path:
    """Refuse a build that the engine cannot run. Returns its tokenizer's JSON file, with the configs beside it."""
    check_supported(found.axera)
    if found.axera.missing:
        raise WorkbenchError.of(found.axera.missing[0])
    if settings.tokenizer:
        ref = read_ref(settings.tokenizer, settings)
        found = locate(ref, Hub.from_settings(settings), prefer_checkpoint=True, need_weights=False)
    name = found.entry if found.format == "tokenizer" else "tokenizer.json"
    if name not in found.files:
        raise WorkbenchError(
            "No Hugging Face tokenizer (tokenizer.json) was found for this model. Name the original model's folder or "
            "hub id in the tokenizer setting (WORKBENCH_TOKENIZER), such as Qwen/Qwen3-0.6B.",
            flags="--tokenizer",
        )
    return fetch_tokenizer(found, progress) / name


def _check_downloaded(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(64)
    if not start or start.startswith(b"version https://git-lfs"):
        raise WorkbenchError(
            "{name} is empty or only a Git LFS pointer. Run `git lfs pull`, or download the model again.",
            name=path.name,
        )
