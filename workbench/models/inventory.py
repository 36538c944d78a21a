"""The models on this machine, and removing those that the workbench wrote. The network is never used."""

import functools
import os
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from workbench.errors import WorkbenchError
from workbench.models.file_names import gguf_sets, own_projector, safetensors_sets, split_parts
from workbench.models.files import list_folder
from workbench.models.formats.axera_folder import list_builds
from workbench.models.hub import Hub
from workbench.models.identify import ModelKind, SideKind, identify
from workbench.models.locate import locate
from workbench.models.refs import HubRef, LocalRef
from workbench.models.store import NamedPath, Origin, damage_mark, find_named, named_paths
from workbench.settings import Settings

Kind = ModelKind | SideKind | Literal["damaged", "remote", "not fetched"]
_DEPTH = 3


@dataclass(frozen=True)
class ListedModel:
    name: str
    """Works as a REF."""
    ref: str
    """The same model as a path, a hub id or an address."""
    kind: Kind
    origin: Origin
    precision: str | None = None
    size: int | None = None
    path: Path | None = None
    """A GGUF's first part, or else the folder of the weights."""
    format: str | None = None

    def to_dict(self) -> dict[str, Any]:
        facts = {"name": self.name, "kind": self.kind, "precision": self.precision, "bytes": self.size}
        return facts | {"origin": self.origin, "path": str(self.path)}


def list_models(settings: Settings) -> list[ListedModel]:
    """Downloads that are whole, the operator's own files, and all that the workbench wrote, even if damaged."""
    hub = replace(Hub.from_settings(settings), offline=True)
    named = [_as_scanned(describe_named(one, hub), settings) for one in named_paths(settings)]
    downloaded = [model for repo, origin in _repositories(hub).items() for model in _models_in(repo, origin, hub)]
    return sorted([*filter(None, named), *downloaded], key=lambda model: model.name.lower())


def _as_scanned(model: ListedModel | None, settings: Settings) -> ListedModel | None:
    mark = model and model.path and damage_mark(model.path, settings)
    return replace(model, kind="damaged") if model and mark and mark.exists() else model


def describe_named(named: NamedPath, hub: Hub) -> ListedModel | None:
    """None for a side file."""
    folder = named.path if named.path.is_dir() else named.path.parent
    try:
        model = _describe(LocalRef(named.path), hub, _file_states([folder], _DEPTH if folder == named.path else 0))
    except (WorkbenchError, OSError):
        model = ListedModel("", "", "damaged", named.origin, size=_size(named.path), path=named.path)
    return model and replace(model, name=named.name, ref=str(named.path), origin=named.origin)


def describe_downloaded(ref: HubRef, hub: Hub) -> ListedModel | None:
    """None unless all of the model is on this machine."""
    with suppress(WorkbenchError, OSError):
        model = _describe(ref, hub, _file_states(_copies(ref, hub), _DEPTH))
        return None if model is None or model.kind == "damaged" else model
    return None


def remove_model(name: str, settings: Settings) -> int:
    """Delete a conversion, a variant or an upload, and return its bytes. For any other model, say how to."""
    named = find_named(name, settings)
    if named is None or named.origin == "settings":
        raise _not_removable(name, settings)
    # A conversion has a folder to itself, with the note of where it came from.
    target = named.path.parent if named.origin == "converted" else named.path
    size = _size(named.path)
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    else:
        for file in _gguf_files(target):
            file.unlink(missing_ok=True)
    return size


def _not_removable(name: str, settings: Settings) -> WorkbenchError:
    model = next((model for model in list_models(settings) if model.name == name), None)
    if model is None:
        return WorkbenchError("No model is listed as {name}. 'workbench models' gives the names.", name=name)
    if model.origin == "hub":
        return WorkbenchError(
            "{name} is in the Hugging Face cache, which other programs share. "
            "To remove its whole repository, run: hf cache rm model/{repo}",
            name=name,
            repo="/".join(name.split("/")[:2]),
        )
    return WorkbenchError(
        "The workbench did not write {name}, so it will not remove it. Delete {path} yourself.",
        name=name,
        path=str(model.path),
    )


@functools.lru_cache(maxsize=1024)
def _describe(ref: LocalRef | HubRef, hub: Hub, _states: object) -> ListedModel | None:
    """What opening `ref` would find. Headers are slow to read, so the answer is kept until a file's state changes."""
    found = locate(ref, hub)
    identity = identify(found)
    if not identity.is_model:
        return None
    path = found.listing[found.weights[0] if found.format == "axera" else found.path].path
    if path and found.format in ("safetensors", "axera"):
        path = path.parent
    kind: Kind = identity.kind if identity.complete else "damaged"
    return ListedModel("", "", kind, "hub", identity.precision, identity.size, path, found.format)


def _repositories(hub: Hub) -> dict[str, Origin]:
    from huggingface_hub.constants import HF_HUB_CACHE

    found: dict[str, Origin] = {}
    for folder in Path(HF_HUB_CACHE).glob("models--*--*"):
        found[folder.name.removeprefix("models--").replace("--", "/", 1)] = "hub"
    for folder in hub.mirror.glob("*/*/") if hub.mirror else ():
        found[f"{folder.parent.name}/{folder.name}"] = "mirror"
    return found


def _copies(ref: HubRef, hub: Hub) -> list[Path]:
    if hub.mirror and (hub.mirror / ref.repo).is_dir():
        return [hub.mirror / ref.repo]
    return hub.local_copies(ref)


def _models_in(repo: str, origin: Origin, hub: Hub) -> Iterator[ListedModel]:
    names: set[str] = set()
    with suppress(WorkbenchError, OSError):
        for copy in _copies(HubRef(repo), hub):
            # Files that were never downloaded count too, since they decide what a short name would open.
            names.update(list_folder(copy, _DEPTH), hub.remembered_files(HubRef(repo), copy))
    for path in _model_paths(sorted(names)):
        if model := describe_downloaded(HubRef(repo, path), hub):
            name = posixpath.join(repo, path).rstrip("/")
            yield replace(model, name=name, ref=name, origin=origin)


def _model_paths(names: list[str]) -> list[str]:
    """For each model among a repository's files, the shortest path in it that means no other."""
    if builds := list_builds(names):
        return builds if len(builds) > 1 else [""]
    ggufs = gguf_sets(names)
    checkpoints: dict[str, str] = {}
    for name in safetensors_sets(names):
        checkpoints.setdefault(posixpath.dirname(name), name)
    return [*ggufs, *(checkpoints.values() if ggufs else checkpoints)]


def _file_states(folders: list[Path], depth: int) -> tuple[tuple[str, int, int], ...]:
    states = []
    for folder in folders:
        for name in list_folder(folder, depth):
            status = (folder / name).stat()
            states.append((str(folder / name), status.st_size, status.st_mtime_ns))
    return tuple(states)


def _gguf_files(path: Path) -> list[Path]:
    return [path.with_name(name) for name in (*split_parts(path.name), own_projector(path.name))]


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else _gguf_files(path)
    return sum(file.stat().st_size for file in files if os.path.isfile(file))  # noqa: PTH113 - never raises
