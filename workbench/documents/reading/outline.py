"""Turns the headings, paragraphs and tables that a format's reader finds into passages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from workbench.documents.passages import Kind, Passage
from workbench.messages import Message

MAX_CHARACTERS = 1000
MAX_HEADING_CHARACTERS = 200

SENTENCE_END = re.compile(r"[.!?。！？][\"')”’）]?$")
ITEM_MARK = re.compile(r"[-*–•●○◦▪■·\ue000-\uf8ff] |\(?(\d{1,2}|[a-z])[.)] |\d{1,2}、|[QA问答][:：]")

_INVISIBLE = re.compile("\x1b\\[[\\d;]*m|[\x00-\x08\x0e-\x1f\xad\u200b\ufeff\ufffe]")
_PLACES_TO_CUT = [re.compile(mark) for mark in (r"\n", r"[.!?][\"')”’]? (?![a-z0-9])|[。！？]", r"[;,] |[；，]", " ")]
_CHINESE = re.compile("[\u3000-\u9fff\uff00-\uffef]")
_FIGURE = re.compile(r"\W*(?!(19|20)\d\d$)\d")
_WEEKDAY = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(days?)?\b|(星期|周)[一二三四五六日天]", re.IGNORECASE
)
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
    rows: list[list[str]]
    page: int | None = None
    has_header: bool | None = None
    """None where the format does not say."""
    continues: bool = False
    """These are more rows of the table before."""


@dataclass(frozen=True)
class Omission:
    """A part that could not be read."""

    reason: Message


Block = Heading | Paragraph | Grid | Omission
_Content = Heading | Paragraph | Grid
_Part = tuple[tuple[str, ...], str, Kind]
"""Headings of its own, its text and its kind."""


def passages_of(document: str, blocks: Iterable[Block]) -> list[Passage]:
    passages: list[Passage] = []
    above: list[Heading] = []
    table = _Table(None)
    for block in _with_questions(_with_lone_headings_as_text(list(_tidied(blocks)))):
        if isinstance(block, Heading):
            above = [*(heading for heading in above if heading.level < block.level), block]
            continue
        headings = tuple(heading.text for heading in above if heading.text)
        parts: Iterable[_Part]
        if isinstance(block, Grid):
            table = table if block.continues else _Table(block.has_header)
            parts = table.parts(block.rows)
        else:
            is_answer = bool(above) and (above[-1].level == _QUESTION_LEVEL or _is_question(above[-1].text))
            parts = [((), block.text, "pair" if is_answer else "prose")]
        for own, text, kind in parts:
            passages += [Passage(document, headings + own, block.page, piece, kind) for piece in _pieces(text)]
    return passages


def join_wrapped(lines: Sequence[str]) -> str:
    """With a space between them, which Chinese does not have."""
    text = lines[0]
    for line in lines[1:]:
        text += line if _CHINESE.match(text[-1:]) and _CHINESE.match(line) else f" {line}"
    return text


def one_line(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", text).split())


def _tidy(text: str) -> str:
    return "\n".join(filter(None, map(one_line, text.split("\n"))))


def _is_question(text: str) -> bool:
    return text.endswith(("?", "？")) and len(text) <= MAX_HEADING_CHARACTERS


def _with_lone_headings_as_text(blocks: list[_Content]) -> list[_Content]:
    """A heading with nothing under it, such as a poster's "Closed on Sunday", would otherwise be lost."""
    kept: list[_Content] = []
    for block, following in zip(blocks, [*blocks[1:], Heading("", 0)], strict=False):
        is_lone = isinstance(block, Heading) and isinstance(following, Heading) and following.level <= block.level
        if isinstance(block, Heading) and block.text and is_lone:
            kept += [Heading("", block.level), Paragraph(block.text, block.page)]
        else:
            kept.append(block)
    return kept


def _with_questions(blocks: Sequence[_Content]) -> Iterator[_Content]:
    """Makes a heading of each question that an answer follows, and joins a list to the line that leads into it."""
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


def _tidied(blocks: Iterable[Block]) -> Iterator[_Content]:
    for block in blocks:
        if isinstance(block, Omission):
            continue
        if isinstance(block, Grid):
            yield block
        elif isinstance(block, Heading) and len(text := one_line(block.text)) <= MAX_HEADING_CHARACTERS:
            mark = _QUESTION_MARK.match(text)
            yield Heading(text[mark.end() if mark else 0 :], block.level, block.page)
        else:
            # A list of pairs often has no empty line between one answer and the next question.
            for text in re.split(f"\n(?={_QUESTION_MARK.pattern})", _tidy(block.text)):
                if any(character.isalnum() for character in text):
                    yield Paragraph(text, block.page)


class _Table:
    def __init__(self, has_header: bool | None) -> None:
        self._has_header = has_header
        self._names: list[str] | None = None
        self._groups: list[str] = []
        self._header: list[str] = []
        self._title: tuple[str, ...] = ()

    def parts(self, given: Sequence[Sequence[str]]) -> Iterator[_Part]:
        rows = [cells for row in given if any(cells := [one_line(cell) for cell in row])]
        width = max((len(row) - row.count("") for row in rows), default=0)
        for at, row in enumerate(rows):
            following = rows[at + 1] if at + 1 < len(rows) else []
            if _is_one_cell(row) and not (self._names and not row[0]):
                # It is the title of the rows below it, or a note.
                text = max(row)
                if following and not _is_one_cell(following) and len(text) <= 80 and not SENTENCE_END.search(text):
                    self._title = (text,)
                else:
                    yield self._title, text, "prose"
            elif self._names is None and following and _groups_columns(row, following):
                self._groups = row
            elif self._names is None and len(row) - row.count("") == 2 and width > 3 and row[0]:
                yield _row_part(self._title, [], row)  # such as "Valid from, 1 May", above the table itself
            elif self._names is None:
                has_header = _is_header(row, rows[at + 1 : at + 20]) if self._has_header is None else self._has_header
                self._header = row if (has_header or self._groups) and following else []
                pairs = zip_longest(self._groups, self._header, fillvalue="")
                self._names = [" ".join(dict.fromkeys(filter(None, pair))) for pair in pairs]
                if not self._names:
                    yield _row_part(self._title, [], row)
            elif row not in (self._header, self._groups):  # a long table repeats them
                yield _row_part(self._title, self._names, row)


def _groups_columns(row: Sequence[str], following: Sequence[str]) -> bool:
    """As "Price" does, merged over "Adult" and "Child" in the row below."""
    is_merged = any(left == right != "" for left, right in pairwise(row))
    has_words_only = not any(re.search(r"\d", cell) for cell in (*row, *following))
    return is_merged and has_words_only and following[0] in ("", row[0])


def _is_one_cell(row: Sequence[str]) -> bool:
    return len(set(row) - {""}) == 1


def _is_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """The cells "Monday, 9:30 am" and "Monday, closed" are data, and "Service, 2025, 2026" are a header."""
    if below and _WEEKDAY.match(row[0]) and _WEEKDAY.match(below[0][0]):
        return False
    if any(cell and cell == other for one in below if one != row for cell, other in zip(row, one, strict=False)):
        return False
    figures = sum(bool(_FIGURE.match(cell)) for cell in row)
    is_short = all(len(cell) <= 80 and not cell.endswith(("。", ":", "：")) for cell in row)
    return (figures < len(list(filter(None, row))) / 2 or not row[0]) and not _is_question(row[0]) and is_short


def starts_with_header(rows: Sequence[Sequence[str]]) -> bool:
    """Whether these rows are surely the top of a table: perhaps a title, then words, and figures below the words."""
    top, below, *_ = rows[1:] if _is_one_cell(rows[0]) else rows
    return (
        len(set(top) - {""}) > 1 and not any(re.search(r"\d", cell) for cell in top) and any(map(_FIGURE.match, below))
    )


def _row_part(title: tuple[str, ...], names: Sequence[str], row: Sequence[str]) -> _Part:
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
