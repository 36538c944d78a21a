"""Runs as HTML, which the page and the exported file share. Every text is escaped."""

from collections.abc import Iterable
from html import escape

from workbench.core.tables import HtmlCell, Translate, html_table, scrollable
from workbench.messages import Message
from workbench.runs.outcome import Outcome, Section

_SIGNS = {"good": "✓", "bad": "✗"}
_ONE_LINE = 48  # characters; a longer cell may wrap


def headline(outcome: Outcome, say: Translate) -> str:
    verdict = "".join(f"<p>{escape(say(line))}</p>" for line in outcome.verdicts)
    warnings = "".join(f'<p class="wb-notice wb-warning">{escape(say(line))}</p>' for line in outcome.warnings)
    return f'<div class="run-headline" role="status"><b>{escape(say(outcome.headline))}</b>{verdict}</div>{warnings}'


def notes(lines: Iterable[Message | None], say: Translate) -> str:
    text = " ".join(say(line) for line in lines if line)
    return f'<p class="wb-note">{escape(text)}</p>' if text else ""


def section(shown: Section, say: Translate, most_rows: int | None = None) -> str:
    rows = shown.rows[:most_rows]
    header, texts = shown.table._replace(rows=rows).as_text(say)
    body = []
    for row, marks in zip(texts, [*shown.marks, *[()] * len(texts)], strict=False):
        cells = zip(row, [*header, *[""] * len(row)], [*marks, *[""] * len(row)], strict=False)
        body.append([_cell(*cell) for cell in cells])
    table = scrollable(html_table(header, body))
    title = f"<h3>{escape(say(shown.title))}</h3>" if shown.title else ""
    below = notes([shown.cut_to(len(rows)), shown.caption], say)
    kind = "run-section run-answers" if shown.marks else "run-section"
    return f'<section class="{kind}">{title}{table if rows else ""}{below}</section>'


def _cell(text: str, column: str, mark: str) -> HtmlCell:
    """The sign says what the colour says, for readers who cannot tell the colours apart."""
    sign = f'<span class="run-sign">{_SIGNS[mark]}</span> ' if mark else ""
    classes = " ".join(f"run-{name}" for name in (mark, "long" * (len(text) > _ONE_LINE)) if name)
    return HtmlCell(sign + escape(text), {"class": classes, "data-column": column})
