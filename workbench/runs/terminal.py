"""Runs as lines and tables for a terminal. The commands that measure and `workbench runs show` all print these."""

from collections.abc import Iterator, Sequence

from workbench.core.formatting import one_line
from workbench.core.tables import Table
from workbench.messages import Message
from workbench.runs import facts, pairs
from workbench.runs.outcome import Outcome, Section
from workbench.runs.saved import SavedRun

Block = str | Table

_SIGNS = {"": "", "good": "✓ ", "bad": "✗ "}
_WIDEST_ANSWER, _WIDEST_CELL = 60, 300


def outcome_blocks(outcome: Outcome, most_answers: int | None = None) -> Iterator[Block]:
    """`most_answers` shortens the table of answers, and 0 leaves it out."""
    yield from _headline(outcome)
    for section in outcome.sections:
        if not section.marks:
            yield from _section(section)
        elif most_answers != 0:
            yield from _section(section, most_answers)
    if outcome.notes:
        yield ""
        yield from _lines(*outcome.notes)


def run_blocks(runs: Sequence[SavedRun]) -> Iterator[Block]:
    """One run in full with how it was made, or the main tables of two and what differs between them."""
    if len(runs) == 1:
        yield str(facts.title(runs[0]))
        yield from outcome_blocks(runs[0].outcome)
        yield from _section(facts.how_made(runs[0]))
        return
    for prefix, run in zip(("A: ", "\nB: "), runs, strict=True):
        yield f"{prefix}{facts.title(run)}"
        yield from _headline(run.outcome)
        yield from _section(run.outcome.sections[0])
    for section in pairs.side_by_side(*runs):
        yield from _section(section)


def _headline(outcome: Outcome) -> Iterator[str]:
    return _lines(outcome.headline, *outcome.verdicts, *outcome.warnings)


def _section(section: Section, most_rows: int | None = None) -> Iterator[Block]:
    header, rows = Table(section.header, section.rows[:most_rows]).as_text()
    for row, marks in zip(rows, section.marks, strict=False):
        row[: len(marks)] = [_SIGNS[mark] + cell for cell, mark in zip(row, marks, strict=False)]
    widest = _WIDEST_ANSWER if section.marks else _WIDEST_CELL
    yield ""
    yield from _lines(section.title)
    if rows:
        yield Table(header, [[one_line(cell, widest) for cell in row] for row in rows])
    yield from _lines(section.cut_to(len(rows)), section.caption)


def _lines(*sentences: Message | None) -> Iterator[str]:
    return (str(sentence) for sentence in sentences if sentence)
