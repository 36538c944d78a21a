"""A folder's SHA256SUMS, in the format that `sha256sum --check` reads."""

import hashlib
import re
from pathlib import Path

from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import WorkbenchError
from workbench.messages import Message

FILE_NAME = "SHA256SUMS"
_LINE = re.compile(r"(?P<digest>[0-9a-fA-F]{64}) [ *](?P<name>.+)")


def write_checksums(folder: Path, progress: OnProgress = no_progress) -> None:
    """Of every file that is in the folder now."""
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    lines = [f"{_digest(folder, name, progress)}  {name}\n" for name in names]
    (folder / FILE_NAME).write_text("".join(lines), encoding="utf-8")


def check_files(folder: Path, progress: OnProgress = no_progress) -> dict[str, str]:
    """Each listed file, and whether it is "intact", "changed" or "missing"."""
    if not (folder / FILE_NAME).is_file():
        raise WorkbenchError("{path} has no SHA256SUMS. Name a folder that `workbench bundle` wrote.", path=str(folder))
    text = (folder / FILE_NAME).read_text(encoding="utf-8-sig", errors="replace")
    lines = [line for line in text.splitlines() if line.strip()]
    entries = [entry for line in lines if (entry := _LINE.fullmatch(line)) and _stays_inside(entry["name"])]
    if not entries or len(entries) < len(lines):
        raise WorkbenchError("The SHA256SUMS of {path} is damaged. Copy the bundle again.", path=str(folder))

    def state(name: str, digest: str) -> str:
        if not (folder / name).is_file():
            return "missing"
        return "intact" if _digest(folder, name, progress) == digest.lower() else "changed"

    return {entry["name"]: state(entry["name"], entry["digest"]) for entry in entries}


def _stays_inside(name: str) -> bool:
    return not name.startswith("/") and ".." not in name.split("/")


def _digest(folder: Path, name: str, progress: OnProgress) -> str:
    progress(Progress(Message("Computing the checksum of {name}", name=name)))
    with (folder / name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
