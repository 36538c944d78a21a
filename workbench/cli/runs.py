"""`workbench runs`, and how the commands that measure keep their runs."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import AsJson, Config
from workbench.cli.output import print_json, print_table, printable
from workbench.core.formatting import one_line
from workbench.core.staging import write_output
from workbench.errors import WorkbenchError
from workbench.runs import RunStore, SavedRun, Section, facts, pairs
from workbench.runs.export import export
from workbench.settings import Settings, load_settings

_USAGE = "Use 'workbench runs' to list them, then 'show ID', 'show ID ID', 'export ID FILE' or 'remove ID' after it."
_SIGNS = {"": "", "good": "✓ ", "bad": "✗ "}
_WIDEST_ANSWER, _WIDEST_CELL = 60, 300


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[show ID [ID] | export ID [ID] FILE | remove ID...]",
            help="Two ids set the runs side by side. An ID may be cut short, or be 'last'. "
            "FILE ends with .json, .csv or .html.",
        ),
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """List, show, export or remove the saved runs of eval, compare, bench and tune."""
    store = RunStore.of(load_settings(config=config))
    match words:
        case None | [] | ["list"]:
            _list(store, as_json)
        case ["show", *names] if 1 <= len(names) <= 2:
            _show(list(map(store.open, names)), as_json)
        case ["export", *names, file] if 1 <= len(names) <= 2:
            write_output(Path(file), export(list(map(store.open, names)), Path(file).suffix.lower()[1:]))
            print(f"Wrote {printable(file)}.", file=sys.stderr)
        case ["remove", *names] if names:
            _remove(store, names, as_json)
        case _:
            raise WorkbenchError(_USAGE)


def keep(run: SavedRun, settings: Settings) -> None:
    """A run that cannot be saved is only warned about, since its result is printed all the same."""
    try:
        RunStore.of(settings).save(run)
    except WorkbenchError as error:
        print(f"warning: {printable(str(error))}", file=sys.stderr)
    else:
        print(f"Saved as run {run.id}", file=sys.stderr)


def _list(store: RunStore, as_json: bool) -> None:
    runs, problems = store.read_all()
    for problem in problems:
        print(f"warning: {printable(str(problem))}", file=sys.stderr)
    if as_json:
        rows = [
            {"id": r.id, "kind": r.kind, "created": r.created, "models": r.models, "headline": r.outcome.headline}
            for r in runs
        ]
        print_json({"runs": rows})
    elif runs:
        print_table(facts.listing(runs))
    else:
        print("No runs are saved yet. Each eval, compare, bench and tune saves one.", file=sys.stderr)


def _remove(store: RunStore, names: Sequence[str], as_json: bool) -> None:
    removed = store.remove(names)
    if as_json:
        print_json({"removed": removed})
    else:
        print(printable(f"Removed {', '.join(removed)}."))


def _show(runs: Sequence[SavedRun], as_json: bool) -> None:
    if as_json:
        print(export(runs, "json").decode())
        return
    is_pair = len(runs) == 2
    for prefix, run in zip(("A: ", "\nB: ") if is_pair else ("",), runs, strict=True):
        outcome = run.outcome
        _print_lines(f"{prefix}{facts.title(run)}", outcome.headline, *outcome.verdicts, *outcome.warnings)
        for section in outcome.sections[:1] if is_pair else outcome.sections:
            _print_section(section)
        _print_lines(*(() if is_pair else outcome.notes))
    for section in pairs.side_by_side(*runs) if is_pair else [facts.how_made(runs[0])]:
        _print_section(section)


def _print_section(section: Section) -> None:
    header, rows = section.table.as_text()
    for row, marks in zip(rows, section.marks, strict=False):
        row[: len(marks)] = [_SIGNS[mark] + cell for cell, mark in zip(row, marks, strict=False)]
    widest = _WIDEST_ANSWER if section.marks else _WIDEST_CELL
    print()
    _print_lines(section.title)
    print_table(section.table._replace(header=header, rows=[[one_line(c, widest) for c in row] for row in rows]))
    _print_lines(section.caption)


def _print_lines(*lines: object) -> None:
    for line in filter(None, lines):
        print(printable(str(line)))
