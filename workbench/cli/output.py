"""Results go to standard output and progress to standard error."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
from rich.cells import cell_len, set_cell_size

from workbench.core.jobs import throttled
from workbench.core.progress import OnProgress, Progress
from workbench.core.tables import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file or a model cannot drive the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_json(result: object) -> None:
    """Structs, dataclasses and plain values. Messages and paths become text; NaN becomes null."""
    print(msgspec.json.format(msgspec.json.encode(result, enc_hook=str)).decode())


def print_table(table: Table, title: str = "") -> None:
    """Never wrapped or cut. rich's own tables would do both, and are slow with a row for each tensor or token."""
    if title:
        print(f"\n{printable(title)}")
    header, rows = table.as_text()
    lines = [list(map(printable, line)) for line in (header, *rows) if line]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]  # a Chinese character takes two cells
    if header:
        lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("  ".join(map(set_cell_size, line, widths)).rstrip())


def print_blocks(blocks: Iterable[str | Table]) -> None:
    for block in blocks:
        if isinstance(block, Table):
            print_table(block)
        else:
            print(printable(block))


@contextmanager
def show_progress() -> Iterator[OnProgress]:
    """One line that rewrites itself on a terminal; elsewhere, a line for each kind of stage."""
    if not sys.stderr.isatty():
        yield _stage_printer()
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    def show(progress: Progress) -> None:
        share = "" if progress.fraction is None else f" {progress.fraction:.0%}"
        # A plain string would be read as markup.
        line.update(Text(printable(f"{progress.stage}{share}"), no_wrap=True, overflow="ellipsis"), refresh=True)

    console = Console(stderr=True)
    with Live(
        console=console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    ) as line:
        yield throttled(show)


def _stage_printer() -> OnProgress:
    last_stage = None

    def show(progress: Progress) -> None:
        nonlocal last_stage
        if progress.stage.template != last_stage:
            print(printable(str(progress.stage)), file=sys.stderr, flush=True)
        last_stage = progress.stage.template

    return show
