"""Putting a model into a bundle in the form that runs as it is: GGUF files, or one folder of an Axera build."""

import json
import posixpath
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from workbench.chat.engines import axera
from workbench.chat.engines.axera.source import find_build
from workbench.convert.resolve import model_ref, resolve_gguf
from workbench.core.progress import OnProgress, Progress
from workbench.core.staging import check_disk
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.formats.axera_folder import list_folder
from workbench.models.formats.gguf_file import split_parts
from workbench.models.hub import Hub
from workbench.models.refs import HubRef, LocalRef
from workbench.settings import Settings
from workbench.tokens.files import CONFIG_FILES, fetch_tokenizer_files


def add_model(ref: LocalRef | HubRef, models: Path, settings: Settings, progress: OnProgress) -> Path:
    """Copy it under `models`, and return what chat should open. Neither llama.cpp nor an NPU is needed for this."""
    names = list(list_folder(ref.path)) if isinstance(ref, LocalRef) else Hub.from_settings(settings).list_files(ref)
    if axera.recognises(ref, names):
        return _add_axera(ref, models, settings, progress)
    first = resolve_gguf(ref, settings, progress)
    target = _vacant(models, first.name)
    copy_files({_plain(name): first.with_name(name) for name in split_parts(first.name)}, target.parent, progress)
    return target


def copy_files(sources: Mapping[str, Path], folder: Path, progress: OnProgress) -> None:
    """The contents and not the links, since the hub's cache is made of links."""
    check_disk(folder, sum(source.stat().st_size for source in sources.values()))
    for name, source in sources.items():
        progress(Progress(Message("Copying {name}", name=name)))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)


def _add_axera(ref: LocalRef | HubRef, models: Path, settings: Settings, progress: OnProgress) -> Path:
    """Whatever the source's layout, the layers go at the top, and the Hugging Face files in `tokenizer/`."""
    hub = Hub.from_settings(settings)
    top, parts, own = find_build(ref, hub)
    if parts.tokenizer_directory is None and not settings.tokenizer:
        raise WorkbenchError("This Axera model has no tokenizer.json. Name the original model with --tokenizer.")
    tokenizer = _tokenizer_files(model_ref(settings.tokenizer) if settings.tokenizer else own, hub, progress)
    if isinstance(top, Path):
        root, name = top, (top / parts.directory).resolve().name
    else:
        root, name = hub.fetch(top, parts.weights, progress=progress), top.repo.partition("/")[2]
    target = _vacant(models, name)
    copy_files({posixpath.basename(name): root / name for name in parts.weights}, target, progress)
    copy_files(tokenizer, target / "tokenizer", progress)
    configs = {"config.json": parts.package, "post_config.json": parts.sampling, "tokenizer/config.json": parts.model}
    for name, config in configs.items():
        if config:
            (target / name).write_text(json.dumps(config, indent=2))
    axera.prepare(LocalRef(target), msgspec.structs.replace(settings, tokenizer=None))  # as the kiosk will
    return target


def _tokenizer_files(ref: LocalRef | HubRef, hub: Hub, progress: OnProgress) -> dict[str, Path]:
    if isinstance(ref, HubRef):
        inside = posixpath.dirname(ref.path) if ref.path.endswith(".json") else ref.path
        ref = LocalRef(fetch_tokenizer_files(replace(ref, path=inside), hub, progress)[0] / inside)
    main = ref.path / "tokenizer.json" if ref.path.is_dir() else ref.path
    files = {"tokenizer.json": main} | {name: main.with_name(name) for name in CONFIG_FILES}
    return {name: path for name, path in files.items() if path.is_file()}


def _vacant(models: Path, name: str) -> Path:
    """Two models of one name keep it, since visitors see it, and the second gets a numbered folder."""
    target, number = models / _plain(name), 1
    while target.exists():
        number += 1
        target = models / str(number) / _plain(name)
    return target


def _plain(name: str) -> str:
    """A name that any file system takes, and that SHA256SUMS need not escape."""
    return re.sub(r"[^\w.-]", "-", name)
