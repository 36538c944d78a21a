"""The texts that models are compared on: a passage for language models, and examples for classifiers."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.core.text import read_text
from workbench.errors import WorkbenchError
from workbench.quality.delimited import Delimited

SAMPLE_PASSAGE = Path(__file__).parent / "data" / "sample.txt"
SAMPLE_SENTENCES = SAMPLE_PASSAGE.with_name("sentences.txt")

# In order of preference.
_TEXT_NAMES = ("text", "sentence", "content", "message", "review", "comment", "文本", "内容")
_LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment", "标签")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 20


class Example(NamedTuple):
    text: str
    label: str | None
    line: int


def read_examples(path: Path, limit: int) -> list[Example]:
    """From CSV or JSON Lines with a text and perhaps a label in each row, or else from one text to a line."""
    text, suffix = read_text(path, limit), path.suffix.lower()
    if suffix in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith('{"'):
        rows = _json_rows(text, path.name)
    elif suffix in (".csv", ".tsv") or _find_header(text.partition("\n")[0]):
        rows = _table_rows(text, path.name)
    else:
        rows = ((number, {"text": line}) for number, line in enumerate(text.split("\n"), 1))
    examples = [example for line, row in rows if (example := _example(row, line, path.name))]
    if not examples:
        raise WorkbenchError("{name} holds no texts. Give a file with one text to a row.", name=path.name)
    return examples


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
    cells = {_key(key): "" if value is None else str(value).strip() for key, value in row.items()}
    if not any(cells.values()):
        return None
    text = next((cells[key] for key in _TEXT_NAMES if key in cells), "")
    if not text:
        raise WorkbenchError("Line {line} of {name} has no 'text'. Add one, or remove the line.", line=line, name=name)
    # JSON can spell half a surrogate pair, which tokenizers refuse.
    text = text.encode(errors="replace").decode()
    return Example(text, next((cells[key] for key in _LABEL_NAMES if key in cells), "") or None, line)


def _key(name: str) -> str:
    return name.strip().casefold()


def _json_rows(text: str, name: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    """Objects one after another, on a line each or not, or one array of them."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while position < len(text):
        if text[position] in " \t\n[],":
            end = position + 1
        else:
            try:
                row, end = decoder.raw_decode(text, position)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise WorkbenchError("Line {line} of {name} is not a JSON object. Correct it.", line=line, name=name)
            yield line, row
        line += text.count("\n", position, end)
        position = end


def _table_rows(text: str, name: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    if not (found := _find_header(text)):
        raise WorkbenchError("{name} has no column called 'text'. Add a header row such as: text,label", name=name)
    separator, header, skipped = found
    while not header[-1].strip():
        header.pop()
    if len(header) == 1 and name.lower().endswith(".tsv"):
        separator = "\t"  # a header of one column shows none
    names = list(map(_key, header))
    label_column = next((names.index(key) for key in _LABEL_NAMES if key in names), None)
    for line, cells in Delimited(name, text.split("\n"), separator, len(header), label_column).rows(skipped):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise WorkbenchError(
                "Line {line} of {name} has more cells than the header. Put quotes round a text that holds {mark}.",
                line=line,
                name=name,
                mark=repr(separator),
            )
        if list(map(_key, cells[: len(header)])) != names:  # files joined end to end repeat it
            yield line, dict(zip(header, cells, strict=False))


def _find_header(text: str) -> tuple[str, list[str], int] | None:
    """The separator, the column names, and how many lines there are up to the first row of data."""
    for number, line in enumerate(text[:100_000].split("\n")[:_HEADER_WITHIN_ROWS], 1):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if any(_key(cell) in _TEXT_NAMES for cell in cells):
                return separator, cells, number
    return None
