"""`workbench embed`"""

from typing import Annotated

import typer

from workbench.chat.service import ChatService
from workbench.cli import options
from workbench.cli.output import print_json, print_table, show_progress
from workbench.core.formatting import one_line
from workbench.core.tables import Table
from workbench.prompts.request import EmbeddingRequest

_SHOWN_VALUES = 4


def command(
    ref: Annotated[str, typer.Argument(metavar="REF", help="An embedding model: a file, folder, hub id or server.")],
    texts: Annotated[list[str], typer.Argument(metavar="TEXT...")],
    remote_model: options.RemoteModel = None,
    threads: options.Threads = None,
    gpu_layers: options.GpuLayers = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Turn texts into vectors of length 1, for search."""
    settings = options.settings_of({**locals(), "model": ref})
    request = EmbeddingRequest(tuple(texts))
    with ChatService(settings) as chat, show_progress() as progress:
        info = chat.load(progress=progress)
        result = chat.submit(request).collect()
    assert result.finished
    vectors = [vector.tolist() for vector in result.vectors]
    if as_json:
        print_json({"model": info.model, "prompt_tokens": result.finished.prompt_tokens, "embeddings": vectors})
        return
    rows = [
        (
            one_line(text),
            f"{sum(ours * first for ours, first in zip(vector, vectors[0], strict=True)):.3f}",
            " ".join(f"{value:+.4f}" for value in vector[:_SHOWN_VALUES]) + f" … ({len(vector):,} values)",
        )
        for text, vector in zip(texts, vectors, strict=True)
    ]
    print_table(Table(("Text", "Cosine to the first", "Vector"), rows))
