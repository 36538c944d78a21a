"""`workbench train`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from workbench.cases.reading import read_job
from workbench.cases.task import DEFAULT_MAX_TOKENS
from workbench.cli import options, task_options
from workbench.cli.output import print_blocks, print_json, printable, show_progress
from workbench.core.sizes import parse_size
from workbench.core.staging import check_not_an_input
from workbench.runs.terminal import outcome_blocks
from workbench.training import Options, run_training
from workbench.training.example import EXAMPLE_JOB


def command(
    cases: task_options.Cases,
    output: Annotated[Path, typer.Option(metavar="PATH", help="The GGUF file to write.")],
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="The model to start from; by default, it follows from the cases.")
    ] = None,
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="Cases to report on; by default, a part.")] = None,
    size: Annotated[str | None, typer.Option(metavar="SIZE", help="A budget for the file, such as 95MB.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="N", help="A budget for the time.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same model.")] = 0,
    before: Annotated[
        str | None, typer.Option(metavar="REF", help="The chat model to prompt for the score before training.")
    ] = None,
    teacher: Annotated[
        str | None, typer.Option(metavar="REF", help="A model or a server that writes further cases.")
    ] = None,
    teacher_cases: Annotated[int, typer.Option(metavar="N", min=1, help="How many it writes.")] = Options.teacher_cases,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    system: task_options.System = None,
    system_file: task_options.SystemFile = None,
    examples: task_options.Examples = None,
    schema: task_options.Schema = None,
    tools: task_options.Tools = None,
    check: task_options.Check = None,
    field: task_options.Field = None,
    ignore_case: task_options.IgnoreCase = False,
    max_tokens: task_options.MaxTokens = DEFAULT_MAX_TOKENS,
    thinking: task_options.Thinking = None,
    show: Annotated[int, typer.Option(metavar="N", min=0, help="How many mistakes to print.")] = 10,
    threads: options.Threads = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Train a small model on your cases, and score the file that it makes."""
    settings = options.settings_of(locals())
    check_not_an_input([output], [cases, test, system_file, examples, schema, tools, config, base, before])
    cases = EXAMPLE_JOB if str(cases) == "example" and not cases.is_file() else cases
    task, file = read_job(cases, task_options.task_of(locals(), settings), settings, examples)
    wanted = Options(
        base=base,
        test=test,
        size=parse_size(size) if size else None,
        minutes=minutes,
        seed=seed,
        before=before,
        teacher=teacher,
        teacher_cases=teacher_cases,
        overwrite=overwrite,
    )
    with show_progress() as progress:
        training = run_training(task, file.cases, output, wanted, settings, {"cases": cases}, progress=progress)
    assert training.run
    if as_json:
        print_json(training.to_dict())
        for warning in training.run.outcome.warnings:
            print(printable(str(warning)), file=sys.stderr)
    else:
        print_blocks(outcome_blocks(training.run.outcome, most_answers=show))
    print(printable(f"Wrote {training.path}. Its report is run {training.run.id}"), file=sys.stderr)
