"""`workbench update`"""

import shlex
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.bundle import Cases, RunId, print_prompts
from workbench.cli.options import AsJson, Config
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.core.formatting import format_bytes
from workbench.core.staging import check_not_an_input
from workbench.core.tables import Table
from workbench.deploy.apply_update import Applied, apply_update, undo_update
from workbench.deploy.bundle_settings import CONFIG_NAME
from workbench.deploy.job import job_of
from workbench.deploy.record import read_record
from workbench.deploy.update import Update, write_update
from workbench.errors import WorkbenchError
from workbench.settings import given_values, load_settings, settings_from


def command(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A bundle.")],
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an update for the bundle.")] = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="REF", help="Replaces the model of that file name, or else the default one."),
    ] = None,
    config: Config = None,
    cases: Cases = None,
    run: RunId = None,
    even_if_worse: Annotated[bool, typer.Option("--even-if-worse", help="Write it whatever the cases show.")] = False,
    apply: Annotated[Path | None, typer.Option(metavar="FILE", help="Apply this update to the bundle.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Go back to the content before the last update.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write, apply or undo an update of a bundle's models and settings."""
    is_making = output or models or config or cases or run or even_if_worse
    if sum(map(bool, (is_making, apply, undo))) != 1 or (is_making and not output):
        raise WorkbenchError("Give --output FILE with what is new, or only --apply FILE, or only --undo.")
    if not output:
        with show_progress() as progress:
            here = load_settings()
            applied = apply_update(folder, apply, here, progress) if apply else undo_update(folder, here, progress)
        _print_applied(applied, as_json)
        return
    read_record(folder)
    check_not_an_input([output], [config, cases, *(models or ())])
    with show_progress() as progress, tempfile.TemporaryDirectory() as scratch:
        given = given_values(None, config or folder / CONFIG_NAME)
        job = job_of(cases, run, models or [], settings_from(given), Path(scratch))
        update = write_update(
            folder,
            output,
            job.settings,
            progress,
            models=job.models,
            given=given,
            trial=job.trial,
            even_if_worse=even_if_worse,
        )
    _print_update(update, folder, output, as_json)
    if update.size_bytes is None:
        print("It does worse than the bundle, and was not written. To write it, add --even-if-worse.", file=sys.stderr)
        raise typer.Exit(1)


def _print_update(update: Update, folder: Path, output: Path, as_json: bool) -> None:
    before, after = update.before, update.after
    lost = after.lost_since(before) if before and after else []
    if not after:
        print("warning: The update was not proved, since there are no cases. Add --cases.", file=sys.stderr)
    if as_json:
        print_json(
            vars(update) | {"before": before and before.summary(), "after": after and after.summary(), "lost": lost}
        )
        return
    rows = [("Changes", name) for name in update.changed]
    if before and after:
        rows += [("Before", str(before.sentence())), ("After", str(after.sentence()))]
    if update.size_bytes is not None:
        apply = shlex.join(["workbench", "update", str(folder), "--apply", str(output)])
        rows += [("Size", format_bytes(update.size_bytes)), ("Apply it with", apply)]
    print_table(Table((), rows))
    print_prompts("No longer passed", lost)


def _print_applied(applied: Applied, as_json: bool) -> None:
    for name in applied.kept:
        print(f"warning: {printable(name)} was edited here, and stays as it is.", file=sys.stderr)
    if as_json:
        print_json(applied)
    elif applied.changed:
        print_table(Table((), [("Changed", name) for name in applied.changed]))
    else:
        print("The bundle already has this content.")
