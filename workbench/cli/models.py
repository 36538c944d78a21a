"""`workbench models`"""

import sys
from typing import Annotated, Literal

import typer

from workbench.cli.options import AsJson, Config
from workbench.cli.output import print_json, print_table, printable
from workbench.core.formatting import format_bytes
from workbench.core.tables import Table
from workbench.errors import WorkbenchError
from workbench.models.inventory import list_models, remove_model
from workbench.settings import Settings, load_settings


def command(
    action: Annotated[
        Literal["remove"] | None,
        typer.Argument(metavar="[remove NAME]", help="Delete a conversion, variant or upload."),
    ] = None,
    name: Annotated[str | None, typer.Argument(hidden=True, metavar="")] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """List the models on this machine, or remove one that the workbench wrote."""
    settings = load_settings(config=config)
    if action:
        _remove(name, settings, as_json)
    else:
        _list(settings, as_json)


def _list(settings: Settings, as_json: bool) -> None:
    models = list_models(settings)
    if as_json:
        print_json({"models": [model.to_dict() for model in models]})
    elif models:
        rows = [(one.name, one.kind, one.precision, format_bytes(one.size or 0), one.origin) for one in models]
        print_table(Table(("Name", "Kind", "Precision", "Size", "Origin"), rows))
    else:
        print("No models are on this machine yet. 'workbench chat' downloads one.", file=sys.stderr)


def _remove(name: str | None, settings: Settings, as_json: bool) -> None:
    if not name:
        raise WorkbenchError("Say which model to remove: workbench models remove NAME")
    size = remove_model(name, settings)
    if as_json:
        print_json({"removed": name, "bytes": size})
    else:
        print(f"Removed {printable(name)} ({format_bytes(size)}).")
