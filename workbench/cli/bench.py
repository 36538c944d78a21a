from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.chat.service import ChatService
from workbench.cli import options
from workbench.cli.output import print_blocks, print_json, show_progress
from workbench.cli.runs import keep
from workbench.core.staging import check_not_an_input, write_output
from workbench.errors import WorkbenchError
from workbench.quality.load_test.result import LoadPlan, parse_levels
from workbench.quality.load_test.saving import record_load_test
from workbench.quality.load_test.sweep import run_load_test
from workbench.runs.terminal import outcome_blocks


@options.with_engine_flags
def command(
    model: options.ChatModel = None,
    concurrency: Annotated[
        list[str] | None, typer.Option(metavar="N", help="Clients at once; repeatable. By default 1, 2, 4 and 8.")
    ] = None,
    rounds: Annotated[int, typer.Option(metavar="N", help="Requests per client.")] = LoadPlan.rounds,
    prompt_words: Annotated[int, typer.Option(metavar="N", help="About a token each.")] = LoadPlan.prompt_words,
    max_tokens: Annotated[int, typer.Option(metavar="N", help="Each reply's length.")] = LoadPlan.max_tokens,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the run's step log here.")] = None,
    tokenizer: options.Tokenizer = None,
    npu_provider: options.NpuProvider = None,
    npu_device: options.NpuDevice = None,
    remote_model: options.RemoteModel = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
    **engine: Any,
) -> None:
    """Load-test a model or a server: throughput and latency at each concurrency."""
    check_not_an_input([trace], [model, config])
    levels = parse_levels(" ".join(concurrency)) if concurrency else LoadPlan.concurrency
    plan = LoadPlan(concurrency=levels, rounds=rounds, prompt_words=prompt_words, max_tokens=max_tokens)
    with ChatService(options.settings_of(locals())) as chat, show_progress() as progress:
        if not chat.load(progress=progress).has_step_log and trace:
            raise WorkbenchError("A remote server keeps its own steps. Leave out --trace.")
        report = run_load_test(chat, plan, progress)
    run = record_load_test(report, chat.settings.model, chat.settings)
    if as_json:
        print_json(report.to_dict())
    else:
        print_blocks([f"{report.model} on {report.engine}", *outcome_blocks(run.outcome)])
    keep(run, chat.settings)
    if trace and report.step_log:
        write_output(trace, report.step_log)
    if len(report.levels) < len(levels) or any(level.failed for level in report.levels):
        raise typer.Exit(1)
