"""What a user means by a model reference: a path, a place on the Hugging Face Hub, or a server's address."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from workbench.errors import WorkbenchError

_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<quant>[\w.-]+)|/(?P<path>.+?))?/?", re.ASCII)
_FILE_SUFFIXES = (".gguf", ".safetensors", ".json", ".bin", ".pt", ".zip", ".gz")


@dataclass(frozen=True)
class LocalRef:
    path: Path


@dataclass(frozen=True)
class HubRef:
    repo: str
    path: str = ""
    """A file or folder inside the repository."""
    quant: str = ""
    """The part after the colon in `owner/name:Q4_K_M`."""
    revision: str | None = None
    anonymous: bool = False
    """A visitor named it, so it gets neither the operator's token nor what the operator has downloaded."""

    def __str__(self) -> str:
        return self.repo + (f":{self.quant}" if self.quant else "") + (f"/{self.path}" if self.path else "")


@dataclass(frozen=True)
class RemoteRef:
    url: str


Ref = LocalRef | HubRef | RemoteRef


def parse_ref(text: str | os.PathLike[str], *, allow_local: bool = True) -> Ref:
    """Read a reference as people type or paste it. With `allow_local` off, the disk is not looked at."""
    typed = os.fspath(text).strip().strip("\"'")
    if not typed:
        raise WorkbenchError("Name a model: a file, a folder or a hub id such as owner/name.")
    path = os.path.expanduser(typed)  # noqa: PTH111 - the os.path forms never raise on odd text
    if allow_local and os.path.exists(path):  # noqa: PTH110
        return LocalRef(Path(path).absolute())
    if typed.lower().startswith(tuple(f"{host}/" for host in _HUB_HOSTS)):
        typed = f"https://{typed}"
    if typed.lower().startswith(("http://", "https://")):
        return _parse_address(typed)
    if ref := _parse_hub_id(typed):
        return ref
    raise WorkbenchError(
        "There is no file or folder at {ref}, and it is not a hub id (owner/name). Check the spelling.", ref=typed
    )


def names_server(text: str) -> bool:
    try:
        return isinstance(parse_ref(text, allow_local=False), RemoteRef)
    except WorkbenchError:
        return "://" in text  # a mistyped address may still hold a key


def _parse_hub_id(text: str, revision: str | None = None) -> HubRef | None:
    match = _HUB_ID.fullmatch(text)
    # "models/x.gguf" is a mistyped path, while "owner/x-GGUF" is a repository.
    if not match or match["repo"].endswith(_FILE_SUFFIXES) or ".." in text.split("/"):
        return None
    return HubRef(match["repo"], match["path"] or "", match["quant"] or "", revision)


def _parse_address(text: str) -> Ref:
    try:
        address = urlsplit(text)
    except ValueError as error:
        raise WorkbenchError("That is not a valid address. Check the host and the port.") from error
    if address.hostname not in _HUB_HOSTS:
        return RemoteRef(text.rstrip("/"))
    parts = [unquote(part) for part in address.path.split("/") if part]
    revision = None
    if len(parts) >= 4 and parts[2] in ("blob", "resolve", "tree", "raw"):
        revision = None if parts[3] == "main" else parts[3]
        parts = parts[:2] + parts[4:]
    else:
        parts = parts[:2]
    if (ref := _parse_hub_id("/".join(parts), revision)) and ".." not in (revision or ""):
        return ref
    raise WorkbenchError("{ref} does not name a model. Paste the address of a model's page or file.", ref=text)
