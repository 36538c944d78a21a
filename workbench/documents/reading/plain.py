"""Plain text and tables."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from workbench.core.text import read_text
from workbench.documents.reading.limits import MAX_FILE_BYTES
from workbench.documents.reading.outline import Block, Grid, Paragraph


def read_plain(path: Path) -> Iterator[Block]:
    return map(Paragraph, re.split(r"\n\s*\n", read_text(path, MAX_FILE_BYTES)))


def read_delimited(path: Path) -> Iterator[Block]:
    text = read_text(path, MAX_FILE_BYTES)
    yield Grid(list(csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text.partition("\n")[0].count))))
