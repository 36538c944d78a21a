"""From a located build to checked files on this machine. What can be refused is refused before any large download."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

from workbench.core.progress import OnProgress, no_progress
from workbench.engines.axera.architecture import Architecture, check_supported, read_architecture
from workbench.engines.axera.runtime import not_installed
from workbench.engines.axera.sampling_defaults import default_sampling
from workbench.engines.axera.tokenizer_choice import choose_tokenizer, is_package_file, open_tokenizer
from workbench.errors import WorkbenchError
from workbench.models.config import Config, ConfigFiles, language_model
from workbench.models.fetch import fetch_files
from workbench.models.files import list_folder
from workbench.models.formats.axera_folder import is_embedding
from workbench.models.locate import Located
from workbench.models.refs import HubRef
from workbench.prompts.request import Sampling
from workbench.prompts.tokenizers.folder import FolderTokenizer
from workbench.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Prepared:
    layers: tuple[Path, ...]
    architecture: Architecture
    post: Path
    embeddings: Path
    per_layer: tuple[Path, ...]
    encoder: Path | None
    tokenizer: Path
    package: Config
    """ax-llm's config.json, or empty."""
    sampling: Sampling

    def __fspath__(self) -> str:
        return str(self.post.parent)

    @property
    def is_embedding(self) -> bool:
        return is_embedding(self.package)

    def open_tokenizer(self) -> FolderTokenizer:
        return open_tokenizer(self.tokenizer, self.package)


def prepare(found: Located, settings: Settings, progress: OnProgress = no_progress) -> Prepared:
    parts = found.axera
    tokenizer = check_build(found, settings, progress)
    assert parts.post and parts.embeddings

    beside_tokenizer = ConfigFiles({} if is_package_file(tokenizer) else list_folder(tokenizer.parent))
    architecture = read_architecture(parts, language_model(beside_tokenizer.json("config.json")))
    sampling = default_sampling(parts.sampling)
    if isinstance(found.ref, HubRef) and not importlib.util.find_spec("axengine"):
        raise not_installed()
    root = fetch_files(found, [*parts.config_files, *parts.weights], progress=progress)
    for name in parts.weights:
        _check_downloaded(root / name)
    return Prepared(
        layers=tuple(root / name for name in parts.layers),
        architecture=architecture,
        post=root / parts.post,
        embeddings=root / parts.embeddings,
        per_layer=tuple(root / name for name in parts.per_layer),
        encoder=root / parts.encoder if parts.encoder else None,
        tokenizer=tokenizer,
        package=parts.package,
        sampling=sampling,
    )


def check_build(found: Located, settings: Settings, progress: OnProgress) -> Path:
    """Refuse a build that the engine cannot run. Returns its tokenizer's file, with any configs beside it."""
    check_supported(found.axera)
    if found.axera.missing:
        raise WorkbenchError.of(found.axera.missing[0])
    return choose_tokenizer(found, settings, progress)


def _check_downloaded(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(64)
    if not start or start.startswith(b"version https://git-lfs"):
        raise WorkbenchError(
            "{name} is empty or only a Git LFS pointer. Run `git lfs pull`, or download the model again.",
            name=path.name,
        )
