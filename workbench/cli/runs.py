"""`workbench runs`, and how the commands that measure keep their runs."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import AsJson, Config
from workbench.cli.output import print_blocks, print_json, print_table, printable
from workbench.core.staging import write_output
from workbench.errors import WorkbenchError
from workbench.runs import RunStore, SavedRun, facts
from workbench.runs.export import export
from workbench.runs.terminal import run_blocks
from workbench.settings import Settings, load_settings

_USAGE = "Use 'workbench runs' to list them, then 'show ID', 'show ID ID', 'export ID FILE' or 'remove ID' after it."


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
    print_blocks(run_blocks(runs))
