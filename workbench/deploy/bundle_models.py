"""Putting a model into a bundle in the form that runs as it is: a file, or one folder of an Axera build."""

import json
import posixpath
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from workbench.convert.resolve import runnable_gguf
from workbench.core.progress import OnProgress, Progress
from workbench.core.staging import check_disk
from workbench.engines import axera, whisper
from workbench.engines.axera.source import check_build
from workbench.engines.axera.tokenizer_choice import is_package_file
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.fetch import fetch_files
from workbench.models.file_names import CONFIG_FILES, own_projector, split_parts
from workbench.models.formats.index_file import copy_with_models, needed_models
from workbench.models.identify import is_speech_model, projector_of
from workbench.models.locate import Located, find_model, locate, read_ref
from workbench.models.refs import HubRef, LocalRef, Ref, names_server
from workbench.settings import Settings


def add_model(ref: Ref, models: Path, settings: Settings, progress: OnProgress) -> Path:
    """Copy it under `models`, and return what chat should open. Neither llama.cpp nor an NPU is needed for this."""
    found = find_model(ref, settings)
    if found.format == "axera":
        return _add_axera(found, models, settings, progress)
    if found.format == "index":
        return _add_index(fetch_files(found, found.weights) / found.path, models, settings, progress)
    if is_speech_model(found):
        source = whisper.runnable_file(found, settings, progress)
        target = vacant_path(models, source.name)
        copy_files({target.name: source}, target.parent, progress)
        return target
    first = runnable_gguf(found, settings, progress)
    target = vacant_path(models, first.name)
    files = {_plain(name): first.with_name(name) for name in split_parts(first.name)}
    if projector := projector_of(first):
        files[own_projector(target.name)] = projector
    copy_files(files, target.parent, progress)
    return target


def formats_of(models: Iterable[str | Path], settings: Settings) -> frozenset[str]:
    """Of these copies and of the models that they use. Each format needs its own packages."""
    formats: set[str] = set()
    for path in map(Path, models):
        kind = find_model(LocalRef(path), settings).format
        formats |= formats_of(needed_models(path).values(), settings) if kind == "index" else {kind}
    return frozenset(formats)


def copy_files(sources: Mapping[str, Path], folder: Path, progress: OnProgress) -> None:
    """The contents and not the links, since the hub's cache is made of links."""
    check_disk(folder, sum(source.stat().st_size for source in sources.values()))
    for name, source in sources.items():
        progress(Progress(Message("Copying {name}", name=name)))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)


def _add_index(source: Path, models: Path, settings: Settings, progress: OnProgress) -> Path:
    """Its models go in a folder whose name an update of the index leaves alone, so that they need not travel again."""
    needed = needed_models(source)
    if any(map(names_server, needed.values())):
        raise WorkbenchError(
            "{name} uses a server's model, which a bundle cannot carry. Index again with models on this machine.",
            name=source.name,
        )
    copies = {
        role: add_model(read_ref(ref, settings), models / role, settings, progress) for role, ref in needed.items()
    }
    target = vacant_path(models, source.name)
    target.parent.mkdir(exist_ok=True)
    check_disk(target, source.stat().st_size)
    copy_with_models(source, target, copies)
    return target


def _add_axera(found: Located, models: Path, settings: Settings, progress: OnProgress) -> Path:
    """Whatever the source's layout, the layers go at the top, and the Hugging Face files in `tokenizer/`."""
    parts, tokenizer = found.axera, check_build(found, settings, progress)
    root = fetch_files(found, parts.weights, progress=progress)
    source = found.ref.repo if isinstance(found.ref, HubRef) else (root / parts.directory).resolve()
    target = vacant_path(models, Path(source).name)
    copy_files({posixpath.basename(name): root / name for name in parts.weights}, target, progress)
    if is_package_file(tokenizer):
        copy_files({"tokenizer.txt": tokenizer}, target, progress)
    else:
        beside = {name: tokenizer.with_name(name) for name in CONFIG_FILES if tokenizer.with_name(name).is_file()}
        copy_files({"tokenizer.json": tokenizer, **beside}, target / "tokenizer", progress)
    configs = {"config.json": parts.package, "post_config.json": parts.sampling, "tokenizer/config.json": parts.model}
    for name, config in configs.items():
        if config:
            (target / name).parent.mkdir(exist_ok=True)
            (target / name).write_text(json.dumps(config, indent=2))
    copied = locate(LocalRef(target), found.hub)
    axera.prepare(copied, msgspec.structs.replace(settings, tokenizer=None))  # as the kiosk will
    return target


def vacant_path(folder: Path, name: str) -> Path:
    """Two files of one name keep it, since visitors see a model's, and the second gets a numbered folder."""
    target, number = folder / _plain(name), 1
    while target.exists():
        number += 1
        target = folder / str(number) / _plain(name)
    return target


def _plain(name: str) -> str:
    """A name that any file system takes, and that SHA256SUMS need not escape."""
    return re.sub(r"[^\w.-]", "-", name)
