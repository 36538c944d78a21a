"""Spreadsheets, as workbooks or as CSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from workbench.core.sheets import read_sheets
from workbench.core.text import read_text
from workbench.documents.reading.limits import MAX_FILE_BYTES
from workbench.documents.reading.outline import Block, Grid, Heading, starts_with_header
from workbench.errors import WorkbenchError

_UNNAMED_SHEET = re.compile(r"(Sheet|Tabelle|Feuille?|Hoja|工作表) ?\d*", re.IGNORECASE)


def read_workbook(path: Path) -> Iterator[Block]:
    for sheet in read_sheets(path, MAX_FILE_BYTES):
        yield Heading("" if _UNNAMED_SHEET.fullmatch(sheet.name) else sheet.name, 1)
        yield from _grids(sheet.rows)


def read_delimited(path: Path) -> Iterator[Block]:
    text = re.sub(r"(?m)\Asep=.$|^```\w*$", "", read_text(path, MAX_FILE_BYTES))
    separator = max("\t;,|", key=lambda one: _even_rows(text[:20_000], one))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=separator != "\t")
    try:
        rows = {number: row for number, row in enumerate(reader) if "".join(row).strip()}
    except csv.Error as error:
        raise WorkbenchError(
            "Line {line} of {name} is not valid CSV ({reason}). Check its quotes.",
            line=reader.line_num,
            name=path.name,
            reason=str(error),
        ) from error
    return _grids(rows)


def _even_rows(sample: str, separator: str) -> int:
    """How many rows this separator cuts into the same number of cells."""
    widths = Counter(len(row) for row in csv.reader(io.StringIO(sample), delimiter=separator) if len(row) > 1)
    return max(widths.values(), default=0)


def _grids(rows: dict[int, list[str]]) -> Iterator[Grid]:
    """A sheet may hold several tables. Below an empty row, a header over figures starts the next."""
    table: list[list[str]] = []
    for number, row in rows.items():
        follows_gap = len(table) > 1 and number - 1 not in rows
        if follows_gap and starts_with_header([rows.get(number + at, []) for at in range(3)]):
            yield Grid(table)
            table = []
        table.append(row)
    yield Grid(table)
