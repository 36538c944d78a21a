"""What counting keeps of hub models: the headers of GGUF files, and whatever visitors made the server download."""

import hashlib
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from workbench.core.progress import OnProgress, Progress
from workbench.messages import Message
from workbench.models.files import File
from workbench.models.refs import HubRef

KEPT_ON_DISK = 16


@dataclass(frozen=True)
class RecentDownloads:
    """A folder for each of the last few references."""

    root: Path

    def folder_for(self, ref: HubRef) -> Path:
        return self.root / hashlib.sha256(repr(ref).encode(errors="replace")).hexdigest()[:24]

    def remove_old(self, newest: HubRef) -> None:
        if self.folder_for(newest).is_dir():
            self.folder_for(newest).touch()
            for old in sorted(self.root.iterdir(), key=_modified)[:-KEPT_ON_DISK]:
                shutil.rmtree(old, ignore_errors=True)


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:  # another visitor's look-up has just removed it
        return 0


def fetch_gguf_vocabulary(file: File, target: Path, max_bytes: int, progress: OnProgress) -> Path:
    """A GGUF that llama.cpp can take a vocabulary from: the model if it is here, or else its header alone."""
    from workbench.models.formats.gguf_file import read_header

    if file.path or target.is_file():
        return file.path or target
    recorder = _Recorder(file, file.name, progress)
    read_header(recorder, max_bytes)
    header = recorder.data
    header[8:16] = bytes(8)  # no tensors, so that llama.cpp does not look for their data
    header = header.replace(b"split.count", b"spilt.count").replace(b"split.tensors", b"spilt.tensors")  # nor parts
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=target.parent, delete=False) as partial:
        partial.write(header)
    return Path(partial.name).replace(target)


@dataclass
class _Recorder:
    """A file on the hub that keeps what is read of it, which is always its beginning."""

    file: File
    name: str
    progress: OnProgress
    path: None = None
    data: bytearray = field(default_factory=bytearray)

    def read(self, start: int, length: int) -> tuple[bytes, int]:
        self.progress(Progress(Message("Reading {name}", name=self.name)))
        content, size = self.file.read(start, length)
        self.data[start : start + len(content)] = content
        return content, size
