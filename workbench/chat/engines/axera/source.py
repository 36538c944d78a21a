"""From a reference to checked files on this machine. What can be refused is refused before any large download."""

import importlib.util
import posixpath
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.chat.contract import Sampling
from workbench.chat.engines.axera.architecture import attention_windows, check_supported, default_sampling
from workbench.chat.engines.axera.runtime import not_installed
from workbench.core.progress import OnProgress
from workbench.errors import WorkbenchError
from workbench.models.formats.axera_folder import AxeraFolder, find_parts, open_folder, text_config
from workbench.models.hub import Hub
from workbench.models.refs import HubRef, LocalRef, Ref, parse_ref
from workbench.settings import Settings
from workbench.tokens.configs import read_config
from workbench.tokens.files import CONFIG_FILES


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


def find_build(ref: LocalRef | HubRef, hub: Hub) -> tuple[Path | HubRef, AxeraFolder, LocalRef | HubRef]:
    """A whole build that the engine can run: where its names start, its parts, and where its own tokenizer would be."""
    top: Path | HubRef
    if isinstance(ref, LocalRef):
        top, parts = open_folder(ref.path)
    else:
        names = dict.fromkeys(hub.list_files(ref))
        top, parts = ref, find_parts(names, lambda name: (hub.fetch(ref, [name]) / name).read_bytes(), ref.path)
    check_supported(parts)
    if parts.missing:
        raise WorkbenchError.of(parts.missing[0])
    inside = parts.tokenizer_directory or ""
    return top, parts, LocalRef(top / inside) if isinstance(top, Path) else replace(top, path=inside)


def locate(ref: LocalRef | HubRef, settings: Settings, progress: OnProgress) -> Prepared:
    hub = Hub.from_settings(settings)
    top, parts, own = find_build(ref, hub)
    assert parts.post and parts.embeddings

    tokenizer = _fetch_tokenizer(_choose_tokenizer(parts, own, settings), hub, progress)
    config = text_config(read_config(tokenizer.parent, "config.json")) if settings.tokenizer else {}
    windows, sampling = attention_windows(parts, config), default_sampling(parts.sampling)
    if isinstance(top, HubRef) and not importlib.util.find_spec("axengine"):
        raise not_installed()
    root = top if isinstance(top, Path) else hub.fetch(top, parts.weights, progress=progress)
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


def _choose_tokenizer(parts: AxeraFolder, own: Ref, settings: Settings) -> Ref:
    if settings.tokenizer:
        return parse_ref(settings.tokenizer)
    if parts.tokenizer_directory is None:
        raise _no_tokenizer()
    return own


def _fetch_tokenizer(ref: Ref, hub: Hub, progress: OnProgress) -> Path:
    """The tokenizer's JSON file, with its configs beside it."""
    if isinstance(ref, LocalRef):
        path = ref.path / "tokenizer.json" if ref.path.is_dir() else ref.path
    elif isinstance(ref, HubRef):
        folder = posixpath.dirname(ref.path) if ref.path.endswith(".json") else ref.path
        wanted = [posixpath.join(folder, name) for name in ("tokenizer.json", *CONFIG_FILES)]
        listed = set(hub.list_files(ref))
        if wanted[0] not in listed:
            raise _no_tokenizer()
        path = hub.fetch(ref, [name for name in wanted if name in listed], progress=progress) / wanted[0]
    else:
        raise _no_tokenizer()
    if path.suffix != ".json" or not path.is_file():
        raise _no_tokenizer()
    return path


def _no_tokenizer() -> WorkbenchError:
    return WorkbenchError(
        "No Hugging Face tokenizer (tokenizer.json) was found for this model. Name the original model's folder or "
        "hub id with --tokenizer or WORKBENCH_TOKENIZER, such as Qwen/Qwen3-0.6B."
    )


def _check_downloaded(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(64)
    if not start or start.startswith(b"version https://git-lfs"):
        raise WorkbenchError(
            "{name} is empty or only a Git LFS pointer. Run `git lfs pull`, or download the model again.",
            name=path.name,
        )
