"""Writing outputs so that they appear whole or not at all, and clearing up after a process that was killed.

`write_output` is for content that is already in memory, and `staged` for what takes long to make.

Long work happens in a hidden folder beside the target. A note in the cache names that folder, and its writer holds a
lock on the note, which the system drops however the writer ends. So a note that can be locked marks a leftover.
"""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workbench.core.formatting import format_bytes
from workbench.errors import WorkbenchError
from workbench.settings import Settings

_NOTES = "unfinished"
_PREFIX = ".workbench-unfinished-"
_OPEN_STREAMS = ("/dev/std", "/dev/fd/", "/proc/")  # names for a file that the shell has already opened


def write_output(target: Path, content: str | bytes) -> None:
    """Replace `target` in one step, so that a full disk leaves the old file as it was. Line endings are kept."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    with naming_failures(target):
        if str(target).startswith(_OPEN_STREAMS) or (target.exists() and not target.is_file()):
            target.write_bytes(data)  # a pipe or a device must not be replaced by a file
            return
        real = Path(os.path.realpath(target))  # a link stays a link
        if real.exists() and not os.access(real, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        draft = real.with_name(f"{_PREFIX}{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as file:
                with suppress(OSError):  # there may be no old file, and FAT has no permissions
                    shutil.copymode(real, draft)
                file.write(data)
            _flush(draft)
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)


def check_not_an_input(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Refuse to write a result over a file that it is made from. An input may also be a size or a hub id."""
    sources = [source for source in inputs if source and os.path.isfile(source)]  # noqa: PTH113 - never raises
    for output in outputs:
        if output and output.exists() and any(map(output.samefile, sources)):
            raise WorkbenchError("{path} is one of the inputs. Write to another file.", path=str(output))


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
    with naming_failures(target), scratch_folder(target.absolute().parent, cache) as folder:
        draft = folder / "new"
        yield draft
        _flush(draft)
        if not replace:
            check_vacant(target)
        elif os.path.lexists(target) and (target.is_dir() or draft.is_dir()):
            target.rename(folder / "old")
        draft.replace(target)


@contextmanager
def naming_failures(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkbenchError(
            "Cannot write {name}: {reason}. Check the folder and its free space.",
            name=target.name,
            reason=error.strerror or str(error),
        ) from error


@contextmanager
def naming_cache_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkbenchError(
            "Cannot write to the cache of models: {reason}. Set WORKBENCH_CACHE_DIR to a folder that you own.",
            reason=error.strerror,
        ) from error


def check_vacant(target: Path) -> None:
    if os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
        raise WorkbenchError(
            "{path} already exists. Choose another name, or allow overwriting.", path=str(target), flags="--overwrite"
        )


@contextmanager
def scratch_folder(parent: Path, cache: Path) -> Iterator[Path]:
    """An empty folder in `parent`, removed when the block ends, or else by `remove_leftovers`."""
    token = secrets.token_hex(8)
    folder, note = parent / f"{_PREFIX}{token}", cache / _NOTES / token
    with naming_cache_failures():
        note.parent.mkdir(parents=True, exist_ok=True)
        note.touch(exist_ok=False)
    with note.open("wb", buffering=0) as file:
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
