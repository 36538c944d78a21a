"""Numbers as spreadsheets write them. In 2.048 or 2,048 the mark may be decimal or set off thousands."""

import re

_ONLY_FOR_GROUPING = re.compile(r"[\s'’‘`´ʼ٬_\u200b-\u200f\u2060]")
_NUMBER = re.compile(r"([-+]?)([\d.,]+)([eE][-+]?\d+)?(%?)")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# By decimal mark. Groups of two are India's.
_SPELLINGS = {
    ".": re.compile(r"(?:\d*|\d{1,3}(?:,\d{2,3})*,\d{3})(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|\d{1,3}(?:\.\d{2,3})*\.\d{3})(?:,\d*)?"),
}
OTHER_MARK = {".": ",", ",": "."}


def doubtful_mark(text: str) -> str | None:
    """The mark of a number that can be read in two ways."""
    match = _NUMBER.fullmatch(_tidied(text))
    return match[2][-4] if match and not match[3] and _AMBIGUOUS.fullmatch(match[2]) else None


def proven_mark(text: str) -> str | None:
    """The decimal mark that this cell shows its writer to use, if it shows any."""
    if not (match := _NUMBER.fullmatch(_tidied(text))) or doubtful_mark(text):
        return None
    marks = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(match[2])]
    if len(marks) == 2 and not match[2].isdigit():  # as in 0,125: no group of thousands begins with 0
        return match[2][-4]
    return marks[0] if len(marks) == 1 else None


def read_number(text: str, decimal_mark: str) -> float:
    """Raises ValueError."""
    match = _NUMBER.fullmatch(_tidied(text))
    if not (match and _SPELLINGS[decimal_mark].fullmatch(match[2])):
        raise ValueError(text)
    digits = match[2].replace(OTHER_MARK[decimal_mark], "").replace(",", ".")
    return float(match[1] + digits + (match[3] or "")) / (100 if match[4] else 1)


def _tidied(text: str) -> str:
    return _ONLY_FOR_GROUPING.sub("", text).replace("٫", ",").replace("−", "-")
