"""Turns the headings, paragraphs and tables that a format's reader finds into passages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from workbench.documents.passages import Kind, Passage

MAX_CHARACTERS = 1000
MAX_HEADING_CHARACTERS = 200

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\xad\u200b\ufeff\ufffe]")
_PLACES_TO_CUT = [re.compile(mark) for mark in (r"\n", r"[.!?][\"')”’]? (?![a-z0-9])|[。！？]", r"[;,] |[；，]", " ")]
_QUESTION_MARK = re.compile(r"(?:Q|Question|问题?) ?\d*(?:[:：]|[.)] )\s*")
_ANSWER_MARK = re.compile(r"(?:A|Answer|答案?|回答) ?\d*(?:[:：]|[.)] )\s*")
_QUESTION_COLUMN = re.compile(r"questions?|q|问题?", re.IGNORECASE)
_ANSWER_COLUMN = re.compile(r"answers?|a|reply|response|答案?|回答", re.IGNORECASE)
# Below every real heading, so that the next heading or question ends it.
_QUESTION_LEVEL = 99


@dataclass(frozen=True)
class Heading:
    text: str
    level: int
    page: int | None = None


@dataclass(frozen=True)
class Paragraph:
    text: str
    page: int | None = None


@dataclass(frozen=True)
class Grid:
    rows: Sequence[Sequence[str]]
    page: int | None = None
    has_header: bool | None = None
    """None where the format does not say."""


Block = Heading | Paragraph | Grid


def passages_of(document: str, blocks: Iterable[Block]) -> list[Passage]:
    passages: list[Passage] = []
    above: list[Heading] = []
    for block in _with_questions(list(blocks)):
        if isinstance(block, Heading):
            above = [*(heading for heading in above if heading.level < block.level), block]
            continue
        headings = tuple(heading.text for heading in above)
        parts: Iterable[tuple[tuple[str, ...], str, Kind]]
        if isinstance(block, Grid):
            parts = _table_parts(block)
        else:
            is_answer = bool(above) and (above[-1].level == _QUESTION_LEVEL or _is_question(above[-1].text))
            parts = [((), block.text, "pair" if is_answer else "prose")]
        for own, text, kind in parts:
            passages += [Passage(document, headings + own, block.page, piece, kind) for piece in _pieces(text)]
    return passages


def one_line(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", text).split())


def _tidy(text: str) -> str:
    return "\n".join(filter(None, map(one_line, text.split("\n"))))


def _is_question(text: str) -> bool:
    return text.endswith(("?", "？")) and len(text) <= MAX_HEADING_CHARACTERS


def _with_questions(blocks: Sequence[Block]) -> Iterator[Block]:
    """Makes a heading of each question that an answer follows, and joins a list to the line that leads into it."""
    blocks = list(_tidied(blocks))
    lead = ""
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if not isinstance(block, Paragraph):
            yield block
            continue
        first, _, rest = block.text.partition("\n")
        mark = _QUESTION_MARK.match(first)
        is_answered = bool(rest) or isinstance(following, Paragraph | Grid)
        if is_answered and (mark or _is_question(first)) and not lead:
            yield Heading(first[mark.end() if mark else 0 :], _QUESTION_LEVEL, block.page)
            text = rest
        else:
            text = block.text
        if mark := _ANSWER_MARK.match(text):
            text = text[mark.end() :]
        if text.endswith((":", "：")) and isinstance(following, Paragraph):
            lead += f"{text}\n"
        elif text:
            yield Paragraph(lead + text, block.page)
            lead = ""


def _tidied(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Grid):
            yield block
        elif isinstance(block, Heading) and 0 < len(text := one_line(block.text)) <= MAX_HEADING_CHARACTERS:
            mark = _QUESTION_MARK.match(text)
            yield Heading(text[mark.end() if mark else 0 :], block.level, block.page)
        else:
            # A list of pairs often has no empty line between one answer and the next question.
            for text in re.split(f"\n(?={_QUESTION_MARK.pattern})", _tidy(block.text)):
                if any(character.isalnum() for character in text):
                    yield Paragraph(text, block.page)


def _table_parts(grid: Grid) -> Iterator[tuple[tuple[str, ...], str, Kind]]:
    """Each row's own headings, its text and its kind."""
    rows = [cells for row in grid.rows if any(cells := [one_line(cell) for cell in row])]
    is_one_column = all(len(set(row) - {""}) == 1 for row in rows)
    names: list[str] | None = None
    title: tuple[str, ...] = ()
    for number, row in enumerate(rows, 1):
        filled = [cell for cell in row if cell]
        if len(set(filled)) == 1 and (names is None or len(filled) == len(names) or filled == row[:1]):
            # A row with one cell is the title of the rows below it, or a note.
            leads_rows = number < len(rows) and len(set(rows[number]) - {""}) > 1
            if leads_rows and not is_one_column and len(filled[0]) <= 80 and not filled[0].endswith((".", "。")):
                title = (filled[0],)
            else:
                yield title, filled[0], "prose"
            continue
        if names is None:
            has_header = _is_header(row) and number < len(rows) if grid.has_header is None else grid.has_header
            names = row if has_header else []
            if has_header:
                continue
        if row != names:  # a long table repeats its header
            yield _row_part(title, names, row)


def _is_header(row: Sequence[str]) -> bool:
    """Where the format does not say. "Monday, 9:30 am" is a row, and "Service, 2025, 2026" is a header."""
    figures = [cell for cell in row if re.match(r"\W*\d", cell) and not re.fullmatch(r"(19|20)\d\d", cell)]
    return (not figures or not row[0]) and not _is_question(row[0]) and all(len(cell) <= 80 for cell in row)


def _row_part(title: tuple[str, ...], names: Sequence[str], row: Sequence[str]) -> tuple[tuple[str, ...], str, Kind]:
    cells = [(names[at].rstrip(":：") if at < len(names) else "", cell) for at, cell in enumerate(row) if cell]
    question = next((cell for name, cell in cells if _QUESTION_COLUMN.fullmatch(name)), None)
    answer = next((cell for name, cell in cells if _ANSWER_COLUMN.fullmatch(name)), None)
    if question and answer:
        topics = [cell for _, cell in cells if cell not in (question, answer) and not cell.isdigit()]
        return (*title, *topics, question), answer, "pair"
    if len(cells) == 2 and _is_question(cells[0][1]):
        return (*title, cells[0][1]), cells[1][1], "pair"
    if len(cells) == 2 and not names:
        cells = [(cells[0][1].rstrip(":："), cells[1][1])]
    return title, "; ".join(f"{name}: {cell}" if name else cell for name, cell in cells), "row"


def _pieces(text: str) -> Iterator[str]:
    """Of about equal length, each cut at the end of a line, or else of a sentence, a clause or a word."""
    start = 0
    while (left := len(text) - start) > MAX_CHARACTERS:
        ideal = left // -(-left // MAX_CHARACTERS)
        window = text[start : start + MAX_CHARACTERS]
        length = ideal
        for place in _PLACES_TO_CUT:
            if ends := [found.end() for found in place.finditer(window, MAX_CHARACTERS // 5)]:
                length = min(ends, key=lambda end: abs(end - ideal))
                break
        yield window[:length].strip()
        start += length
    yield text[start:].strip()
