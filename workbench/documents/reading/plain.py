"""Plain text, whose headings and paragraphs show only in its lines."""

import re
from collections.abc import Iterator
from pathlib import Path

from workbench.core.text import read_text
from workbench.documents.reading.limits import MAX_FILE_BYTES
from workbench.documents.reading.outline import ITEM_MARK, SENTENCE_END, Block, Grid, Heading, Paragraph, join_wrapped

_UNDERLINE = re.compile(r"={3,}|-{3,}")
_WRAPPED_WIDTHS = range(50, 133)


def read_plain(path: Path) -> Iterator[Block]:
    groups = [group.strip().split("\n") for group in re.split(r"\n\s*\n", read_text(path, MAX_FILE_BYTES))]
    for number, lines in enumerate(groups, 1):
        lines = [line.strip() for line in lines]
        if len(lines) > 1 and all("\t" in line for line in lines):
            yield Grid([line.split("\t") for line in lines])
            continue
        if len(lines) > 1 and _UNDERLINE.fullmatch(lines[1]):
            yield Heading(lines[0], 1 if "=" in lines[1] else 2)
            lines = lines[2:]
        elif len(lines) == 1 and number < len(groups) and _could_be_title(lines[0]):
            yield Heading(lines[0].lstrip("# "), 1 if number == 1 else 2)
            continue
        yield from _paragraphs(_unwrapped(lines))


def _could_be_title(line: str) -> bool:
    return 0 < len(line) <= 60 and not (SENTENCE_END.search(line) or ITEM_MARK.match(line) or re.search("[:：]", line))


def _unwrapped(lines: list[str]) -> list[str]:
    """Joins the lines that an editor broke because they were full."""
    width = max((len(line.encode("gb18030", "replace")) for line in lines), default=0)  # Chinese takes two columns
    joined: list[list[str]] = []
    is_full = False
    for line in lines:
        if is_full and not ITEM_MARK.match(line):
            joined[-1].append(line)
        else:
            joined.append([line])
        is_full = width in _WRAPPED_WIDTHS and len(line.encode("gb18030", "replace")) > 0.75 * width
    return list(map(join_wrapped, joined))


def _paragraphs(lines: list[str]) -> Iterator[Block]:
    """A line that is a whole sentence stands alone, and the lines of a list or an address stay together."""
    held: list[str] = []
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if not held and _could_be_title(line) and SENTENCE_END.search(following):
            yield Heading(line.lstrip("# "), 2)
            continue
        held.append(line)
        if not following or (SENTENCE_END.search(line) and not ITEM_MARK.match(following)):
            yield Paragraph("\n".join(held))
            held = []
