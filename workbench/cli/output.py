"""Results go to standard output and progress to standard error."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from workbench.core.progress import OnProgress, Progress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file or a model cannot drive the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_json(result: object) -> None:
    """Structs, dataclasses and plain values. Messages and paths become text; NaN becomes null."""
    print(msgspec.json.format(msgspec.json.encode(result, enc_hook=str)).decode())


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    lines = [list(header), *cells] if header else cells
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if header:
        lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


@contextmanager
def show_progress() -> Iterator[OnProgress]:
    """One line that rewrites itself on a terminal; elsewhere, a line for each kind of stage."""
    live = sys.stderr.isatty()
    last_stage = None

    def show(progress: Progress) -> None:
        nonlocal last_stage
        stage = printable(str(progress.stage))
        if live:
            share = "" if progress.fraction is None else f" {progress.fraction:.0%}"
            print(f"\r\x1b[K{stage}{share}", end="", file=sys.stderr, flush=True)
        elif progress.stage.template != last_stage:
            print(stage, file=sys.stderr, flush=True)
        last_stage = progress.stage.template

    try:
        yield show
    finally:
        if live and last_stage:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
