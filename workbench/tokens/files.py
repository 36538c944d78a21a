"""Getting a model's tokenizer and config files from the hub, and never its weights."""

import hashlib
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.messages import Message
from workbench.models.hub import Hub, HubError, MissingFileError
from workbench.models.refs import HubRef, has_quant

CONFIG_FILES = (
    "config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
)
VOCABULARY_FILES = (
    "tokenizer.model",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "source.spm",
    "target.spm",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "added_tokens.json",
)
KEPT_ON_DISK = 16


def fetch_tokenizer_files(ref: HubRef | str, hub: Hub, progress: OnProgress = no_progress) -> tuple[Path, list[str]]:
    """The repository's folder on this machine, and the names in it of all that counting reads."""
    ref = HubRef(ref) if isinstance(ref, str) else ref
    inside = f"{ref.path}/" if ref.path else ""
    names = [inside + name for name in (*CONFIG_FILES, "tokenizer.json")]
    folder = hub.fetch(ref, [], names, progress)
    if not (folder / names[-1]).is_file():
        vocabularies = [inside + name for name in VOCABULARY_FILES]
        folder = hub.fetch(ref, [], vocabularies, progress)
        if not any((folder / name).is_file() for name in vocabularies):
            folder = hub.fetch(ref, [names[-1]], progress=progress)  # raises the reason why it cannot be had
        names += vocabularies
    return folder, [name for name in names if (folder / name).is_file()]


def pick_gguf(names: list[str], quant: str = "") -> str | None:
    """Every quantization has the same vocabulary, and a split file has it in its first part."""
    models = [name for name in sorted(names) if name.lower().endswith(".gguf") and "mmproj" not in name.lower()]
    return next((name for name in models if not quant or has_quant(name, quant)), None)


@dataclass(frozen=True)
class Shelf:
    """A folder for each of the last few repositories: GGUF vocabularies, and whatever visitors made us download."""

    root: Path

    def place(self, ref: HubRef) -> Path:
        return self.root / hashlib.sha256(repr(ref).encode(errors="replace")).hexdigest()[:24]

    def tidy(self, newest: HubRef) -> None:
        if self.place(newest).is_dir():
            self.place(newest).touch()
            for old in sorted(self.root.iterdir(), key=_modified)[:-KEPT_ON_DISK]:
                shutil.rmtree(old, ignore_errors=True)


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:  # another visitor's look-up has just removed it
        return 0


def fetch_gguf_vocabulary(ref: HubRef, hub: Hub, folder: Path, max_bytes: int, progress: OnProgress) -> Path:
    """A GGUF that llama.cpp can take a vocabulary from: the model if it is here, or else its header alone."""
    from workbench.models.formats.gguf_file import read_header, split_parts

    target = folder / "vocabulary.gguf"
    if target.is_file():
        return target
    if not (name := ref.path if ref.path.lower().endswith(".gguf") else pick_gguf(hub.list_files(ref), ref.quant)):
        if ref.quant:
            raise HubError("{repo} has no GGUF file of type {quant}. Check the type.", repo=ref.repo, quant=ref.quant)
        raise MissingFileError("{repo} has no tokenizer.json and no GGUF file.", repo=ref.repo)
    name = split_parts(name)[0]
    if whole := hub.cached(ref, name):
        return whole
    recorder = _Recorder(hub, replace(ref, path=""), name, progress)
    read_header(recorder, max_bytes)
    header = recorder.data
    header[8:16] = bytes(8)  # no tensors, so that llama.cpp does not look for their data
    header = header.replace(b"split.count", b"spilt.count").replace(b"split.tensors", b"spilt.tensors")  # nor parts
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as partial:
        partial.write(header)
    return Path(partial.name).replace(target)


@dataclass
class _Recorder:
    """A file on the hub that keeps what is read of it, which is always its beginning."""

    hub: Hub
    ref: HubRef
    name: str
    progress: OnProgress
    path: None = None
    data: bytearray = field(default_factory=bytearray)

    def read(self, start: int, length: int) -> tuple[bytes, int]:
        self.progress(Progress(Message("Reading {name}", name=self.name)))
        content, size = self.hub.read_range(self.ref, self.name, start, length)
        self.data[start : start + len(content)] = content
        return content, size
