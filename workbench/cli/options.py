"""Options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import typer

from workbench.settings import ENGINE_SETTINGS, REPLY_SETTINGS, Settings, load_settings

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML file of settings.")]
ChatModel = Annotated[
    str | None, typer.Option("--model", metavar="REF", help="A file, a folder, a hub id, or a server's base URL.")
]
RemoteModel = Annotated[str | None, typer.Option(metavar="NAME", help="Which of a remote server's models to use.")]
Tokenizer = Annotated[str | None, typer.Option(metavar="REF", help="Where an Axera model's tokenizer is.")]
NpuProvider = Annotated[str | None, typer.Option(metavar="auto|chip|card", help="Which kind of Axera NPU to use.")]
NpuDevice = Annotated[int | None, typer.Option(metavar="N", help="Which Axera card to use.")]
ContextSize = Annotated[int | None, typer.Option("--context", metavar="N", help="Tokens of KV cache.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="CPU threads; by default, all that may be used.")]
GpuLayers = Annotated[int | None, typer.Option(metavar="N", help="Layers on the GPU; -1 is all, where there is one.")]
WithPage = Annotated[
    bool | None, typer.Option("--page/--no-page", help="Without the page, the routes need far less memory.")
]
Command = TypeVar("Command", bound=Callable[..., None])


def _engine_flag(name: str) -> object:
    """The option for an engine setting. Its default tells its kind; without one, it is a switch or else a count."""
    setting, default = ENGINE_SETTINGS[name], getattr(Settings(), name)
    kind = bool if bool in get_args(Settings.__annotations__[name]) else int if default is None else type(default)
    metavar = "|".join(get_args(Settings.__annotations__[name])) if kind is str else "N" if kind is int else None
    return Annotated[kind | None, typer.Option(metavar=metavar, help=f"{setting.label}. {setting.meaning}.")]


_ENGINE_FLAGS = {name: _engine_flag(name) for name in ENGINE_SETTINGS} | {
    "image_tokens": Annotated[int | None, typer.Option(metavar="N", help="The budget for one picture.")]
}


def with_engine_flags(command: Command) -> Command:
    """Give a command that ends in `**engine` a flag for each engine setting. `settings_of` reads them."""
    signature, kind = inspect.signature(command), inspect.Parameter.KEYWORD_ONLY
    own = [parameter for name, parameter in signature.parameters.items() if name != "engine"]
    added = {name: flag for name, flag in _ENGINE_FLAGS.items() if name not in signature.parameters}
    flags = [inspect.Parameter(name, kind, default=None, annotation=flag) for name, flag in added.items()]
    command.__signature__ = signature.replace(parameters=[*own, *flags])  # type: ignore[attr-defined]
    return command


def settings_of(arguments: dict[str, Any]) -> Settings:
    """From a command's `locals()`: its config file, and each option that has a setting's name.

    Options such as --temperature are left out, since they go into the request itself. So is --memory, which is a
    budget for another machine.
    """
    flags = {
        name: arguments.get(name) for name in Settings.__struct_fields__ if name not in (*REPLY_SETTINGS, "memory")
    }
    return load_settings(flags | arguments.get("engine", {}), arguments["config"])
