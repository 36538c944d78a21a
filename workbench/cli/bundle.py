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
from workbench.deploy.bundle import CONFIG_NAME, settings_left_out, write_bundle
from workbench.deploy.checksums import check_files
from workbench.errors import WorkbenchError
from workbench.settings import load_settings, read_config


@with_engine_flags
def command(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="REF", help="A file, a folder or a hub id. The first is the kiosk's default."),
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check an existing bundle against its checksums.")] = False,
    tokenizer: Tokenizer = None,
    config: Config = None,
    as_json: AsJson = False,
    **engine: Any,
) -> None:
    """Collect models, tokenizers and examples for a kiosk that has no network."""
    if verify:
        if models:
            raise WorkbenchError("--verify checks a bundle and adds nothing to it. Leave out --model.")
        _verify(folder, as_json)
        return
    with show_progress() as progress:
        its_model = models[0] if tokenizer and models else None  # a tokenizer belongs to one model
        settings = load_settings({"tokenizer": tokenizer, "model": its_model, **engine}, config)
        bundle = write_bundle(folder, models or [], settings, progress)
    for reason in bundle.skipped.values():
        print(f"warning: Skipped a preset tokenizer: {printable(reason)}", file=sys.stderr)
    if config and (left_out := settings_left_out(read_config(config))):
        print(f"warning: Not copied to the bundle's {CONFIG_NAME}: {', '.join(left_out)}", file=sys.stderr)
    if as_json:
        print_json(bundle)
        return
    rows = [
        ("Default model", bundle.models[0]),
        *(("Model", model) for model in bundle.models[1:]),
        *(("Tokenizer", repo) for repo in bundle.tokenizers),
        ("Size", format_bytes(bundle.size_bytes)),
        ("Start it with", shlex.join(["workbench", "--config", str(folder / CONFIG_NAME)])),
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
