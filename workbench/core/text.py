"""Text where it enters: reading a file of it, and making it safe to encode."""

import codecs
import io
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from workbench.core.formatting import format_bytes
from workbench.errors import LimitError, WorkbenchError

_HALF_OF_A_PAIR = re.compile(r"[\ud800-\udfff]")


def clean_text(text: str) -> str:
    """JSON and browsers can spell half of a UTF-16 pair. It has no UTF-8 form, and no tokenizer takes it."""
    return text if text.isascii() else _HALF_OF_A_PAIR.sub("\ufffd", text)


def read_text(path: Path, limit: int, *, verbatim: bool = False) -> str:
    """`verbatim` keeps Windows line endings and NUL characters, as a count of tokens must."""
    try:
        with path.open("rb") as file:
            return read_stream(file, path.name, limit, verbatim=verbatim)
    except OSError as error:
        raise WorkbenchError("Cannot read {name}: {reason}.", name=path.name, reason=error.strerror) from error


def read_stream(stream: BinaryIO, name: str, limit: int, *, verbatim: bool = False) -> str:
    content = stream.read(limit + 1)
    if len(content) > limit:
        raise LimitError("{name} is over the limit of {limit}. Use a part of it.", name=name, limit=format_bytes(limit))
    # Without a mark to say so, no other encoding is tried: a guessed code page misreads short files unnoticed.
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    with suppress(UnicodeDecodeError):
        text = io.TextIOWrapper(io.BytesIO(content), encoding=encoding, newline="" if verbatim else None).read()
        if verbatim or "\0" not in text:
            return text
    raise WorkbenchError(
        "{name} is not UTF-8 text: it is in an older encoding, such as Windows-1252 or GBK, or it is not text. "
        "Save it as UTF-8. From Excel, save it as 'CSV UTF-8' or as .xlsx.",
        name=name,
    )
