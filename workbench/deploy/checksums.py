"""A folder's SHA256SUMS, in the format that `sha256sum --check` reads."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import WorkbenchError
from workbench.messages import Message

FILE_NAME = "SHA256SUMS"
_LINE = re.compile(r"(?P<digest>[0-9a-fA-F]{64}) [ *](?P<name>.+)")


def write_checksums(folder: Path, progress: OnProgress = no_progress) -> dict[str, str]:
    """Of every file that is in the folder now."""
    found = digests(folder, [path.relative_to(folder).as_posix() for path in folder.rglob("*")], progress)
    save_checksums(folder, found)
    return found


def save_checksums(folder: Path, checksums: Mapping[str, str]) -> None:
    lines = [f"{digest}  {name}\n" for name, digest in sorted(checksums.items())]
    (folder / FILE_NAME).write_text("".join(lines), encoding="utf-8")


def digests(folder: Path, names: Iterable[str], progress: OnProgress = no_progress) -> dict[str, str]:
    """Of those that are files."""
    return {name: _digest(folder, name, progress) for name in names if (folder / name).is_file()}


def check_files(folder: Path, progress: OnProgress = no_progress) -> dict[str, str]:
    """Each listed file, and whether it is "intact", "changed" or "missing"."""
    listed = read_checksums(folder)
    states = {
        name: "intact" if digest == listed[name] else "changed"
        for name, digest in digests(folder, listed, progress).items()
    }
    return dict.fromkeys(listed, "missing") | states


def read_checksums(folder: Path) -> dict[str, str]:
    if not (folder / FILE_NAME).is_file():
        raise WorkbenchError("{path} has no SHA256SUMS. Name a folder that `workbench bundle` wrote.", path=str(folder))
    text = (folder / FILE_NAME).read_text(encoding="utf-8-sig", errors="replace")
    lines = [line for line in text.splitlines() if line.strip()]
    entries = [entry for line in lines if (entry := _LINE.fullmatch(line)) and _stays_inside(entry["name"])]
    if not entries or len(entries) < len(lines):
        raise WorkbenchError("The SHA256SUMS of {path} is damaged. Copy the bundle again.", path=str(folder))

    return {entry["name"]: entry["digest"].lower() for entry in entries}


def _stays_inside(name: str) -> bool:
    return not name.startswith("/") and ".." not in name.split("/")


def _digest(folder: Path, name: str, progress: OnProgress) -> str:
    progress(Progress(Message("Computing the checksum of {name}", name=name)))
    with (folder / name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
