"""Sizes as people type them, for memory and for files."""

import re
import unicodedata
from decimal import Decimal

from workbench.errors import WorkbenchError

# A comma before three digits could separate thousands or decimals, so it is not accepted.
_SIZE = re.compile(r"(\d{1,15}(?:,\d{1,2}|\.\d{1,9})?) *(?:([kmgt])(i?))?(b?)", re.ASCII)


def parse_size(text: str) -> int:
    """The bytes in "4 GB", "512MiB" or "1,5g". A number with no unit is refused, since 512 could mean MB or GB."""
    typed = unicodedata.normalize("NFKC", text).strip().lower()  # also no-break spaces and full-width digits
    if match := _SIZE.fullmatch(typed):
        number, prefix, binary, bytes_unit = match.groups()
        if not prefix and not bytes_unit:
            raise WorkbenchError("The size '{text}' has no unit. Write {text}MB or {text}GB.", text=number)
        power = "kmgt".index(prefix) + 1 if prefix else 0
        if size := int(Decimal(number.replace(",", ".")) * (1024 if binary else 1000) ** power):
            return size
    raise WorkbenchError("'{text}' is not a size. Give one such as 4GB or 512MiB.", text=text[:40])
