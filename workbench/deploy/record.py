"""A bundle's bundle.json: what its content is, and how that did on the cases. An update carries the next one."""

import re
from pathlib import Path
from typing import Annotated

import msgspec

from workbench.deploy.bundle_settings import CONFIG_NAME, ORIGINAL_CONFIG, changed_settings
from workbench.deploy.checksums import digests
from workbench.deploy.proof import Proof
from workbench.errors import WorkbenchError

RECORD_NAME = "bundle.json"
VERSION = 1
MODELS, PAGE = "models/", "page/"
_CONTENT_NAME = rf"\A(({MODELS}|{PAGE})(?!(.*/)?\.\.(/|\Z)).+|{re.escape(ORIGINAL_CONFIG)})\Z"


class Packages(msgspec.Struct, frozen=True):
    release: str
    formats: frozenset[str]
    """Of the models that they can run."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    id: str
    """Random, and the same through every update, so that one kiosk's update cannot be applied to another."""
    content: dict[Annotated[str, msgspec.Meta(pattern=_CONTENT_NAME)], str]
    """The SHA-256 of each file that an update may replace."""
    packages: Packages | None = None
    proof: Proof | None = None

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self, order="deterministic"))


class _Versioned(msgspec.Struct):
    version: int


def read_record(folder: Path, called: Path | None = None) -> Record:
    """`called` is the file that the folder was unpacked from."""
    name = str(called or folder)
    try:
        content = (folder / RECORD_NAME).read_bytes()
        if msgspec.json.decode(content, type=_Versioned).version > VERSION:
            raise WorkbenchError("{name} was written by a newer release. Upgrade the workbench.", name=name)
        return msgspec.json.decode(content, type=Record)
    except (OSError, msgspec.MsgspecError) as error:
        raise WorkbenchError(
            "{name} has no readable bundle.json. Name a bundle or an update that this release wrote.", name=name
        ) from error


def content_of(folder: Path, known: dict[str, str]) -> dict[str, str]:
    """`known` has the checksums of the models, which take long to compute."""
    small = [ORIGINAL_CONFIG, *(path.relative_to(folder).as_posix() for path in folder.glob(f"{PAGE}**/*"))]
    models = {name: digest for name, digest in known.items() if name.startswith(MODELS)}
    return models | digests(folder, small)


def edits_in(folder: Path) -> dict[str, tuple[object, object]]:
    """Each setting, or file that one names, that was edited since it was bundled: as it was, and as it is."""
    if not (folder / RECORD_NAME).exists():  # release 0.1 kept no original to compare with
        return {}
    page = {name: digest for name, digest in read_record(folder).content.items() if name.startswith(PAGE)}
    now = digests(folder, page)
    files = {
        name: ("as bundled", "changed" if name in now else "missing") for name in page if now.get(name) != page[name]
    }
    return {**changed_settings(folder / ORIGINAL_CONFIG, folder / CONFIG_NAME), **files}
