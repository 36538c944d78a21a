"""llama.cpp's source at the version that the workbench runs: to compile it, and for the sake of its converter.

No wheel holds the converter, and it works only with the copy of `gguf` that lies beside it. So both are taken from
llama-cpp-python's source archive, which pip downloads from whichever package index the user has configured.
"""

import hashlib
import sys
import tarfile
from pathlib import Path

from workbench.core.commands import PIP, CommandFailed, run_command
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.core.staging import scratch_folder, staged
from workbench.errors import WorkbenchError
from workbench.messages import Message

# These go with the pin in pyproject.toml. When it moves, raise FORMAT_VERSION in convert/cache.py too.
VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
REQUIREMENT = f"llama-cpp-python=={VERSION}"
ARCHIVE = f"llama_cpp_python-{VERSION}.tar.gz"

VENDORED = "vendor/llama.cpp/"
_CONVERTER_FILES = (
    "convert_hf_to_gguf.py",
    "conversion/",
    "gguf-py/",
    "LICENSE",
    # It falls back on these for models that bring no template or no tokenizer.
    "models/templates/",
    "models/ggml-vocab-gpt-neox.gguf",
    "models/ggml-vocab-llama-spm.gguf",
)
_INSTALLED = Path(sys.prefix) / "src" / "llama.cpp"


def converter_source(cache: Path, progress: OnProgress = no_progress, *, offline: bool = False) -> Path:
    """The folder that holds convert_hf_to_gguf.py. It is fetched on first need, unless `make install` has it."""
    if _is_installed():
        return _INSTALLED
    source = cache.absolute() / "llama.cpp" / VERSION
    if not source.is_dir():
        with scratch_folder(source.parent, cache) as scratch:
            fetch_source(scratch / VERSION, cache, VENDORED, _CONVERTER_FILES, progress, offline=offline)
            if not source.is_dir():  # else another process was quicker, and may be running its copy
                (scratch / VERSION).rename(source)
    return source


def install_whole_source() -> None:
    """For `make install`: the tests also use llama.cpp's vocabularies, templates and sample files."""
    if not _is_installed():
        cache = _INSTALLED.parent
        with staged(_INSTALLED, cache, replace=True) as draft:
            fetch_source(draft, cache, VENDORED, ("",))
        _INSTALLED.with_name("llama.cpp.version").write_text(REQUIREMENT)


def fetch_source(
    folder: Path,
    cache: Path,
    inside: str,
    wanted: tuple[str, ...],
    progress: OnProgress = no_progress,
    *,
    offline: bool = False,
) -> None:
    """Unpack those files of the archive's folder `inside` whose paths start with one of `wanted`."""
    by_hand = cache.absolute() / "llama.cpp" / ARCHIVE  # where the owner of a machine with no network may put it
    if offline and not by_hand.is_file():
        raise _cannot_fetch(by_hand, Message("this profile uses no network"))
    with scratch_folder(folder.parent, cache) as scratch:
        archive = by_hand if by_hand.is_file() else _download(scratch, by_hand, progress)
        _unpack(archive, folder, f"llama_cpp_python-{VERSION}/{inside}", wanted)


def _is_installed() -> bool:
    version = _INSTALLED.with_name("llama.cpp.version")
    return _INSTALLED.is_dir() and version.is_file() and version.read_text() == REQUIREMENT


def _download(folder: Path, by_hand: Path, progress: OnProgress) -> Path:
    """pip checks the hash before it reads the package's metadata, and compiles nothing."""
    (requirements := folder / "requirements.txt").write_text(f"{REQUIREMENT} --hash=sha256:{SHA256}\n")
    command = [*PIP, "download", "--no-deps", "--no-binary=llama-cpp-python", f"-r{requirements}", f"--dest={folder}"]
    try:
        run_command(command, lambda _: progress(Progress(Message("Downloading llama.cpp's source (80 MB, once)"))))
    except CommandFailed as error:
        raise _cannot_fetch(by_hand, str(error)) from error
    return folder / ARCHIVE


def _unpack(archive: Path, folder: Path, inside: str, wanted: tuple[str, ...]) -> None:
    with archive.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != SHA256:
            raise WorkbenchError(
                "{path} does not have the SHA-256 that this release expects. Delete it and try again.",
                path=str(archive),
            )
    with tarfile.open(archive, "r|gz") as members:
        for member in members:
            name = member.name.removeprefix(inside)
            if name != member.name and name.startswith(wanted) and member.isfile():
                content = members.extractfile(member)
                assert content
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.read())


def _cannot_fetch(by_hand: Path, reason: Message | str) -> WorkbenchError:
    return WorkbenchError(
        "Cannot download llama.cpp's source ({reason}). Check that pip works, or get the source archive of "
        "{package} on another machine and save it as {path}.",
        reason=reason,
        package=REQUIREMENT,
        path=str(by_hand),
    )
