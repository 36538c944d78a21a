"""Conversions that are kept: `converted/<which model>-<which state of its files>/`, holding a GGUF and its origin.

A vision model's entry also holds its projector. An entry is renamed into place whole.
One that has been damaged since is made again.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from workbench.convert.converters import Conversion, plan_conversion
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.core.staging import check_disk, naming_cache_failures, staged
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.file_names import own_projector
from workbench.models.store import conversions_folder, file_stem

# Raise this when the converter's output changes: older entries are then converted again.
FORMAT_VERSION = 2
_ORIGIN = "origin.json"


def cached_gguf(
    folder: Path,
    cache: Path,
    *,
    name: str,
    lossless: bool = False,
    half: bool = False,
    offline: bool = False,
    progress: OnProgress = no_progress,
) -> Path:
    """The checkpoint as Q8_0 GGUF, with `half` as F16, or with `lossless` in its own precision.

    Converts only when it has changed. With `offline`, llama.cpp's converter is not downloaded.
    """
    checkpoint = Checkpoint(folder.absolute(), name)
    wanted = None if lossless else "F16" if half else "Q8_0"
    plan = partial(plan_conversion, checkpoint, cache, progress, wanted=wanted, offline=offline)
    return cached_conversion(checkpoint, cache, wanted, plan, progress)


def cached_conversion(
    checkpoint: Checkpoint,
    cache: Path,
    wanted: str | None,
    plan: Callable[[], Conversion],
    progress: OnProgress,
    suffix: str = ".gguf",
) -> Path:
    """The file that `plan` makes of the checkpoint. It is called only if none is kept."""
    entry, name = _entry(checkpoint, cache, wanted), checkpoint.name
    if found := _intact_conversion(entry, suffix):
        return found
    model = entry.name.partition("-")[0]
    conversion = plan()
    file_name = f"{file_stem(name)}-{conversion.type}{suffix}"
    with _turn(entry.with_name(f".{model}.lock"), name, progress):
        if not _intact_conversion(entry, suffix):
            check_disk(entry / file_name, conversion.size)
            with staged(entry, cache, replace=True) as draft:
                draft.mkdir()
                conversion.write(draft / file_name, progress)
                origin = {"version": FORMAT_VERSION, "name": name, "path": str(checkpoint.path)}
                (draft / _ORIGIN).write_text(json.dumps(origin | {"written": _stamp(draft / file_name)}))
            for outdated in set(entry.parent.glob(f"{model}-*")) - {entry}:
                shutil.rmtree(outdated, ignore_errors=True)
    return entry / file_name


def _intact_conversion(entry: Path, suffix: str) -> Path | None:
    """The entry's model, if there is one and it is as it was written."""
    for file in entry.glob(f"*{suffix}"):
        with suppress(WorkbenchError, OSError, ValueError, TypeError, KeyError):
            origin = json.loads(file.with_name(_ORIGIN).read_bytes())
            if origin["written"] == _stamp(file):
                return file
    return None


def _entry(checkpoint: Checkpoint, cache: Path, wanted: str | None) -> Path:
    kind = {"Q8_0": False, None: True}.get(wanted, wanted)  # as in the names of older releases' entries
    model = _digest(str(checkpoint.path.resolve()), checkpoint.name, kind)
    return conversions_folder(cache) / f"{model}-{_digest(FORMAT_VERSION, checkpoint.fingerprint())}"


def _stamp(file: Path) -> str:
    """Changes when anything writes to the file or its projector, and costs nothing to check."""
    files = [file, *filter(Path.exists, [file.with_name(own_projector(file.name))])]
    return ", ".join(f"{one.stat().st_size} bytes at {one.stat().st_mtime_ns}" for one in files)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


@contextmanager
def _turn(path: Path, name: str, progress: OnProgress) -> Iterator[None]:
    """Two processes that want the same conversion take turns, and the second finds it done."""
    lock = FileLock(path)
    with naming_cache_failures():
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress(Progress(Message("Waiting for another process to convert {name}", name=name)))
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
