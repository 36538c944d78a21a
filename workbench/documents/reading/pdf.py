"""A PDF holds only placed text. Its headings, paragraphs and tables are worked out from where that stands."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

from workbench.documents.reading.outline import (
    ITEM_MARK,
    SENTENCE_END,
    Block,
    Grid,
    Heading,
    Omission,
    Paragraph,
    join_wrapped,
)
from workbench.documents.reading.pdf_text import PageText, Run, read_pages
from workbench.errors import WorkbenchError
from workbench.messages import Message

Box = list[Run]
"""Lines one below another: a heading, a paragraph, a list or a table's cell."""

_PAGE_NUMBER = re.compile(r"\W*(page |第 ?)?(\d{1,3}|[ivx]{1,4})( ?(of|/) ?\d+| ?页.{0,8})?\W*", re.IGNORECASE)
_CONTENTS_LINE = re.compile(r"(\. ?){6,}\s*\w{1,4}$")
_UNREADABLE = re.compile("[\x00-\x1f\ue000-\uf8ff\ufffd]")
_KEEPS_HYPHEN = frozenset(["e", "x", "non", "self", "well", "half", "part", "full", "wi"])
_LINES_IN_MARGIN = 3
_LARGER = 1.12


def read_pdf(path: Path) -> Iterator[Block]:
    pages = read_pages(path)
    bodies = _without_running_lines([page.runs for page in pages])
    unread = [number for number, page in enumerate(pages, 1) if _is_scanned(page, bodies[number - 1])]
    bodies = [[] if number in unread else body for number, body in enumerate(bodies, 1)]
    if unread and not any(bodies):
        raise WorkbenchError(
            "{name} is a scan, or its text cannot be copied. Give the original, or run it through OCR.", name=path.name
        )
    if unread:
        listed = ", ".join(map(str, unread[:10])) + ", …" * (len(unread) > 10)
        yield Omission(
            Message(
                "{name} was read without its pages that are pictures or scans: {pages}. If they hold text, use OCR.",
                name=path.name,
                pages=listed,
            )
        )
    if any(bodies):
        yield from _Layout(bodies).blocks()


def _is_scanned(page: PageText, body: list[Run]) -> bool:
    """Also where the fonts do not say which letters they draw."""
    text = "".join(run.text for run in body)
    return (page.has_picture and not text) or len(_UNREADABLE.findall(text)) > len(text) / 4


def _without_running_lines(pages: list[list[Run]]) -> list[list[Run]]:
    """Drops page numbers, and the lines at the top or the foot that several pages repeat in the same place."""
    edges = []
    seen: Counter[tuple[int, str]] = Counter()
    for number, runs in enumerate(pages):
        levels = defaultdict(list)
        for run in runs:
            levels[round(run.baseline / 2)].append(run)
        lines = [(levels[level], _repeat_keys(level, levels[level], number)) for level in sorted(levels)]
        edges.append((lines[: _LINES_IN_MARGIN + 1], lines[::-1][: _LINES_IN_MARGIN + 1]))
        seen.update({key for edge in edges[-1] for _, keys in edge for key in keys})
    usual_size, _ = _usual_type(pages)
    bodies = []
    for runs, page_edges in zip(pages, edges, strict=True):
        dropped: set[int] = set()
        for edge in page_edges:
            held: list[Run] = []
            for (line, keys), (inner, _) in pairwise([*edge, ([], set())][: _LINES_IN_MARGIN + 1]):
                is_number = (len(line) == 1 or line[0].size < usual_size) and _PAGE_NUMBER.fullmatch(line[-1].text)
                if not is_number and (line[0].size > _LARGER * usual_size or max(seen[key] for key in keys) == 1):
                    break
                held += line
                gap = abs(inner[0].baseline - line[0].baseline) / line[0].size if inner else 99
                # A table's header also repeats, but it stands close above rows with as many cells.
                if is_number or gap > (3 if len(line) > 1 and len(inner) == len(line) else 1.5):
                    dropped.update(map(id, held))
        bodies.append([run for run in runs if id(run) not in dropped and not _CONTENTS_LINE.search(run.text)])
    return bodies


def _usual_type(pages: list[list[Run]]) -> tuple[float, bool]:
    """The size of most of the text, and whether that is bold."""
    lengths = Counter({(1.0, False): 0})
    for run in chain.from_iterable(pages):
        lengths[run.size, run.bold] += len(run.text)
    return lengths.most_common(1)[0][0]


def _repeat_keys(level: int, line: list[Run], page: int) -> set[tuple[int, str]]:
    """Two lines share a key if they are the same, or differ only in a number that counts with the pages."""
    text = " ".join(run.text for run in line)
    counted = (f"{text[: n.start()]}<{int(n[0]) - page}>{text[n.end() :]}" for n in re.finditer(r"\d{1,5}", text))
    return {(level, key) for key in (text, *counted)}


class _Layout:
    def __init__(self, pages: list[list[Run]]) -> None:
        self._pages = pages
        runs = [run for page in pages for run in page]
        size, self._is_all_bold = _usual_type(pages)
        self._larger = sorted({run.size for run in runs if run.size > _LARGER * size}, reverse=True)
        # The spacing inside paragraphs shows where a sentence runs on to the next line.
        spacings = Counter(
            round((below.baseline - above.baseline) / above.size, 1)
            for above, below in pairwise(runs)
            if len(above.text) > 25 and not SENTENCE_END.search(above.text) and _is_below(above, below, 3)
        )
        self._spacing = (spacings.most_common(1)[0][0] if spacings else 1.3) + 0.15
        self._words = {
            word.lower() for run in runs for word in re.findall(r"(?<![\w-])\w+(?:-\w+)*(?![\w-])", run.text)
        }

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        columns: list[tuple[float, float]] = []
        for number, runs in enumerate(self._pages, 1):
            rows = _rows(self._boxes(runs))
            for at, row in enumerate(rows):
                last = blocks[-1] if blocks else None
                in_table = isinstance(last, Grid) and len(row) <= len(columns)
                if len(row) > 1 and (in_table or any(len(other) > 1 for other in rows[at + 1 : at + 2])):
                    if not (isinstance(last, Grid) and in_table):
                        columns = _columns(rows[at:])
                        blocks.append(last := Grid([], number))
                    elif last.page != number:
                        blocks.append(last := Grid([], number, continues=True))
                    last.rows.append(self._cells(row, columns, runs))
                    continue
                if len(row) > 1 and all(len(box) == 1 for box in row):
                    blocks.append(Paragraph(" ".join(box[0].text for box in row), number))
                    continue
                for box in row:
                    self._add_text(blocks, box, runs, number)
        return blocks

    def _boxes(self, runs: list[Run]) -> list[Box]:
        boxes: list[Box] = []
        for run, following in zip(runs, [*runs[1:], None], strict=False):
            above = boxes[-1][-1] if boxes else None
            starts_row = following is not None and following.is_level_with(run) and following.left > run.right
            is_item = above and ITEM_MARK.match(run.text) and ITEM_MARK.match(boxes[-1][0].text)
            if above and not starts_row and _is_below(above, run, 2.5 if is_item else max(self._spacing, 1.35)):
                is_indented = (run.left - above.left) / run.size > 0.8 and SENTENCE_END.search(above.text)
                if not is_indented or ITEM_MARK.match(run.text) or ITEM_MARK.match(above.text):
                    boxes[-1].append(run)
                    continue
            boxes.append([run])
        return boxes

    def _add_text(self, blocks: list[Block], box: Box, runs: list[Run], page: int) -> None:
        text, first = self._text(box, runs), box[0]
        last = blocks[-1] if blocks else None
        if first.size in self._larger:
            blocks.append(Heading(text, 1 + self._larger.index(first.size), page))
        elif first.bold and not self._is_all_bold and len(text) <= 100 and not text.endswith((".", "。")):
            blocks.append(Heading(text, 1 + len(self._larger), page))
        elif isinstance(last, Paragraph) and _runs_on(last.text, text):  # into the next column or page
            blocks[-1] = Paragraph(self._joined(last.text, text), last.page)
        else:
            blocks.append(Paragraph(text, page))

    def _text(self, box: Box, runs: list[Run]) -> str:
        """A line that had room for the next word was ended on purpose, and stays a line."""
        if len(box) == 1:
            return box[0].text
        margin = max(run.right for run in runs if abs(run.left - box[-1].left) < 3 * run.size)
        text = box[0].text
        for above, below in pairwise(box):
            word = min(len(below.text.split()[0]) + 4, 18) * below.size * 0.6
            is_wrapped = above.right + word > margin or below.text[0].islower()
            # Outside a list, a dash may happen to start a line.
            in_list = ITEM_MARK.match(text) or above.text.endswith((":", ".")) or not below.text.startswith(("–", "-"))
            is_item = in_list and ITEM_MARK.match(below.text)
            text = self._joined(text, below.text) if is_wrapped and not is_item else f"{text}\n{below.text}"
        return text

    def _joined(self, above: str, below: str) -> str:
        """A hyphen at the end of a line goes, unless the document's other words show that it belongs."""
        start, end = re.search(r"([\w-]*[^\W\d])-$", above[-60:]), re.match(r"[^\W\d]+", below)
        if not (start and end):
            return above + below if re.search(r"\w[-–/]$", above[-2:]) else join_wrapped([above, below])
        left, right = start[1].lower(), end[0].lower()
        is_compound = f"{left}-{right}" in self._words or "-" in left or left in _KEEPS_HYPHEN or left in self._words
        if left + right not in self._words and (is_compound or end[0].istitle()):
            return above + below
        return above[:-1] + below

    def _cells(self, row: list[Box], columns: list[tuple[float, float]], runs: list[Run]) -> list[str]:
        cells = [""] * len(columns)
        for at, box in enumerate(row):
            left, right = _extent(box)
            if len(row) != len(columns):  # some cells are empty
                at = max(range(len(columns)), key=lambda one: min(right, columns[one][1]) - max(left, columns[one][0]))
            cells[at] += f" {self._text(box, runs)}"
        return cells


def _is_below(above: Run, below: Run, spacing: float) -> bool:
    """Whether `below` could be the next line of the same text."""
    is_alike = abs(above.size - below.size) < 0.08 * above.size and above.bold == below.bold
    overlaps = below.left < above.right and above.left < below.right
    return is_alike and overlaps and 0.6 < (below.baseline - above.baseline) / above.size < spacing


def _runs_on(above: str, below: str) -> bool:
    if len(above.rpartition("\n")[2]) < 30 or SENTENCE_END.search(above) or above.endswith((":", "：")):
        return False
    if ITEM_MARK.match(below):
        return below.startswith("–") and ". " in above and "\n" not in above
    return below[0].islower() or above[-1] >= "\u3000" or bool(SENTENCE_END.search(below) and ". " in above)


def _extent(box: Box) -> tuple[float, float]:
    return min(run.left for run in box), max(run.right for run in box)


def _rows(boxes: list[Box]) -> list[list[Box]]:
    """Boxes that stand side by side."""
    rows: list[list[Box]] = []
    for box in boxes:
        if rows and _extent(rows[-1][-1])[1] <= _extent(box)[0] + 1:
            slack = 0.8 * box[0].size
            top, bottom = min(one[0].baseline for one in rows[-1]), max(one[-1].baseline for one in rows[-1])
            if box[0].baseline < bottom + slack and box[-1].baseline > top - slack:
                rows[-1].append(box)
                continue
        rows.append([box])
    return rows


def _columns(rows: list[list[Box]]) -> list[tuple[float, float]]:
    """Of the table that starts with the first of these rows, from those of its rows that have every cell."""
    table = rows[: next((at for at, row in enumerate(rows) if len(row) == 1), len(rows))]
    width = max(map(len, table))
    full = [row for row in table if len(row) == width]
    return [_extent([run for row in full for run in row[at]]) for at in range(width)]
