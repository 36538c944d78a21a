"""`workbench eval`"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.cases.reading import EXAMPLE_CASES, read_job
from workbench.cases.task import DEFAULT_MAX_TOKENS
from workbench.cli import options, task_options
from workbench.cli.output import print_blocks, print_json, printable, show_progress
from workbench.cli.runs import keep
from workbench.core.staging import check_not_an_input, write_output
from workbench.core.tables import csv_bytes
from workbench.errors import WorkbenchError
from workbench.quality.budget import Budget
from workbench.quality.evaluation import report
from workbench.quality.evaluation.evaluate import run_cases
from workbench.quality.evaluation.result import Evaluation
from workbench.quality.evaluation.saving import record_evaluation
from workbench.runs import RunStore, SavedRun
from workbench.runs.terminal import outcome_blocks

_INTERRUPTED = 130


@options.with_engine_flags
def command(
    refs: Annotated[
        list[str], typer.Argument(metavar="REF...", help="Files, folders, hub ids, or servers as URL or URL#MODEL.")
    ],
    cases: task_options.Cases,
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
    concurrency: Annotated[int | None, typer.Option(metavar="N", help="Cases at once; by default, the slots.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="A budget for peak memory, such as 300MB.")] = None,
    size: Annotated[str | None, typer.Option(metavar="SIZE", help="A budget for the model's file.")] = None,
    show: Annotated[int, typer.Option(metavar="N", min=0, help="How many cases' answers to print.")] = 10,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write every answer to this file.")] = None,
    remote_model: options.RemoteModel = None,
    tokenizer: options.Tokenizer = None,
    npu_provider: options.NpuProvider = None,
    npu_device: options.NpuDevice = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
    **engine: Any,
) -> None:
    """Score models on your own prompts and expected answers."""
    settings = options.settings_of(locals())
    check_not_an_input([csv], [cases, system_file, examples, schema, tools, config, *refs])
    budget = Budget.parse(memory, size)
    cases = EXAMPLE_CASES if str(cases) == "example" and not cases.is_file() else cases
    task, file = read_job(cases, task_options.task_of(locals(), settings), settings, examples)
    inputs = {"cases": cases, "concurrency": concurrency}
    so_far: list[Evaluation] = []
    run: SavedRun | None = None

    def save_so_far(evaluation: Evaluation) -> None:
        """After each model, so that its files are hashed as they were scored, and a crash loses only the next."""
        nonlocal run
        so_far.append(evaluation)
        if not all(model.error for model in evaluation.models):
            run = record_evaluation(evaluation, budget, settings, inputs, run)
            with suppress(WorkbenchError):  # `keep` tries again at the end, and says what went wrong
                RunStore.of(settings).save(run)

    try:
        with show_progress() as progress:
            run_cases(refs, task, file, settings, concurrency=concurrency, progress=progress, on_model=save_so_far)
    except KeyboardInterrupt:
        if not so_far:
            raise
        print("Stopped. These are the models that had finished.", file=sys.stderr)
    evaluation = so_far[-1]
    run = record_evaluation(evaluation, budget, settings, inputs, run)  # Ctrl+C may have cut the last saving short
    if as_json:
        print_json(evaluation.to_dict(budget))
        for warning in run.outcome.warnings:
            print(printable(str(warning)), file=sys.stderr)
    else:
        print_blocks(outcome_blocks(run.outcome, most_answers=show))
    keep(run, settings)
    if csv:
        write_output(csv, csv_bytes(report.as_csv(evaluation)))
    if len(evaluation.models) < len(refs):
        raise typer.Exit(_INTERRUPTED)
    if any(case.error for model in evaluation.models for case in model.cases):
        raise typer.Exit(1)
