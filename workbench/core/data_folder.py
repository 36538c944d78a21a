"""Moving runs and uploaded models out of the cache folder, where release 0.1 kept them and cleaners delete them."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from workbench.core.staging import staged
from workbench.errors import WorkbenchError
from workbench.settings import Settings


def move_out_of_cache(settings: Settings) -> None:
    """What cannot be moved, as from a read-only cache, stays. Those who list runs and models look in both places."""
    if not settings.runs_dir:
        for run in (settings.cache / "runs").glob("[!.]*.json"):
            _move(run, settings.runs / run.name, settings)
    for upload in (settings.cache / "uploads").glob("[!.]*/"):
        if not upload.is_symlink() and _move(upload, target := settings.data / "uploads" / upload.name, settings):
            with suppress(OSError):
                upload.symlink_to(target.absolute())  # saved runs and settings files name it by this path


def _move(source: Path, target: Path, settings: Settings) -> bool:
    if os.path.lexists(target):
        return False
    with suppress(OSError, WorkbenchError):
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.stat().st_dev == target.parent.stat().st_dev:
            source.rename(target)
            return True
        with staged(target, settings.cache) as draft:
            (shutil.copytree if source.is_dir() else shutil.copy2)(source, draft)
        (shutil.rmtree if source.is_dir() else os.unlink)(source)
        return True
    return False
