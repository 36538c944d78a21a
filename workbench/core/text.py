"""Text where it enters: reading a file of it, and making it safe to encode."""

import io
import re
from pathlib import Path

from workbench.core.formatting import format_bytes
from workbench.errors import LimitError, WorkbenchError

_HALF_OF_A_PAIR = re.compile(r"[\ud800-\udfff]")


def clean_text(text: str) -> str:
    """JSON and browsers can spell half of a UTF-16 pair. It has no UTF-8 form, and no tokenizer takes it."""
    return text if text.isascii() else _HALF_OF_A_PAIR.sub("\ufffd", text)


def read_text(path: Path, limit: int) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise WorkbenchError("Cannot read {name}: {reason}.", name=path.name, reason=error.strerror) from error
    if len(content) > limit:
        raise LimitError(
            "{name} is over the limit of {limit}. Use a part of it.", name=path.name, limit=format_bytes(limit)
        )
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise WorkbenchError("{name} is not UTF-8 text. Save it as UTF-8 and try again.", name=path.name)
    return text
