"""Making a folder that appears whole or not at all, and never in place of something else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.core.staging import remove_leftovers, scratch_folder
from workbench.errors import WorkbenchError
from workbench.settings import Settings


@contextmanager
def new_folder(target: Path, settings: Settings) -> Iterator[Path]:
    """An empty folder to fill. It becomes `target`, which may be an empty folder, if the block ends well."""
    target = target.resolve()
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise WorkbenchError("{path} already exists. Choose another name, or remove it first.", path=str(target))
    if target == Path.cwd() or target.is_mount():  # neither can be replaced by a rename
        raise WorkbenchError("{path} is in use. Name a new folder inside it.", path=str(target))
    remove_leftovers(settings)
    try:
        with scratch_folder(target.parent, settings.cache) as scratch:
            draft = scratch / "new"
            draft.mkdir()
            yield draft
            for path in filter(Path.is_file, draft.rglob("*")):  # a stick may be pulled as soon as we are done
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            draft.rename(target)  # fails if something was put there meanwhile
    except OSError as error:
        raise WorkbenchError(
            "Cannot write {path}: {reason}. Check the folder and its free space.",
            path=str(target),
            reason=error.strerror or str(error),
        ) from error
