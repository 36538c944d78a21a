"""The one reader of workbooks: each visible sheet as rows of text, with every cell as the spreadsheet shows it."""

import io
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from workbench.core.cell_formats import shown
from workbench.core.office import old_format, opened_office_file
from workbench.errors import LimitError

if TYPE_CHECKING:
    from odfdo import Element

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".ods")
MAX_CELLS = 2_000_000

# A file names these formats by number alone. 14 and 22 follow the reader's own region, so they become year first.
_NUMBERED_FORMATS = {
    14: "yyyy-mm-dd",
    22: "yyyy-mm-dd h:mm",
    31: 'yyyy"年"m"月"d"日"',
    32: 'h"时"mm"分"',
    33: 'h"时"mm"分"ss"秒"',
    57: 'yyyy"年"m"月"',
    58: 'm"月"d"日"',
}


class Sheet(NamedTuple):
    name: str
    rows: dict[int, list[str]]
    """By the number that the spreadsheet shows, in order. Empty rows are left out."""


class _Area(NamedTuple):
    """A cell, or several that are merged or alike."""

    text: str
    rows: range
    columns: range


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (*WORKBOOK_SUFFIXES, ".xls")


def read_sheets(path: Path, limit: int) -> list[Sheet]:
    """A merged cell is repeated in each place that it covers. Hidden sheets and columns are left out."""
    if path.suffix.lower() == ".xls":
        raise old_format(path.name)
    read = _open_document_sheets if path.suffix.lower() == ".ods" else _excel_sheets
    with opened_office_file(path, limit) as file:
        return [sheet for parts in read(file) if (sheet := _sheet(path.name, *parts)).rows]


def _sheet(file: str, name: str, areas: list[_Area], hidden: set[int]) -> Sheet:
    areas = [area for area in areas if area.text.strip()]
    too_large = LimitError("{name} has over {limit:,} cells in a sheet. Use a part of it.", name=file, limit=MAX_CELLS)
    if sum(len(area.rows) * len(area.columns) for area in areas) > MAX_CELLS:
        raise too_large
    cells = {place: area.text for area in areas for place in product(area.rows, area.columns) if place[1] not in hidden}
    rows, columns = sorted({row for row, _ in cells}), sorted({column for _, column in cells})
    if len(rows) * len(columns) > MAX_CELLS:
        raise too_large
    return Sheet(name, {row: [cells.get((row, column), "") for column in columns] for row in rows})


def _excel_sheets(file: BinaryIO) -> Iterator[tuple[str, list[_Area], set[int]]]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def text(cell: Any) -> str:
        if isinstance(cell.value, str):
            return unescape(cell.value).replace("\r\n", "\n")
        code = _NUMBERED_FORMATS.get(cell._style.numFmtId if cell.has_style else 0, cell.number_format)
        return shown(cell.value, code, book.epoch)

    book = openpyxl.load_workbook(file, data_only=True, keep_links=False)
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        sizes = {(one.min_row, one.min_col): one.size for one in sheet.merged_cells.ranges}
        areas = []
        # The public iterators fill in every empty cell up to the farthest one that was ever coloured.
        for (row, column), cell in sheet._cells.items():
            size = sizes.get((row, column), {"rows": 1, "columns": 1})
            areas.append(_Area(text(cell), range(row, row + size["rows"]), range(column, column + size["columns"])))
        groups = [group for group in sheet.column_dimensions.values() if group.hidden]
        yield sheet.title, areas, {column for group in groups for column in range(group.min, group.max + 1)}


def _open_document_sheets(file: BinaryIO) -> Iterator[tuple[str, list[_Area], set[int]]]:
    """These files keep each cell's text as it was shown."""
    from odfdo import Document

    document = Document(io.BytesIO(file.read()))
    for number, table in enumerate(document.body.get_elements("table:table")):
        if not document.get_table_displayed(number):
            continue
        areas = []
        for rows, row in _placed(table.get_elements("descendant::table:table-row"), "rows"):
            for columns, cell in _placed(row.get_elements("table:table-cell|table:covered-table-cell"), "columns"):
                text = "\n".join(paragraph.inner_text for paragraph in cell.get_elements("text:p"))
                areas.append(_Area(text, _spanned(rows, cell, "rows"), _spanned(columns, cell, "columns")))
        hidden = {
            column
            for columns, group in _placed(table.get_elements("descendant::table:table-column"), "columns")
            if group.get_attribute_string("table:visibility") == "collapse"
            for column in columns[:20_000]
        }
        yield table.get_attribute_string("table:name") or "", areas, hidden


def _placed(elements: "list[Element]", direction: str) -> "Iterator[tuple[range, Element]]":
    """One element stands for a run of equal rows or columns."""
    start = 1
    for element in elements:
        end = start + (element.get_attribute_integer(f"table:number-{direction}-repeated") or 1)
        yield range(start, end), element
        start = end


def _spanned(places: range, cell: "Element", direction: str) -> range:
    return range(places.start, places.stop + (cell.get_attribute_integer(f"table:number-{direction}-spanned") or 1) - 1)
