"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.settings import Settings, load_settings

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


def settings_of(arguments: dict[str, Any]) -> Settings:
    """From a command's `locals()`: its config file, and each option that has a setting's name."""
    flags = {name: arguments.get(name) for name in Settings.__struct_fields__}
    return load_settings(flags, arguments["config"])
