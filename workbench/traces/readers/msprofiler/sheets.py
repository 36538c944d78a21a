"""The exports' tables, from CSV as written or as a spreadsheet saved it again, or from profiler.db."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from math import nan

from workbench.traces.readers.clock import parse_stamp
from workbench.traces.sources import Source

# Each table is told by its columns.
KINDS = {
    "dump": ({"message", "start_time"},),
    "batch": ({"res_list"}, {"batch_type", "batch_size"}),
    "request": ({"http_rid"},),
    "kvcache": ({"device_kvcache_left"}, {"kvcache_usage_rate"}),
}

_MISSING = frozenset({"", "none", "<na>", "n/a", "#n/a", "nan", "null"})
_UNITS = {"microsecond": 1e-6, "us": 1e-6, "μs": 1e-6, "ms": 1e-3, "millisecond": 1e-3, "s": 1.0}
_ROUNDED = re.compile(r"\d(?:[.,]\d{0,11})?[eE]\+?1\d")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")
_SHANGHAI_SECONDS = 8 * 3600
_TITLE_LINES = 30


def _name_and_unit(heading: str) -> tuple[str, float | None]:
    name, _, unit = unicodedata.normalize("NFKC", heading).strip().lower().partition("(")
    return re.sub(r"[\s-]+", "_", name.strip()), _UNITS.get(unit.strip(" )"))


def kind_of(headings: Sequence[str]) -> str | None:
    names = {_name_and_unit(heading)[0] for heading in headings}
    return next((kind for kind, signs in KINDS.items() if any(sign <= names for sign in signs)), None)


def find_header(head: bytes) -> tuple[str, str, int] | None:
    """The table's kind, its separator, and how many lines stand above its header."""
    for place, line in enumerate(head.splitlines()[:_TITLE_LINES]):
        for separator in ",;\t|":
            headings = line.decode(errors="replace").replace('"', "").split(separator)
            if len(headings) > 1 and (kind := kind_of(headings)):
                return kind, separator, place
    return None


class Sheet:
    """Reads cells by column name. Its methods raise ValueError for a cell that makes no sense."""

    def __init__(self, headings: Sequence[str], decimal_comma: bool = False) -> None:
        self.times_lost = False
        self._decimal_comma = decimal_comma
        self._columns: dict[str, tuple[int, float | None]] = {}
        for place, (name, unit) in enumerate(map(_name_and_unit, headings)):
            self._columns.setdefault(name, (place, unit))

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def text(self, row: Sequence[object], name: str) -> str | None:
        place = self._columns.get(name, (len(row),))[0]
        text = str(row[place]).strip() if place < len(row) else ""
        text = text if text.isascii() else unicodedata.normalize("NFKC", text)
        return None if len(text) < 5 and text.lower() in _MISSING else text

    def number(self, row: Sequence[object], name: str) -> float | None:
        if (text := self.text(row, name)) is None:
            return None
        try:
            return float(text)
        except ValueError:
            text = re.sub(r"[\s'’]", "", text)
        scale = 0.01 if text.endswith("%") else 1
        grouped = _GROUPED.fullmatch(text) and (not self._decimal_comma or text.count(",") > 1)
        if grouped or (text.rfind(".") > text.rfind(",") and text.count(".") == 1):
            return float(text.rstrip("%").replace(",", "")) * scale
        return float(text.rstrip("%").replace(".", "").replace(",", ".")) * scale

    def seconds(self, row: Sequence[object], name: str, unit: float = 1e-3) -> float:
        """A duration, in the heading's unit or else in `unit`."""
        value = self.number(row, name)
        return nan if value is None else value * (self._columns[name][1] or unit)

    def moment(self, row: Sequence[object], *names: str) -> float:
        """Seconds since the epoch, from the first of these columns that tells. NaN if a spreadsheet rounded it away."""
        texts = [(name, text) for name in names if (text := self.text(row, name))]
        for name, text in texts:
            if ":" in text:
                if (stamp := parse_stamp(text)) >= 0:
                    return stamp - _SHANGHAI_SECONDS
            elif not _ROUNDED.fullmatch(text) and (value := self.number(row, name)) is not None:
                # Some exports hold microseconds under a heading that says ms, so the size decides.
                unit = next((unit for least, unit in ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3)) if value > least), None)
                return value * (unit or self._columns[name][1] or 1e-6)
        if not texts and any(name in self for name in names):
            raise ValueError(names)
        if not all(":" in text or _ROUNDED.fullmatch(text) for _, text in texts):
            raise ValueError(texts)
        self.times_lost = True
        return nan


class CsvRows:
    """The rows under a CSV file's header, less the empty ones."""

    def __init__(self, source: Source, separator: str, title_lines: int) -> None:
        self.unreadable = 0
        self._source, self._separator, self._title_lines = source, separator, title_lines
        self._line = ""

    @property
    def at_cut(self) -> bool:
        """Whether the latest row ran into the end of the file."""
        return not self._line.endswith(("\n", "\r"))

    def __iter__(self) -> Iterator[tuple[Sheet, list[str]]]:
        csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # a batch of a thousand requests passes the default
        reader = csv.reader(self._lines(), delimiter=self._separator, skipinitialspace=True)
        headings = next(reader, [])
        sheet = Sheet(headings, decimal_comma=self._separator != ",")
        width = max((place + 1 for place, heading in enumerate(headings) if heading.strip()), default=0)
        while True:
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error:
                self.unreadable += 1
                continue
            if len(row) < width and self.at_cut and any(row):
                self._source.cut_off = True
            elif any(map(str.strip, row)) and row != headings:
                yield sheet, row

    def _lines(self) -> Iterator[str]:
        with self._source.open_text(newline="") as text:
            for self._line in islice(text, self._title_lines, None):  # noqa: B020 - kept for at_cut
                yield self._line
