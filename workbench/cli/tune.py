"""`workbench tune`"""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.cli import options
from workbench.cli.output import print_blocks, print_json, printable, show_progress
from workbench.cli.runs import keep
from workbench.core.sizes import parse_size
from workbench.core.staging import check_not_an_input, write_output
from workbench.quality.tuning.tuner import SEARCH_SECONDS, tune
from workbench.runs.terminal import outcome_blocks
from workbench.settings import read_config


@options.with_engine_flags
def command(
    model: options.ChatModel = None,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="What the engine and the server may take, such as 512MB.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The settings file to write, or to bring up to date.")
    ] = None,
    seconds: Annotated[int, typer.Option(metavar="N", min=0, help="How long to search.")] = SEARCH_SECONDS,
    page: options.WithPage = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
    **engine: Any,
) -> None:
    """Find the engine settings that are fastest on this machine, in about three minutes."""
    check_not_an_input([output], [model])
    if output and output.is_file():
        read_config(output)  # refuse another kind of file now, and not after the search
        config = config or output
    settings = options.settings_of(locals())
    with show_progress() as progress:
        tuning = tune(None, None if memory is None else parse_size(memory), settings, progress, seconds=seconds)
    run = tuning.as_run(settings)
    if as_json:
        print_json(tuning)
    else:
        print_blocks([tuning.model, *outcome_blocks(run.outcome)])
    if output:
        write_output(output, tuning.settings_text(output, config))
    keep(run, settings)
    if as_json:
        return
    if output:
        print(printable(f"Use them with: {shlex.join(['workbench', 'serve', '--config', str(output)])}"))
    else:
        print(f"\nThese are the settings; --output FILE writes them.\n{printable(tuning.settings_text())}", end="")
