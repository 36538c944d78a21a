"""Notes down what a result depends on: its files' hashes, the engine's settings and the machine. Never a key."""

import importlib.metadata
import platform
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from workbench.chat.model_names import server_of, split_served_name
from workbench.checkpoints.checksums import sha256_of
from workbench.core.machine import device_name, usable_threads
from workbench.core.progress import no_progress
from workbench.errors import WorkbenchError
from workbench.models.files import LocalFile
from workbench.models.hub import Hub
from workbench.models.locate import locate, read_ref
from workbench.models.refs import names_server
from workbench.runs.outcome import Outcome
from workbench.runs.saved import HashedFile, SavedRun, as_plain, from_plain, lasting
from workbench.settings import ENGINE_SETTINGS, Settings

# Named one by one, so that a setting which holds a secret cannot slip in.
RECORDED_SETTINGS = (
    *ENGINE_SETTINGS,
    *("prefill_chunk", "image_tokens", "prefix_cache_bytes", "system_prompt"),
    *("npu_provider", "npu_device", "remote_model"),
)
_PACKAGES = ("edge-llm-workbench", "llama-cpp-python", "axengine")


def record(
    kind: str,
    outcome: Outcome,
    result: Mapping[str, Any],
    *,
    models: Sequence[str | Path],
    settings: Settings,
    inputs: Mapping[str, object] | None = None,
    prefer_checkpoint: bool = False,
    earlier: SavedRun | None = None,
) -> SavedRun:
    """A run for `RunStore.save`. An input that is a `Path` is hashed, as each model's weights are.

    `prefer_checkpoint` is for work that took a folder's safetensors although there are GGUFs beside them.
    `earlier` is the same run when it was less far along: this one takes its place, and no file is read twice.
    """
    refs, given, now = [lasting(str(ref)) for ref in models], dict(inputs or {}), datetime.now(UTC)
    paths = [(ref, path) for ref in dict.fromkeys(refs) for path in _weights(ref, settings, prefer_checkpoint)]
    paths += [(name, path) for name, path in given.items() if isinstance(path, Path) and path.is_file()]
    hashed = {(file.given_as, file.name): file for file in earlier.files} if earlier else {}
    run = SavedRun(
        id=earlier.id if earlier else f"{now.astimezone():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
        kind=kind,
        created=now,
        models=refs,
        inputs={name: value.name if isinstance(value, Path) else value for name, value in given.items()},
        files=[hashed.get((name, path.name)) or _hashed(name, path) for name, path in paths],
        settings={name: getattr(settings, name) for name in RECORDED_SETTINGS},
        machine=_machine(),
        result=result,
        outcome=outcome,
    ).judged(outcome, result)
    addresses = [split_served_name(ref)[0] for ref in refs if names_server(ref)]
    return from_plain(_fit_to_keep(as_plain(run), sorted(addresses, key=len, reverse=True)))


def is_as_measured(run: SavedRun, ref: str, settings: Settings, *, quickly: bool = False) -> bool:
    """Whether the model's files are still those of the run. `quickly` trusts a file that is older than the run."""
    recorded = {file.name: file for file in run.files if file.given_as == ref}
    present = {path.name: path for path in _weights(ref, settings, prefer_checkpoint=run.kind == "compare")}

    def is_same(path: Path, file: HashedFile) -> bool:
        status = path.stat()
        if status.st_size != file.bytes:
            return False
        return (quickly and status.st_ctime < run.created.timestamp()) or _hashed(ref, path) == file

    return not recorded or all(name in present and is_same(present[name], file) for name, file in recorded.items())


def _hashed(given_as: str, path: Path) -> HashedFile:
    return HashedFile(given_as, path.name, path.stat().st_size, sha256_of(LocalFile(path), no_progress))


def _weights(ref: str, settings: Settings, prefer_checkpoint: bool) -> Iterator[Path]:
    hub = replace(Hub.from_settings(settings), offline=True)  # whatever was run is on this machine by now
    with suppress(WorkbenchError):  # a server has no files, nor has a model that could not be loaded
        found = locate(read_ref(ref, settings), hub, prefer_checkpoint=prefer_checkpoint)
        yield from filter(None, (found.listing[name].path for name in found.weights if name in found.listing))


def _machine() -> dict[str, Any]:
    facts = {
        "device": device_name(),
        "system": f"{platform.system()} {platform.machine()}",
        "usable_cores": usable_threads(),
        "memory_bytes": psutil.virtual_memory().total,
        "python": platform.python_version(),
    }
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            facts[package] = importlib.metadata.version(package)
    return facts


def _fit_to_keep(value: Any, addresses: Sequence[str]) -> Any:
    """Cuts each server's address down to its host, since the rest may hold a key, and mends half surrogate pairs."""
    if isinstance(value, dict):
        return {_fit_to_keep(name, addresses): _fit_to_keep(part, addresses) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_fit_to_keep(part, addresses) for part in value]
    if isinstance(value, str):
        for address in addresses:
            value = value.replace(address, server_of(address))
        return value.encode(errors="replace").decode()
    return value
