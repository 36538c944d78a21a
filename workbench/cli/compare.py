"""`workbench compare`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.classify import Device, Dtype
from workbench.cli.options import AsJson, Config, ContextSize, GpuLayers, Threads
from workbench.cli.output import print_blocks, print_json, show_progress
from workbench.cli.runs import keep
from workbench.core.jobs import Job
from workbench.core.staging import check_not_an_input, write_output
from workbench.core.tables import csv_bytes
from workbench.quality import compare
from workbench.quality.budget import Budget
from workbench.quality.divergence import report
from workbench.quality.divergence.comparing import DEFAULT_WINDOW
from workbench.quality.divergence.saving import record_comparison
from workbench.runs.terminal import outcome_blocks
from workbench.settings import load_settings


def command(
    refs: Annotated[list[str], typer.Argument(metavar="REF REF...", help="The baseline, then its variants.")],
    text: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own text; for classifiers, CSV or JSONL with 'text' and 'label'."),
    ] = None,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Mark the best model that fits this budget, such as 300MB.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="SIZE", help="The same, for the model's file.")] = None,
    window: Annotated[int, typer.Option(metavar="N", help="Tokens scored together.")] = DEFAULT_WINDOW,
    context: ContextSize = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the table to this file.")] = None,
    device: Device = "cpu",
    dtype: Dtype = "float32",
    threads: Threads = None,
    gpu_layers: GpuLayers = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Measure what variants lose against the first model, with their size and speed."""
    settings = load_settings({"threads": threads, "gpu_layers": gpu_layers, "context": context}, config)
    check_not_an_input([csv], [text, config, *refs])
    budget = Budget.parse(memory, size)
    work = partial(
        compare, refs, text, window=window, device=device, dtype=dtype, measure_memory=True, settings=settings
    )
    with show_progress() as progress:
        comparison = Job(work, background=False).result(progress)
    inputs = {"text": text, "window": window, "device": device, "dtype": dtype}
    run = record_comparison(comparison, budget, settings, inputs)
    if as_json:
        print_json(comparison.to_dict(budget))
    else:
        print_blocks(outcome_blocks(run.outcome))
    keep(run, settings)
    if csv:
        write_output(csv, csv_bytes(report.as_csv(comparison, budget)))
