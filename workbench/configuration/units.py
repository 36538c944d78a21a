"""Amounts that are typed with a unit."""

import re
import unicodedata
from decimal import Decimal

# A comma before three digits could separate thousands or decimals, so it is not accepted.
_NUMBER = r"(\d{1,15}(?:,\d{1,2}|\.\d{1,9})?) *"
_SIZE = re.compile(_NUMBER + r"(?:([kmgt])(i?)b?|b)", re.ASCII)
_TIME = re.compile(_NUMBER + r"(s|secs?|seconds?|m|mins?|minutes?|h|hours?)?", re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600}


def plain_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()  # also no-break spaces and full-width digits


def bytes_in(text: str) -> int | None:
    """Of "4 GB", "512MiB" or "1,5g". None for anything else, such as a number with no unit."""
    if not (match := _SIZE.fullmatch(plain_text(text))):
        return None
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(Decimal(number.replace(",", ".")) * (1024 if binary else 1000) ** power)


def seconds_in(text: str) -> float | None:
    """Of "30s", "2 min" or "2,5"."""
    if not (match := _TIME.fullmatch(plain_text(text))):
        return None
    return float(match[1].replace(",", ".")) * _SECONDS[(match[2] or "s")[0]]
