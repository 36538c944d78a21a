"""The texts that models are compared on: a passage for language models, and examples for classifiers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.cases.rows import (
    Rows,
    column_key,
    find_header,
    is_json,
    json_rows,
    read_rows_text,
    sheet_rows,
    table_rows,
)
from workbench.core.sheets import is_workbook
from workbench.errors import WorkbenchError

# In order of preference.
_TEXT_NAMES = ("text", "sentence", "content", "message", "review", "comment", "文本", "内容")
_LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment", "标签")


class Example(NamedTuple):
    text: str
    label: str | None
    line: int


def read_examples(path: Path, limit: int) -> list[Example]:
    """From a table or JSON Lines with a text and perhaps a label in each row, or else from one text to a line."""
    if not (rows := _rows(path, limit)):
        raise WorkbenchError("{name} has no column called 'text'. Add a header row such as: text,label", name=path.name)
    examples = [example for line, row in rows if (example := _example(row, line, path.name))]
    if not examples:
        raise WorkbenchError("{name} holds no texts. Give a file with one text to a row.", name=path.name)
    return examples


def _rows(path: Path, limit: int) -> Rows | None:
    """None for a table that has no column of texts."""
    if is_workbook(path):
        return sheet_rows(path, limit, _TEXT_NAMES)
    text = read_rows_text(path, limit)
    if is_json(text, path.name):
        return json_rows(text, path.name)
    if path.suffix.lower() in (".csv", ".tsv") or find_header(text.partition("\n")[0], _TEXT_NAMES):
        header = find_header(text, _TEXT_NAMES)
        return table_rows(text, path.name, header, _LABEL_NAMES) if header else None
    return ((number, {"text": line}) for number, line in enumerate(text.split("\n"), 1))


def label_indexes(examples: Sequence[Example], labels: Sequence[str]) -> list[int | None]:
    """Each example's label as the model numbers it. A file may give its name, in any letter case, or its number."""
    known = {spelling: index for index in range(len(labels)) for spelling in (str(index), f"{index}.0")}
    known |= {label.casefold(): index for index, label in enumerate(labels)}
    known |= {label: index for index, label in enumerate(labels)}
    indexes = []
    for _, label, line in examples:
        index = None if label is None else known.get(label, known.get(label.casefold()))
        if label is not None and index is None:
            raise WorkbenchError(
                "Line {line} has the label '{label}', and the model's are: {labels}. Use those, or their numbers.",
                line=line,
                label=label[:60],
                labels=", ".join(labels[:20]),
            )
        indexes.append(index)
    return indexes


def _example(row: Mapping[str, object], line: int, name: str) -> Example | None:
    cells = {column_key(key): "" if value is None else str(value).strip() for key, value in row.items()}
    if not any(cells.values()):
        return None
    text = next((cells[key] for key in _TEXT_NAMES if key in cells), "")
    if not text:
        raise WorkbenchError("Line {line} of {name} has no 'text'. Add one, or remove the line.", line=line, name=name)
    # JSON can spell half a surrogate pair, which tokenizers refuse.
    text = text.encode(errors="replace").decode()
    return Example(text, next((cells[key] for key in _LABEL_NAMES if key in cells), "") or None, line)
