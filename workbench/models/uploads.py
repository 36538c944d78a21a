"""Putting an uploaded model's files together under a name of its own, and keeping it where the profile allows."""

import filecmp
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from workbench.core.archives import unpack
from workbench.core.policy import Policy
from workbench.core.progress import OnProgress, Progress
from workbench.core.staging import check_disk, staged
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.config import text
from workbench.models.file_names import SHARD, SPLIT
from workbench.models.files import LocalFile, list_folder
from workbench.models.formats import gguf_file
from workbench.models.formats.bad_files import HEAD_BYTES, is_archive, refuse_impostor
from workbench.models.hub import Hub
from workbench.models.identify import identify
from workbench.models.locate import Located, locate
from workbench.models.refs import LocalRef
from workbench.models.side_files import SideFiles
from workbench.models.store import file_stem, named_paths, uploads_folder
from workbench.settings import Settings

# Names that tools give to any model, and that therefore tell none apart.
_GENERIC_NAME = re.compile(r"(ggml-)?model([-_.].*)?|consolidated|weights|pytorch_model|archive|", re.IGNORECASE)
_ARCHIVE_SUFFIX = re.compile(r"(\.tar)?\.(zip|tar|tgz|gz|bz2|xz)$", re.IGNORECASE)
_DEPTH = 8


def receive_upload(files: Sequence[Path], scratch: Path, settings: Settings, progress: OnProgress) -> LocalRef:
    """Where to open an upload.

    In the local profile a whole model is kept, and joins the list of models. Anything else lies under `scratch`,
    which only its visitor knows and the caller removes, so that a damaged file can still be inspected.
    """
    policy = Policy(settings)
    policy.check_upload()
    folder, archive_name = _gather(files, Path(tempfile.mkdtemp(dir=scratch)), settings, progress)
    lone_file = folder / files[0].name if len(files) == 1 and not archive_name else None
    try:
        found = locate(LocalRef(folder), Hub(offline=True))
        identity = identify(found, settings.limits.header_bytes)
        name = _real_name(found, archive_name, settings)
    except WorkbenchError:
        return LocalRef(lone_file or folder)  # opening it says what is wrong
    if policy.is_local and identity.is_model and identity.complete:
        progress(Progress(Message("Keeping {name}", name=name)))
        return LocalRef(_keep(folder, found, name, settings))
    return LocalRef(lone_file or folder.rename(folder.with_name(name)))


def _gather(files: Sequence[Path], parent: Path, settings: Settings, progress: OnProgress) -> tuple[Path, str]:
    """A folder with the files side by side, as shards must lie, and the name of the archive that they came in."""
    if not files:
        raise WorkbenchError("No file arrived. Upload a model's files.")
    first = files[0]
    head = LocalFile(first).read(0, HEAD_BYTES)[0]
    if len(files) == 1 and is_archive(head):
        refuse_impostor(first.name, head)  # torch's pickles are zip files too
        progress(Progress(Message("Unpacking {name}", name=first.name)))
        (folder := parent / first.name).mkdir()
        unpack(first, folder, settings.limits.unpacked_bytes)
        return folder, _ARCHIVE_SUFFIX.sub("", first.name) or first.name
    # Until the files have been read, messages call them all by the largest one's name.
    (folder := parent / file_stem(max(files, key=os.path.getsize).stem)).mkdir()
    for file in files:
        if (link := folder / file.name).is_symlink():
            raise WorkbenchError("Two of the files are called {name}. Upload one model at a time.", name=file.name)
        link.symlink_to(file)
    return folder, ""


def _real_name(found: Located, archive_name: str, settings: Settings) -> str:
    """The first name that says something: the archive's, the file's, or one that the model gives itself."""
    part = SPLIT.fullmatch(found.entry) or SHARD.fullmatch(found.entry)
    names = [archive_name, part["stem"] if part else re.sub(r"\.(gguf|safetensors.*)$", "", found.entry, flags=re.I)]
    if found.format == "gguf":
        metadata = gguf_file.read_header(found.files[found.entry], settings.limits.header_bytes).metadata
        names += [text(metadata, "general.name"), text(metadata, "general.architecture")]
    else:
        beside = SideFiles(found.files)
        config = beside.model_config()
        names += [beside.text("MODEL_ID.txt").strip(), text(config, "_name_or_path"), text(config, "model_type")]
    stems = (file_stem(name.rstrip("/")) for name in names)
    return next((stem for stem in stems if not _GENERIC_NAME.fullmatch(stem)), "model")


def _keep(folder: Path, found: Located, name: str, settings: Settings) -> Path:
    uploads, files = uploads_folder(settings), list(list_folder(folder, _DEPTH))
    for earlier in uploads.glob(f"{name}*/"):
        if _same_contents(folder, earlier):
            return earlier
    if any(named.name == name for named in named_paths(settings)):
        name = f"{name}-{secrets.token_hex(2)}"  # not a count, which would read as a version: llama-2
    with staged(uploads / name, settings.cache) as draft:
        for file in files:
            _link_or_copy((folder / file).resolve(), draft / _kept_as(file, found, name))
    return uploads / name


def _kept_as(file: str, found: Located, name: str) -> Path:
    """A GGUF's variants are named after its file, so the file takes the upload's name."""
    path = Path(file)
    if found.format == "gguf" and file in found.weights:
        part = SPLIT.fullmatch(path.name)
        return path.with_name(name + (path.name.removeprefix(part["stem"]) if part else ".gguf"))
    return path


def _same_contents(one: Path, other: Path) -> bool:
    """Files are paired by size, since keeping an upload may have renamed some."""
    ours, theirs = (
        sorted((folder / file for file in list_folder(folder, _DEPTH)), key=os.path.getsize) for folder in (one, other)
    )
    return len(ours) == len(theirs) and all(filecmp.cmp(a, b, shallow=False) for a, b in zip(ours, theirs, strict=True))


def _link_or_copy(source: Path, target: Path) -> None:
    """A second name for the file costs no space and outlives the first, but cannot cross to another disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        target.hardlink_to(source)
        return
    check_disk(target, source.stat().st_size)
    shutil.copyfile(source, target)
