"""Sizes as people type them, for memory and for files."""

from workbench.configuration.units import bytes_in, plain_text
from workbench.errors import WorkbenchError


def parse_size(text: str) -> int:
    """The bytes in "4 GB", "512MiB" or "1,5g". A number with no unit is refused, since 512 could mean MB or GB."""
    if size := bytes_in(text):
        return size
    if bytes_in(f"{text}MB") is not None:
        raise WorkbenchError("The size '{text}' has no unit. Write {text}MB or {text}GB.", text=plain_text(text))
    raise WorkbenchError("'{text}' is not a size. Give one such as 4GB or 512MiB.", text=text[:40])
