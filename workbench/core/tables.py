"""The one kind of table that the terminal, the page, reports and CSV files all show.

A cell is text, a `Message`, a number, or None for a value that is not known.
"""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple, TypeVar

from workbench.core.formatting import MISSING, format_number
from workbench.messages import Message

Item = TypeVar("Item")
Cell = str | Message | float | None
Translate = Callable[[Message], str]

_FORMULA_STARTS = ("=", "+", "-", "@")


class Table(NamedTuple):
    header: Sequence[Cell]
    """Empty for a list of labels and values."""
    rows: Iterable[Sequence[Cell]]

    def as_text(self, translate: Translate = str) -> tuple[list[str], list[list[str]]]:
        """The header and the rows as a person reads them."""

        def text(cell: Cell) -> str:
            if isinstance(cell, Message):
                return translate(cell)
            return format_number(cell) if cell is None or isinstance(cell, int | float) else str(cell)

        return list(map(text, self.header)), [list(map(text, row)) for row in self.rows]

    def to_html(self, translate: Translate = str) -> str:
        def row_of(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        header, rows = self.as_text(translate)
        body = "".join(row_of("td", row) for row in rows)
        return f"<table><thead>{row_of('th', header)}</thead><tbody>{body}</tbody></table>"

    def to_csv(self) -> str:
        """Numbers are not rounded, and an unknown value is an empty cell."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(_defuse_formula, self.header))
        writer.writerows(map(_defuse_formula, row) for row in self.rows)
        return text.getvalue()


def table_of(items: Sequence[Item], columns: Sequence[tuple[Message, Callable[[Item], Cell]]]) -> Table:
    """A row for each item. A column that would be empty in every row is left out."""
    shown = [(title, cell) for title, cell in columns if any(cell(item) not in (None, "", MISSING) for item in items)]
    return Table([title for title, _ in shown], [[cell(item) for _, cell in shown] for item in items])


def _defuse_formula(cell: Cell) -> Cell:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r"))):
        return f"'{cell}"
    return cell
