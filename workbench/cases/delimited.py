"""The rows of a CSV or TSV file of texts, where a quote may be part of a text.

Spreadsheets put quotes round a cell that holds a separator, a quote or a line break. Most TSV data sets never do, so
there a text that starts with a quote would swallow every row up to the next one.
"""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.errors import WorkbenchError


@dataclass(frozen=True)
class Delimited:
    name: str
    lines: Sequence[str]
    separator: str
    columns: int
    label_column: int | None

    def rows(self, start: int) -> Iterator[tuple[int, list[str]]]:
        """From the line at index `start` on: each row's first line, counting from 1, and its cells."""
        labels = self._labels(start)
        while start < len(self.lines):
            cells, length = self._row_at(start, labels)
            yield start + 1, cells
            start += length

    def _row_at(self, start: int, labels: set[str]) -> tuple[list[str], int]:
        """The cells, and how many lines they take."""
        plain, is_tsv = self._split(self.lines[start]), self.separator == "\t"
        if '"' not in self.lines[start]:
            return plain, 1
        following = (f"{self.lines[at]}\n" for at in range(start, len(self.lines)))
        reader = csv.reader(following, delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            if is_tsv:
                return plain, 1
            raise WorkbenchError(
                "Line {line} of {name} is not valid CSV ({reason}). Check its quotes.",
                line=start + 1,
                name=self.name,
                reason=str(error),
            ) from error
        if reader.line_num == 1:
            return plain if is_tsv and len(cells) < len(plain) == self.columns else cells, 1
        spanned = [self._split(line) for line in self.lines[start : start + reader.line_num] if line.strip()]
        if is_tsv and self.columns > 1 and all(len(row) >= self.columns for row in spanned):
            return plain, 1
        if is_tsv:
            is_unclear = self.columns == 1 or any("\t" in cell for cell in cells)
        else:
            is_unclear = all(self._looks_labelled(row, labels) for row in spanned)
        if is_unclear:
            raise WorkbenchError(
                "A quote opens on line {first} of {name} and closes on line {last}, "
                "so those may be one text or several. "
                "Put quotes round each text and double those inside it, or save the file as JSON Lines.",
                first=start + 1,
                last=start + reader.line_num,
                name=self.name,
            )
        return cells, reader.line_num

    def _split(self, line: str) -> list[str]:
        return line.split(self.separator)

    def _labels(self, start: int) -> set[str]:
        """Of the rows that no quote can make unclear."""
        rows = (self._split(line) for line in self.lines[start:] if '"' not in line)
        at = self.label_column
        return set() if at is None else {row[at].strip() for row in rows if len(row) == self.columns}

    def _looks_labelled(self, row: Sequence[str], labels: set[str]) -> bool:
        if self.label_column is None or len(row) != self.columns:
            return False
        return row[self.label_column].isdigit() or row[self.label_column].strip() in labels
