"""Finds the model that a reference means, among the files of a folder, an archive or a repository."""

import posixpath
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from workbench.core.archives import unpack
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.files import HubFile, Listing, LocalFile, list_folder
from workbench.models.formats.axera_folder import list_builds, open_folder
from workbench.models.formats.bad_files import (
    HEAD_BYTES,
    PICKLE_SUFFIXES,
    is_archive,
    is_gguf,
    pickle_refusal,
    refuse_impostor,
)
from workbench.models.formats.gguf_file import SPLIT
from workbench.models.formats.safetensors_file import INDEX_SUFFIX, safetensors_sets
from workbench.models.hub import Hub
from workbench.models.refs import HubRef, LocalRef, Ref, has_quant

Format = Literal["safetensors", "gguf", "axera"]
_DEPTH = 3
_STAND_FOR_THEIR_FOLDER = ("config.json", ".axmodel")
_WEIGHTS = (".gguf", ".safetensors", INDEX_SUFFIX)


@dataclass(frozen=True)
class Place:
    format: Format
    files: Listing
    """The model's own folder; for Axera, everything around it."""
    entry: str
    """The file to start from; for Axera, the folder that was asked for."""
    title: str
    ref: LocalRef | HubRef
    """Opens the same model again, without unpacking it a second time."""
    others: tuple[str, ...] = ()
    """Other models in the same place."""


@dataclass(frozen=True)
class Locator:
    hub: Hub
    scratch: Path
    """Where archives are unpacked. The caller removes it."""
    max_unpacked_bytes: int
    progress: OnProgress

    def find(self, ref: Ref) -> Place:
        if isinstance(ref, LocalRef):
            return self._in_folder(ref.path, ref.path.name) if ref.path.is_dir() else self._around(ref.path)
        if not isinstance(ref, HubRef):
            raise WorkbenchError("A server's address shows no weights. Give a file, a folder or a hub id.")
        files = {name: HubFile(self.hub, ref, name) for name in self.hub.list_files(ref)}
        title = posixpath.join(ref.repo, ref.path).rstrip("/")
        if list_builds(files) and not ref.path.lower().endswith(_WEIGHTS):
            return Place("axera", files, ref.path, title, ref)
        if ref.path.lower().endswith(PICKLE_SUFFIXES):
            raise pickle_refusal(ref.path)
        if ref.path in files and ref.path.lower().endswith(_WEIGHTS):
            return _place(files, [ref.path], title, ref)
        within = posixpath.dirname(ref.path) if ref.path in files else ref.path
        models = _models([name for name in files if name.startswith(f"{within}/") or not within], title)
        if ref.quant:
            if not (matching := [name for name in models if has_quant(name, ref.quant)]):
                raise WorkbenchError(
                    "{name} has no {quant} model. It has: {models}.", name=title, quant=ref.quant, models=_some(models)
                )
            models = matching
        return _place(files, models, title, ref)

    def _around(self, path: Path, *, in_archive: bool = False) -> Place:
        name, file = path.name, LocalFile(path)
        head = file.read(0, HEAD_BYTES)[0]
        if not name.lower().endswith(INDEX_SUFFIX):
            refuse_impostor(name, head)
            if name.lower().endswith(_STAND_FOR_THEIR_FOLDER):
                return self._in_folder(path.parent, path.parent.name, depth=0)
        if is_archive(head) and not in_archive:
            self.progress(Progress(Message("Unpacking {name}", name=name)))
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            unpack(path, folder, self.max_unpacked_bytes)
            return self._in_folder(folder, name)
        kind: Format = "gguf" if is_gguf(head) or name.lower().endswith(".gguf") else "safetensors"
        return Place(kind, {**list_folder(path.parent), name: file}, name, name, LocalRef(path))

    def _in_folder(self, folder: Path, title: str, depth: int = _DEPTH) -> Place:
        files = list_folder(folder)
        if not any(name.lower().endswith(_WEIGHTS) for name in files):
            files = list_folder(folder, depth)
        if list_builds(files):
            return _axera_place(folder, files, title)
        models = _models(list(files), title)
        nearest = [name for name in models if name.count("/") == models[0].count("/")]
        if len(folders := sorted({posixpath.dirname(name) for name in nearest})) > 1:
            raise WorkbenchError(
                "{name} holds several models, in {folders}. Give one of those folders.",
                name=title,
                folders=_some(folders),
            )
        first = folder / models[0]
        whole_folder = len(models) == 1 and not first.name.lower().endswith(".gguf")
        return _place(files, models, title, LocalRef(first.parent if whole_folder else first))


def _axera_place(folder: Path, files: Listing, title: str) -> Place:
    """Given the layers' own folder, the config and tokenizer may be in one beside it."""
    root, parts = open_folder(folder)
    if root == folder or not parts.tokenizer_directory:
        return Place("axera", files, "", title, LocalRef(folder))
    folders = {folder.name: files, parts.tokenizer_directory: list_folder(root / parts.tokenizer_directory)}
    around = {f"{within}/{name}": file for within, listing in folders.items() for name, file in listing.items()}
    return Place("axera", around, folder.name, title, LocalRef(folder))


def _models(names: list[str], title: str) -> list[str]:
    """One name for each model, the likeliest first: near the top, safetensors, not a vision projector, Q4_K_M."""
    ggufs: dict[str, str] = {}
    for name in sorted(name for name in names if name.lower().endswith(".gguf")):
        ggufs.setdefault(split["stem"] if (split := SPLIT.fullmatch(name)) else name, name)
    ranked = sorted(ggufs.values(), key=lambda name: ("mmproj" in name.lower(), "q4_k_m" not in name.lower(), name))
    if models := sorted([*safetensors_sets(names), *ranked], key=lambda name: name.count("/")):
        return models
    if pickles := [name for name in names if name.lower().endswith(PICKLE_SUFFIXES)]:
        raise pickle_refusal(pickles[0])
    raise WorkbenchError("{name} holds no safetensors, GGUF or Axera model. Give a model's weights.", name=title)


def _place(files: Listing, models: list[str], title: str, ref: LocalRef | HubRef) -> Place:
    folder, entry = posixpath.split(models[0])
    beside = {posixpath.basename(name): file for name, file in files.items() if posixpath.dirname(name) == folder}
    kind: Format = "gguf" if entry.lower().endswith(".gguf") else "safetensors"
    if (kind == "gguf" or len(models) > 1) and not title.endswith(entry):
        title = f"{title}/{models[0]}"
    return Place(kind, beside, entry, title, ref, tuple(models[1:]))


def _some(names: list[str]) -> str:
    return ", ".join(names[:30]) + ("…" if len(names) > 30 else "")
