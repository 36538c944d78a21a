"""`workbench models`"""

import sys
from typing import Annotated

import typer

from workbench.cli.options import AsJson, Config
from workbench.cli.output import print_json, print_table, printable
from workbench.core.data_folder import move_out_of_cache
from workbench.core.formatting import format_bytes
from workbench.core.tables import Table
from workbench.errors import WorkbenchError
from workbench.models.inventory import list_models, remove_model
from workbench.settings import Settings, load_settings


def command(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="remove NAME", help="Delete a conversion, a variant or an upload.")
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """List the models on this machine, or remove one that the workbench wrote."""
    settings = load_settings(config=config)
    move_out_of_cache(settings)
    match words:
        case None | []:
            _list(settings, as_json)
        case ["remove", name]:
            _remove(name, settings, as_json)
        case _:
            raise WorkbenchError("Use 'workbench models' to list them, or 'workbench models remove NAME' for one.")


def _list(settings: Settings, as_json: bool) -> None:
    models = list_models(settings)
    if as_json:
        print_json({"models": [model.to_dict() for model in models]})
    elif models:
        rows = [(one.name, one.kind, one.precision, format_bytes(one.size or 0), one.origin) for one in models]
        print_table(Table(("Name", "Kind", "Precision", "Size", "Origin"), rows))
    else:
        print("No models are on this machine yet. 'workbench chat' downloads one.", file=sys.stderr)


def _remove(name: str, settings: Settings, as_json: bool) -> None:
    size = remove_model(name, settings)
    if as_json:
        print_json({"removed": name, "bytes": size})
    else:
        print(f"Removed {printable(name)} ({format_bytes(size)}).")
