"""The one kind of table that the terminal, the page, reports and CSV files all show.

A cell is text, a `Message`, a number, or None for a value that is not known.
"""

import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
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
        return html_table(*self.as_text(translate))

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


class HtmlCell(NamedTuple):
    """A cell that holds more than text."""

    markup: str
    """Already escaped."""
    attributes: Mapping[str, str] = {}


def html_table(
    header: Sequence[str | HtmlCell],
    rows: Iterable[Sequence[str | HtmlCell]],
    row_attributes: Iterable[Mapping[str, str]] = (),
) -> str:
    """Plain text and the attributes' values are escaped."""

    def line(tag: str, row: Sequence[str | HtmlCell], attributes: Mapping[str, str]) -> str:
        cells = (HtmlCell(escape(cell)) if isinstance(cell, str) else cell for cell in row)
        return _element("tr", "".join(_element(tag, *cell) for cell in cells), attributes)

    remaining = iter(row_attributes)
    body = "".join(line("td", row, next(remaining, {})) for row in rows)
    return f"<table><thead>{line('th', header, {})}</thead><tbody>{body}</tbody></table>"


def scrollable(table: str) -> str:
    """A frame in which a wide HTML table scrolls sideways, by the keyboard too."""
    return f'<div class="wb-table" tabindex="0">{table}</div>'


def _element(tag: str, markup: str, attributes: Mapping[str, str]) -> str:
    written = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items())
    return f"<{tag}{written}>{markup}</{tag}>"


def csv_bytes(text: str) -> bytes:
    """CSV text as a file. Excel needs a byte-order mark to read anything beyond ASCII, and only then is one added."""
    return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="replace")


def _defuse_formula(cell: Cell) -> Cell:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r"))):
        return f"'{cell}"
    return cell
