from typing import Annotated, Any

import typer

from workbench.cli import options


@options.with_engine_flags
def command(
    host: Annotated[
        str | None, typer.Option(metavar="H", help="The address to listen on; 127.0.0.1 by default.")
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="7860 by default.")] = None,
    model: options.ChatModel = None,
    profile: Annotated[str | None, typer.Option(metavar="local|public|kiosk", help="What visitors may do.")] = None,
    api_key: Annotated[str | None, typer.Option(metavar="K", help="Ask for this key on the page and routes.")] = None,
    page: options.WithPage = None,
    language: Annotated[str | None, typer.Option(metavar="auto|en|zh", help="The page's language.")] = None,
    remote_model: options.RemoteModel = None,
    tokenizer: options.Tokenizer = None,
    npu_provider: options.NpuProvider = None,
    npu_device: options.NpuDevice = None,
    config: options.Config = None,
    **engine: Any,
) -> None:
    """Serve the page and the HTTP routes."""
    from workbench.web.server import serve

    serve(options.settings_of(locals()))
