"""`workbench index`"""

import sys
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from workbench.cli import options
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.documents.passages import Passage
from workbench.documents.reading import Skipped, read_documents
from workbench.errors import WorkbenchError
from workbench.indexing import index
from workbench.indexing.showing import place_of, stored_passages, summary, threshold_note, trades_table


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Documents, folders of them, or archives.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="The index to write.")] = None,
    embedder: Annotated[str | None, typer.Option(metavar="REF", help="By default, one for the language.")] = None,
    reranker: Annotated[str | None, typer.Option(metavar="REF", help="By default, one for the language.")] = None,
    writer: Annotated[str | None, typer.Option(metavar="REF", help="A chat model to word the answers.")] = None,
    cases: Annotated[Path | None, typer.Option(metavar="FILE", help="Questions to fit the threshold on.")] = None,
    threshold: Annotated[float | None, typer.Option(metavar="X", help="Decline below this confidence.")] = None,
    decline: Annotated[str | None, typer.Option(metavar="TEXT", help="What to say when it declines.")] = None,
    passages: Annotated[
        bool, typer.Option("--passages", help="Print what was understood. Without --output, do nothing else.")
    ] = False,
    remote_model: options.RemoteModel = None,
    threads: options.Threads = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a model that answers by quoting your documents."""
    settings = options.settings_of(locals())
    if output is None:
        if not passages:
            raise WorkbenchError("Name the index with --output FILE, or add --passages to see what would be in it.")
        return _only_read(paths, as_json)
    with show_progress() as progress:
        indexed = index(
            paths,
            output,
            embedder=embedder,
            reranker=reranker,
            writer=writer,
            cases=cases,
            decline=decline,
            threshold=threshold,
            settings=settings,
            progress=progress,
        )
    _warn(indexed.skipped)
    if as_json:
        return print_json(indexed.to_dict() | ({"content": list(stored_passages(indexed.path))} if passages else {}))
    if passages:
        _print_passages(stored_passages(indexed.path))
    print(printable(f"{summary(indexed)}\n{threshold_note(indexed)}"))
    if indexed.trades:
        print_table(trades_table(indexed), "On your questions")
    return None


def _only_read(paths: list[Path], as_json: bool) -> None:
    with show_progress() as progress:
        reading = read_documents(paths, progress)
    _warn(reading.skipped)
    if as_json:
        counts = {"documents": len(reading.documents), "passages": len(reading.passages)}
        print_json(counts | {"skipped": reading.skipped, "content": reading.passages})
    else:
        _print_passages(reading.passages)
    if not reading.passages:
        raise typer.Exit(1)


def _warn(skipped: Iterable[Skipped]) -> None:
    for one in skipped:
        print(f"warning: {printable(str(one.reason))}", file=sys.stderr)


def _print_passages(passages: Iterable[Passage]) -> None:
    for place, group in groupby(passages, place_of):
        print(printable(str(place)))
        for passage in group:
            print(printable(f"  - {indent(passage.text, '    ').lstrip()}"))
