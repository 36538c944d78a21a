"""The rows of a user's file with named columns: JSON Lines, a JSON array, CSV or TSV."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.cases.delimited import Delimited
from workbench.core.nesting import check_nesting, too_deep
from workbench.core.sheets import read_sheets
from workbench.core.text import read_text
from workbench.errors import WorkbenchError

Rows = Iterator[tuple[int, Mapping[str, object]]]
"""Each row's first line, counting from 1, and its cells by the names that the file gives them."""

_STARTS_AS_OBJECT = re.compile(r'\s*\[?\s*\{\s*"')  # also an indented one, or the first of a list
_FENCED = re.compile(r"(?P<above>\s*)```\w* *(?P<inside>\n.*)```", re.DOTALL)
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 20
_TOTALS_TITLE = re.compile(r"(grand )?totals?:?|sum:?|[合总]计[:：]?", re.IGNORECASE)
_NUMBER_OR_NOTHING = re.compile(r"[-+\d\s.,%]*")


class Header(NamedTuple):
    separator: str
    names: list[str]
    line: int


def column_key(name: str) -> str:
    """A column's name, whatever its letter case and whichever way its words are joined."""
    return "_".join(name.casefold().replace("-", " ").split())


def read_rows_text(path: Path, limit: int) -> str:
    """Without the code fence round rows that were copied from a manual or a reply. No line changes its number."""
    text = read_text(path, limit)
    fenced = _FENCED.fullmatch(text.rstrip())
    return fenced["above"] + fenced["inside"] if fenced else text


def is_json(text: str, name: str) -> bool:
    return name.lower().endswith((".jsonl", ".ndjson", ".json")) or bool(_STARTS_AS_OBJECT.match(text))


def json_rows(text: str, name: str) -> Rows:
    """Objects one after another, on a line each or not, or one array of them."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while position < len(text):
        if text[position] in " \t\n[],":
            end = position + 1
        else:
            try:
                row, end = decoder.raw_decode(text, position)
                check_nesting(row)
            except ValueError:
                row = None
            except (RecursionError, WorkbenchError):
                raise WorkbenchError(
                    "Line {line} of {name}: {reason}", line=line, name=name, reason=too_deep().message
                ) from None
            if not isinstance(row, dict):
                raise WorkbenchError("Line {line} of {name} is not a JSON object. Correct it.", line=line, name=name)
            yield line, row
        line += text.count("\n", position, end)
        position = end


def yaml_rows(text: str, name: str) -> Rows:
    """One mapping or a list of them. Every value stays the text that was typed, so that `no` does not become false."""
    import yaml

    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):  # a few lines can expand to gigabytes
            raise yaml.YAMLError("it has an alias")
        loader = yaml.BaseLoader(text)
        top = loader.get_single_node()
        nodes = top.value if isinstance(top, yaml.SequenceNode) else [top] if top else []
        rows = [(node.start_mark.line + 1, loader.construct_document(node)) for node in nodes]
    except (yaml.YAMLError, RecursionError) as error:
        raise WorkbenchError("{name} cannot be read as YAML: {reason}", name=name, reason=str(error)[:200]) from error
    for line, row in rows:
        check_nesting(row)
        if not isinstance(row, dict):
            raise WorkbenchError("Line {line} of {name} is not a JSON object. Correct it.", line=line, name=name)
        yield line, row


def find_header(text: str, *wanted: Collection[str]) -> Header | None:
    """The first row that has one name from each of the `wanted` groups. A title may stand above it."""
    for number, line in enumerate(text[:100_000].split("\n")[:_HEADER_WITHIN_ROWS], 1):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if _is_header(cells, wanted):
                return Header(separator, cells, number)
    return None


def _is_header(cells: Sequence[str], wanted: Sequence[Collection[str]]) -> bool:
    return all(any(column_key(cell) in names for cell in cells) for names in wanted)


def sheet_rows(path: Path, limit: int, *wanted: Collection[str]) -> Rows | None:
    """From the one sheet of a workbook whose header has a name from each of the `wanted` groups, if there is one."""
    found = {}
    for sheet in read_sheets(path, limit):
        rows = list(sheet.rows.items())
        for at, (_, cells) in enumerate(rows[:_HEADER_WITHIN_ROWS]):
            if _is_header(cells, wanted):
                found[sheet.name] = _named(path.name, cells, rows[at + 1 :], rows[-1][0])
                break
    if len(found) > 1:
        raise WorkbenchError(
            "{name} has several sheets with these columns: {sheets}. Hide all but one, or put their rows in one.",
            name=path.name,
            sheets=", ".join(found),
        )
    return next(iter(found.values()), None)


def table_rows(text: str, name: str, found: Header, label_names: Sequence[str]) -> Rows:
    """The column with one of `label_names` helps to tell where a row ends when its quotes leave that unclear."""
    separator, header, skipped = found.separator, list(found.names), found.line
    while not header[-1].strip():
        header.pop()
    if len(header) == 1 and name.lower().endswith(".tsv"):
        separator = "\t"  # a header of one column shows none
    names = list(map(column_key, header))
    label_column = next((names.index(key) for key in label_names if key in names), None)
    lines = text.split("\n")
    last_line = next(number for number in range(len(lines), 0, -1) if lines[number - 1].strip(f" {separator}"))
    rows = Delimited(name, lines, separator, len(header), label_column).rows(skipped)
    yield from _named(name, header, rows, last_line, separator)


def _named(
    name: str, header: list[str], rows: Iterable[tuple[int, list[str]]], last_line: int, separator: str = ""
) -> Rows:
    names = list(map(column_key, header))
    for line, cells in rows:
        if line == last_line and _looks_like_totals(cells):
            raise WorkbenchError(
                "Line {line} of {name} looks like a row of totals. Remove it, or move it up if it is real.",
                line=line,
                name=name,
            )
        if any(cell.strip() for cell in cells[len(header) :]):
            raise WorkbenchError(
                "Line {line} of {name} has more cells than the header. Put quotes round a text that holds {mark}.",
                line=line,
                name=name,
                mark=repr(separator),
            )
        if list(map(column_key, cells[: len(header)])) != names:  # files joined end to end repeat it
            yield line, dict(zip(header, cells, strict=False))


def _looks_like_totals(cells: Sequence[str]) -> bool:
    """As a spreadsheet adds below a table: a word such as Total, and otherwise sums or empty cells."""
    words = [cell.strip() for cell in cells if not _NUMBER_OR_NOTHING.fullmatch(cell)]
    return len(words) == 1 and bool(_TOTALS_TITLE.fullmatch(words[0]))
