"""Writing large outputs so that they appear whole or not at all, and clearing up after a process that was killed.

Work happens in a hidden folder beside the target. A note in the cache names that folder, and its writer holds a lock
on the note, which the system drops however the writer ends. So a note that can be locked marks a leftover.
"""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workbench.core.formatting import format_bytes
from workbench.errors import WorkbenchError
from workbench.settings import Settings

_NOTES = "unfinished"
_PREFIX = ".workbench-unfinished-"


def check_disk(target: Path, needed: int) -> None:
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if (free := shutil.disk_usage(folder).free) < needed:
        raise WorkbenchError(
            "Writing {name} needs {needed}, and its disk has {free} free. Free some space, or write elsewhere.",
            name=target.name,
            needed=format_bytes(needed),
            free=format_bytes(free),
        )


@contextmanager
def staged(target: Path, cache: Path, *, replace: bool = False) -> Iterator[Path]:
    """A path at which to make a file or a folder. It becomes `target` if the block ends without an error."""
    try:
        with scratch_folder(target.absolute().parent, cache) as folder:
            draft = folder / "new"
            yield draft
            _flush(draft)
            if not replace:
                check_vacant(target)
            elif os.path.lexists(target) and (target.is_dir() or draft.is_dir()):
                target.rename(folder / "old")
            draft.replace(target)
    except OSError as error:
        raise WorkbenchError(
            "Cannot write {name}: {reason}. Check the folder and its free space.",
            name=target.name,
            reason=error.strerror or str(error),
        ) from error


def check_vacant(target: Path) -> None:
    if os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
        raise WorkbenchError(
            "{path} already exists. Choose another name, or allow overwriting (--overwrite).", path=str(target)
        )


@contextmanager
def scratch_folder(parent: Path, cache: Path) -> Iterator[Path]:
    """An empty folder in `parent`, removed when the block ends, or else by `remove_leftovers`."""
    token = secrets.token_hex(8)
    folder, note = parent / f"{_PREFIX}{token}", cache / _NOTES / token
    note.parent.mkdir(parents=True, exist_ok=True)
    with note.open("xb", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(os.fsencode(folder))
            folder.mkdir(parents=True)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            note.unlink(missing_ok=True)


def remove_leftovers(settings: Settings) -> None:
    """Delete what killed conversions and quantizations left behind. Work that is still running is not touched."""
    for note in (settings.cache / _NOTES).glob("*"):
        with suppress(OSError), note.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folder = Path(os.fsdecode(file.read()))
            if folder.name == f"{_PREFIX}{note.name}":  # else its writer has yet to lock it and fill it in
                with suppress(FileNotFoundError):
                    shutil.rmtree(folder)
                note.unlink()


def _flush(path: Path) -> None:
    """Boards lose power, and a rename can reach the disk before the data does."""
    for written in filter(Path.is_file, [path, *path.rglob("*")]):
        with written.open("rb") as file:
            os.fsync(file.fileno())
