"""Applying an update on the kiosk, whole or not at all.

The next bundle is built and checked beside this one, from hard links and the update's files. One system call then
exchanges the two folders, so a power cut at any moment leaves one of them, complete. The way back is an update too,
written into the new folder before the exchange.
"""

import ctypes
import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from workbench.configuration.update import updated_text
from workbench.core.archives import unpack
from workbench.core.progress import OnProgress, no_progress
from workbench.core.staging import naming_failures, remove_leftovers, scratch_folder
from workbench.deploy import checksums
from workbench.deploy.bundle_settings import CONFIG_NAME, ORIGINAL_CONFIG, changed_settings, check_named_files
from workbench.deploy.record import MODELS, PAGE, RECORD_NAME, Record, read_record
from workbench.deploy.update import pack
from workbench.errors import WorkbenchError
from workbench.settings import Settings, load_settings

WAY_BACK = "previous.update"
_WRITTEN_ANEW = (CONFIG_NAME, RECORD_NAME, WAY_BACK, checksums.FILE_NAME)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass(frozen=True)
class Applied:
    changed: list[str] = field(default_factory=list)
    """Files and settings. Empty if the bundle already had this content."""
    kept: list[str] = field(default_factory=list)
    """Those that the update would have changed, and that stay as they were edited here."""


def undo_update(bundle: Path, settings: Settings, progress: OnProgress = no_progress) -> Applied:
    if not (bundle / WAY_BACK).is_file():
        raise WorkbenchError("{path} has had no update, so there is none to undo.", path=str(bundle))
    return apply_update(bundle, bundle / WAY_BACK, settings, progress)


def apply_update(bundle: Path, update: Path, settings: Settings, progress: OnProgress = no_progress) -> Applied:
    if sys.platform != "linux":
        raise WorkbenchError("An update can be applied only on Linux.")
    bundle = bundle.resolve()
    read_record(bundle)
    remove_leftovers(settings)
    with naming_failures(bundle), _locked(bundle.parent), scratch_folder(bundle.parent, settings.cache) as scratch:
        old, given, draft = read_record(bundle), scratch / "given", scratch / "next"
        unpack(update, given, settings.limits.unpacked_bytes)
        new = read_record(given, called=update)
        if new.id != old.id:
            raise WorkbenchError("{name} is an update for another bundle. Make one from this one.", name=update.name)
        if new.content == old.content:
            return Applied()
        edited = _gather_files(bundle, given, draft, old, new)
        _check_content(draft, {name: digest for name, digest in new.content.items() if name not in edited}, progress)
        of_settings = _merge_settings(bundle, draft)
        _write_records(bundle, draft, old, new)
        _flush_all(draft)
        _exchange(draft, bundle)
    differing = [name for name in old.content | new.content if old.content.get(name) != new.content.get(name)]
    changed = [name for name in differing if name not in (*edited, ORIGINAL_CONFIG)]
    return Applied([*changed, *of_settings.changed], [*sorted(edited.intersection(differing)), *of_settings.kept])


def _gather_files(bundle: Path, given: Path, draft: Path, old: Record, new: Record) -> set[str]:
    """Returns the files under page/ that were edited or added here. They stay, as does all that is not content."""
    here = {path.relative_to(bundle).as_posix() for path in bundle.rglob("*") if path.is_symlink() or path.is_file()}
    page = checksums.digests(bundle, [name for name in here if name.startswith(PAGE)])
    edited = {name for name, digest in page.items() if digest != old.content.get(name)}
    staying = here - (old.content.keys() - new.content.keys() - edited) - set(_WRITTEN_ANEW)
    sources = dict.fromkeys(staying, bundle)
    sources |= {name: given for name in new.content.keys() - edited if (given / name).is_file()}
    for name, source in sources.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(source / name, draft / name, follow_symlinks=False)
    return edited


def _check_content(draft: Path, wanted: dict[str, str], progress: OnProgress) -> None:
    found = checksums.digests(draft, wanted, progress)
    if faulty := [name for name in wanted if found.get(name) != wanted[name]]:
        raise WorkbenchError(
            "Nothing was changed: the update needs another {name} than is here. "
            "Apply any earlier update first, or make this one from a copy of this bundle.",
            name=faulty[0],
        )


def _merge_settings(bundle: Path, draft: Path) -> Applied:
    """The kiosk's own file, with its comments and its edits, gets the values that the update changes."""
    edits = changed_settings(bundle / ORIGINAL_CONFIG, bundle / CONFIG_NAME)
    changes = changed_settings(bundle / ORIGINAL_CONFIG, draft / ORIGINAL_CONFIG)
    values = {name: value for name, (_, value) in changes.items() if name not in edits}
    text = updated_text(bundle / CONFIG_NAME, values, Settings.__struct_fields__)
    (draft / CONFIG_NAME).write_bytes(text.encode())
    merged = load_settings(config=draft / CONFIG_NAME, environ={})
    check_named_files(merged)
    for ref in (merged.model, *merged.models):
        if (bundle / ref).exists() and not (draft / ref).exists():  # a path that leads to a file has been made absolute
            raise WorkbenchError(
                "Nothing was changed: the settings were edited to use {name}, which the update removes.", name=ref
            )
    return Applied(list(values), [name for name in changes if name in edits and edits[name][1] != changes[name][1]])


def _write_records(bundle: Path, draft: Path, old: Record, new: Record) -> None:
    others = {name: digest for name, digest in checksums.read_checksums(bundle).items() if name not in old.content}
    models = {name: digest for name, digest in new.content.items() if name.startswith(MODELS)}
    checksums.save_checksums(draft, others | models)
    (draft / RECORD_NAME).write_bytes(new.to_json())
    replaced = [name for name, digest in old.content.items() if new.content.get(name) != digest]
    pack(draft / WAY_BACK, old, bundle, [name for name in replaced if (bundle / name).is_file()])


def _flush_all(draft: Path) -> None:
    """Folders too. Each is made readable by all, since the service runs as a user of its own."""
    for path in (draft, *draft.rglob("*")):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | (0o555 if path.is_dir() else 0o444))
            with _opened(path) as descriptor:
                os.fsync(descriptor)


def _exchange(draft: Path, bundle: Path) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(_AT_FDCWD, os.fsencode(draft), _AT_FDCWD, os.fsencode(bundle), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with _opened(bundle.parent) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
