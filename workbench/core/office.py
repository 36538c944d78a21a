"""What Word, Excel and OpenDocument files share: each is a zip of XML, unless it is locked or old."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from workbench.core.formatting import format_bytes
from workbench.errors import LimitError, WorkbenchError

_COMPOUND_FILE = bytes.fromhex("d0cf11e0")


@contextmanager
def opened_office_file(path: Path, limit: int) -> Iterator[BinaryIO]:
    """For a library to parse. `limit` is on the unpacked XML, and any failure inside is reported as damage."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check(file, path.name, limit)
            file.seek(0)
            yield file
    except WorkbenchError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise WorkbenchError("Cannot read {name}: {reason}.", name=path.name, reason=error.strerror) from error
    except Exception as error:  # these libraries raise whatever their parsers meet
        raise damaged(path.name) from error


def damaged(name: str) -> WorkbenchError:
    return WorkbenchError(
        "{name} is damaged, or is not the kind of file that its name says. Open it and save it again.", name=name
    )


def locked(name: str) -> WorkbenchError:
    return WorkbenchError("{name} is locked with a password. Save a copy without one.", name=name)


def old_format(name: str) -> WorkbenchError:
    return WorkbenchError("{name} is in a format that is not read. Save it as .docx, .xlsx or PDF.", name=name)


def _check(file: BinaryIO, name: str, limit: int) -> None:
    if file.read(4) == _COMPOUND_FILE:
        raise locked(name) if "EncryptedPackage".encode("utf-16-le") in file.read(limit) else old_format(name)
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist() if member.filename.endswith(".xml")) > limit:
            raise LimitError(
                "{name} unpacks to more than the limit of {limit}. Give a smaller part of it.",
                name=name,
                limit=format_bytes(limit),
            )
        manifest = "META-INF/manifest.xml"
        if manifest in archive.namelist() and b"encryption-data" in archive.read(manifest):
            raise locked(name)
