"""The exports' tables, from CSV as written or as a spreadsheet saved it again, or from profiler.db."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from math import nan

from workbench.errors import WorkbenchError
from workbench.traces.readers.clock import parse_stamp
from workbench.traces.readers.msprofiler.numbers import OTHER_MARK, doubtful_mark, proven_mark, read_number
from workbench.traces.readers.msprofiler.totals import RunningSums, is_labelled_total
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
_COUNTS = re.compile(r"blocks|size|tokens|_left")
# Columns whose commas and points say nothing about how numbers are written.
_NAMES = re.compile(r"rid|_id|_list|name|message|domain|datetime")
_SUMMED = ("start_time", "start_time_httpreq", "execution_time", "recv_token_size", "during_time", "batch_size")
_SUMMED_BLOCKS = ("total_blocks", "used_blocks", "device_kvcache_left")
_ROWS_FOR_MARKS = 2000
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

    def __init__(self, headings: Sequence[str], decimal_mark: Callable[[str, str], str] | None = None) -> None:
        """`decimal_mark(column, text)` settles a number that can be read in two ways. Without it, a point does."""
        self.times_lost = False
        self.last_column = ""
        """The one that was read last, and so the one at fault after a ValueError."""
        self._decimal_mark = decimal_mark
        self._columns: dict[str, tuple[int, float | None]] = {}
        for place, (name, unit) in enumerate(map(_name_and_unit, headings)):
            self._columns.setdefault(name, (place, unit))

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def text(self, row: Sequence[object], name: str) -> str | None:
        if name not in self._columns:
            return None
        place, self.last_column = self._columns[name][0], name
        text = str(row[place]).strip() if place < len(row) else ""
        text = text if text.isascii() else unicodedata.normalize("NFKC", text).strip(" \u200b\u2060\ufeff")
        return None if len(text) < 5 and text.lower() in _MISSING else text

    def number(self, row: Sequence[object], name: str) -> float | None:
        if (text := self.text(row, name)) is None:
            return None
        if text[-4:-3] != ".":
            try:
                return float(text)
            except ValueError:
                pass
        if not (mark := doubtful_mark(text)):
            return read_number(text, proven_mark(text) or ".")
        if _COUNTS.search(name) and not text.endswith("000"):  # a count has no fraction
            return read_number(text, OTHER_MARK[mark])
        return read_number(text, self._decimal_mark(name, text) if self._decimal_mark else ".")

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
            self.last_column = next(name for name in names if name in self)
            raise ValueError(names)
        if not all(":" in text or _ROUNDED.fullmatch(text) for _, text in texts):
            raise ValueError(texts)
        self.times_lost = True
        return nan


class CsvRows:
    """The rows under a CSV file's header, less the empty ones and those that hold totals."""

    def __init__(self, source: Source, separator: str, title_lines: int) -> None:
        self.unreadable = 0
        self._source, self._separator, self._title_lines = source, separator, title_lines
        self._line = ""
        self._sums = RunningSums()

    @property
    def at_cut(self) -> bool:
        """Whether the latest row ran into the end of the file."""
        return not self._line.endswith(("\n", "\r"))

    def __iter__(self) -> Iterator[tuple[Sheet, list[str]]]:
        csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # a batch of a thousand requests passes the default
        reader = csv.reader(self._lines(), delimiter=self._separator, skipinitialspace=True)
        headings = next(reader, [])
        sheet = Sheet(headings, self._decimal_mark)
        # Rows of batch.csv that name no span are passed over anyway, and it is too long to add up.
        has_spans = "name" in sheet and kind_of(headings) in ("batch", "dump")
        summed = [] if has_spans else [name for name in (*_SUMMED, *_SUMMED_BLOCKS) if name in sheet]
        width = max((place + 1 for place, heading in enumerate(headings) if heading.strip()), default=0)
        while True:
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error:
                self.unreadable += 1
                continue
            if not any(map(str.strip, row)) or row == headings or self._is_total(sheet, row, summed):
                continue
            if len(row) < width and self.at_cut:
                self._source.cut_off = True
            else:
                yield sheet, row

    def _is_total(self, sheet: Sheet, row: list[str], summed: list[str]) -> bool:
        if is_labelled_total(row):
            return True
        with suppress(ValueError):
            if values := {name: value for name in summed if (value := sheet.number(row, name))}:
                return self._sums.is_total(values, row)
        # What is left of a total under batch.csv: numbers, but neither a span nor its requests.
        return not summed and "res_list" in sheet and not any(sheet.text(row, name) for name in ("name", "res_list"))

    def _decimal_mark(self, column: str, text: str) -> str:
        """As the column's other cells have it, or else as the whole file does."""
        for marks in (self._proven_marks[column], self._proven_marks[""]):
            if len(marks) == 1:
                return next(iter(marks))
        if self._separator == ",":
            return "."
        if _COUNTS.search(column):
            return OTHER_MARK[doubtful_mark(text) or ","]
        raise WorkbenchError(
            "In {name}, '{value}' under {column} may have a decimal mark or a thousands separator, and no other "
            "number settles which. Save the file without thousands separators, with commas between its columns.",
            name=self._source.name,
            value=text,
            column=column,
        )

    @cached_property
    def _proven_marks(self) -> dict[str, set[str]]:
        """The decimal marks that unambiguous cells show, by column, and under "" for the whole file."""
        marks: dict[str, set[str]] = defaultdict(set)
        with self._source.open_text(newline="") as text, suppress(csv.Error):
            rows = csv.reader(islice(text, self._title_lines, None), delimiter=self._separator, skipinitialspace=True)
            names = [_name_and_unit(heading)[0] for heading in next(rows, [])]
            numeric = [(place, name) for place, name in enumerate(names) if not _NAMES.search(name)]
            for count, row in enumerate(rows):
                for place, name in numeric:
                    if place < len(row) and (mark := proven_mark(row[place])):
                        marks[name].add(mark)
                        marks[""].add(mark)
                if count >= _ROWS_FOR_MARKS and marks:
                    break
        return marks

    def _lines(self) -> Iterator[str]:
        with self._source.open_text(newline="") as text:
            for self._line in islice(text, self._title_lines, None):  # noqa: B020 - kept for at_cut
                yield self._line
