"""The text of a PDF as PDFium finds it: runs of characters, each with its place and its type."""

import ctypes
import math
import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core.office import damaged, locked
from workbench.documents.reading.limits import MAX_PAGES
from workbench.documents.reading.outline import ITEM_MARK
from workbench.errors import LimitError

# PDFium's marks for a hyphen that ends a line.
_HYPHENS = {0x02: "-", 0xFFFE: "-", 0xAD: "-", 0x2010: "-"}
_MOST_COLUMNS = 20
_BOLD_FONT = re.compile(rb"bold|black|heavy|demi|-medi$|cmbx", re.IGNORECASE)
# Ligatures, and the radicals that some programs write for the Chinese characters that look the same.
_LOOK_ALIKES = re.compile("[\ufb00-\ufb06\u2f00-\u2fdf]")


@dataclass
class Run:
    """A line, or the part of one that lies between wide gaps. `baseline` grows down the page."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    bold: bool

    def is_level_with(self, other: "Run") -> bool:
        return abs(self.baseline - other.baseline) < 0.6 * max(self.size, other.size)


class PageText(NamedTuple):
    runs: list[Run]
    """In the order in which they are drawn, which word processors make the order of reading."""
    has_picture: bool


def read_pages(path: Path) -> list[PageText]:
    import pypdfium2 as pdfium

    try:
        with pdfium.PdfDocument(path) as document:
            if len(document) > MAX_PAGES:
                raise LimitError("{name} has over {limit:,} pages. Use a part of it.", name=path.name, limit=MAX_PAGES)
            pages = []
            for page in document:
                has_picture = any(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
                pages.append(PageText(_runs(_words(pdfium.raw, page.get_textpage())), has_picture))
                page.close()
            return pages
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
        raise (locked if is_locked else damaged)(path.name) from error


def _words(raw: Any, text_page: Any) -> list[Run]:
    """Each ends with a space where the file draws one."""
    handle, box, matrix, font = text_page.raw, raw.FS_RECTF(), raw.FS_MATRIX(), ctypes.create_string_buffer(128)
    x, y = ctypes.c_double(), ctypes.c_double()
    words: list[Run] = []
    word: Run | None = None
    for at in range(text_page.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, at)
        character = _HYPHENS.get(code) or chr(min(code, 0x10FFFF))
        if character.isspace():
            if words and not (words[-1].text.endswith(" ") or raw.FPDFText_IsGenerated(handle, at)):
                words[-1].text += " "
            word = None
            continue
        raw.FPDFText_GetMatrix(handle, at, matrix)
        scale = math.hypot(matrix.a, matrix.b) or 1
        across, up = matrix.a / scale, matrix.b / scale
        if abs(across * up) > 0.15:  # a slanted watermark
            continue
        # Measured along the text, so that a page which lies on its side reads like any other.
        raw.FPDFText_GetLooseCharBox(handle, at, box)
        raw.FPDFText_GetCharOrigin(handle, at, x, y)
        left, right = sorted((box.left * across + box.bottom * up, box.right * across + box.top * up))
        baseline = x.value * up - y.value * across
        if word and abs(baseline - word.baseline) < 0.6 * word.size and left - word.right < 0.4 * word.size:
            word.text, word.right = word.text + character, max(word.right, right)
            continue
        raw.FPDFText_GetFontInfo(handle, at, font, len(font), None)
        size = abs(raw.FPDFText_GetFontSize(handle, at)) * math.hypot(matrix.c, matrix.d)
        word = Run(character, left, right, baseline, round(size, 1) or 1, bool(_BOLD_FONT.search(font.value)))
        words.append(word)
    return words


def _starts_of_cells(words: list[Run]) -> set[int]:
    """The places of the words that follow a narrow gap between two columns.

    Such a gap is wider than a space or has none drawn in it, and there is another above or below it.
    """
    draws_spaces = sum(word.text.endswith(" ") for word in words) > len(words) / 10  # TeX draws none
    lines: list[list[tuple[int, float, Run]]] = [[]]
    for at, (before, word) in enumerate(pairwise(words), 1):
        if before.is_level_with(word):
            lines[-1].append((at, before.right, word))
        else:
            lines.append([])
    gaps = []
    for line in lines:
        widths = [word.left - start for _, start, word in line]
        if len(line) > 3 and max(widths) - min(widths) < 0.5:  # justified
            continue
        for (at, start, word), width in zip(line, widths, strict=True):
            last = words[at - 1].text[-1]
            # Word leaves a small gap between Chinese and other letters.
            is_bare = draws_spaces and last != " " and max(last, word.text[0]) < "\u2e80"
            if width > (0.2 if is_bare else 0.8) * word.size:
                gaps.append((at, start, word))
    return {
        at
        for number, (at, start, word) in enumerate(gaps)
        for _, other_start, other in gaps[max(0, number - _MOST_COLUMNS) : number + _MOST_COLUMNS]
        if 0.6 < abs(other.baseline - word.baseline) / word.size < 4 and other_start < word.left and start < other.left
    }


def _runs(words: list[Run]) -> list[Run]:
    cells = _starts_of_cells(words)
    runs: list[Run] = []
    for at, word in enumerate(words):
        run = runs[-1] if runs else None
        if run and run.is_level_with(word):
            gap = (word.left - run.right) / run.size
            is_mark = len(run.text) < 5 and ITEM_MARK.fullmatch(f"{run.text.strip()} ")
            if -1 < gap < (3 if is_mark else 0 if at in cells else 1.5):
                if len(word.text) > len(run.text):
                    run.size, run.baseline = word.size, word.baseline
                run.bold = word.bold and (run.bold or bool(is_mark))
                run.text, run.right = f"{run.text.rstrip()} {word.text}", word.right
                continue
        runs.append(word)
    for run in runs:
        # PDFium gives a character beyond the first 65,536 as two halves.
        text = run.text.strip().encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        text = re.sub("^[\ue000-\uf8ff] ", "• ", text)  # Word's bullets, from its symbol fonts
        run.text = _LOOK_ALIKES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return runs
