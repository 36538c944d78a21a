"""`workbench bundle`"""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.cli.options import AsJson, Config, Tokenizer, with_engine_flags
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.core.formatting import format_bytes
from workbench.core.tables import Table
from workbench.deploy.bundle import INSTALL_SCRIPT, write_bundle
from workbench.deploy.bundle_settings import CONFIG_NAME
from workbench.deploy.checksums import check_files
from workbench.errors import WorkbenchError
from workbench.settings import given_values, settings_from


@with_engine_flags
def command(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="REF", help="A file, a folder or a hub id. The first is the kiosk's default."),
    ] = None,
    wheels: Annotated[
        bool, typer.Option("--wheels", help="Add the Python packages, and a script to install them.")
    ] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Check an existing bundle against its checksums.")] = False,
    tokenizer: Tokenizer = None,
    config: Config = None,
    as_json: AsJson = False,
    **engine: Any,
) -> None:
    """Collect models, tokenizers and settings for a kiosk that has no network."""
    if verify:
        if models or wheels:
            raise WorkbenchError("--verify checks a bundle and adds nothing to it. Leave out --model and --wheels.")
        _verify(folder, as_json)
        return
    with show_progress() as progress:
        its_model = models[0] if tokenizer and models else None  # a tokenizer belongs to one model
        given = given_values({"tokenizer": tokenizer, "model": its_model, **engine}, config)
        settings = settings_from(given)
        refs = [*models, *settings.models] if models else []  # as with `serve`, --model leaves the setting `models`
        bundle = write_bundle(folder, refs, settings, progress, wheels=wheels, given=given)
    warnings = [f"Skipped a preset tokenizer: {reason}" for reason in bundle.skipped.values()]
    for warning in (*warnings, *bundle.warnings):
        print(f"warning: {printable(str(warning))}", file=sys.stderr)
    if as_json:
        print_json(vars(bundle) | {"warnings": list(map(str, bundle.warnings))})
        return
    start = ["sh", str(folder / INSTALL_SCRIPT)] if wheels else ["workbench", "--config", str(folder / CONFIG_NAME)]
    rows = [
        ("Default model", bundle.models[0]),
        *(("Model", model) for model in bundle.models[1:]),
        *(("Tokenizer", repo) for repo in bundle.tokenizers),
        *([("Packages", str(bundle.wheels))] if wheels else []),
        *(("Stays on this machine", name) for name in bundle.left_out),
        ("Size", format_bytes(bundle.size_bytes)),
        ("Start it with", shlex.join(start)),
    ]
    print_table(Table((), rows))


def _verify(folder: Path, as_json: bool) -> None:
    with show_progress() as progress:
        files = check_files(folder, progress)
    faulty = [(state, name) for name, state in files.items() if state != "intact"]
    if as_json:
        print_json({"files": files})
    else:
        print_table(Table((), faulty))
        print(
            f"{len(files) - len(faulty)} of {len(files)} files are intact.{' Copy the rest again.' if faulty else ''}"
        )
    if faulty:
        raise typer.Exit(1)
