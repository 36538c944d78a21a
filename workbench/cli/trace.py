"""`workbench trace`: how a server batched prefill and decode."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import AsJson, Config
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.errors import WorkbenchError
from workbench.settings import load_settings
from workbench.traces import Trace, html_report, open_example, overview, read_trace, steps_csv, summarize
from workbench.traces.examples import EXAMPLES
from workbench.traces.findings import find
from workbench.traces.summary import measure

Filter = Annotated[str | None, typer.Option(metavar="NAME", help="Keep only the steps that have this.")]


def command(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="PATH...", help="Files, folders or archives.")] = None,
    requests: Annotated[bool, typer.Option("--requests", help="Also read a capture's request latencies.")] = False,
    as_json: AsJson = False,
    html: Annotated[Path | None, typer.Option(metavar="F", help="Write a report that opens offline.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="F", help="Write the table of steps.")] = None,
    against: Annotated[list[Path] | None, typer.Option(metavar="PATH", help="The trace from before a change.")] = None,
    example: Annotated[str | None, typer.Option(metavar="NAME", help=f"Generated: {', '.join(EXAMPLES)}.")] = None,
    host: Filter = None,
    process: Filter = None,
    rank: Filter = None,
    start: Annotated[float | None, typer.Option(metavar="N", help="Seconds from the trace's beginning.")] = None,
    end: Annotated[float | None, typer.Option(metavar="N", help="Seconds from the trace's beginning.")] = None,
    by_step: Annotated[bool, typer.Option("--by-step", help="Count --start, --end and the charts in steps.")] = False,
    config: Config = None,
) -> None:
    """Show how a server batched prefill and decode, from a profile or a log."""
    if bool(paths) == bool(example):
        raise WorkbenchError("Give a trace's files or folder, or else --example healthy.")
    for output in filter(None, (html, csv)):
        if output.exists() and any(
            path.exists() and output.samefile(path) for path in (*(paths or ()), *(against or ()))
        ):
            raise WorkbenchError("{path} is part of the trace. Write to another file.", path=str(output))
    limit = load_settings({}, config).limits.unpacked_bytes
    with show_progress() as progress:
        traces = [
            read_trace(group, requests=requests or html is not None, max_bytes=limit, progress=progress)
            for group in (against, paths)
            if group
        ]
    if example:
        traces.append(open_example(example))
        if not against and (earlier := EXAMPLES[example].before):
            traces.insert(0, open_example(earlier))
    for part, wanted in (("host", host), ("process", process), ("rank", rank)):
        if wanted is not None and wanted not in (choices := traces[-1].choices(part)):
            raise WorkbenchError(
                "The trace has no {part} '{wanted}'. It has: {choices}.",
                part=part,
                wanted=wanted,
                choices=", ".join(choices) or "none",
            )
    traces = [
        trace.select(host=host, process=process, rank=rank, start=start, end=end, by="step" if by_step else "time")
        for trace in traces
    ]
    trace, before = traces[-1], traces[0] if len(traces) > 1 else None
    if csv:
        csv.write_text(steps_csv(trace), encoding="utf-8", newline="")
    if html:
        title = ", ".join(path.name for path in paths or ())
        report = html_report(trace, before=before, title=title, axis="step" if by_step else None)
        html.write_text(report, encoding="utf-8", errors="replace")
    if as_json:
        print_json(summarize(trace, before))
    else:
        _print(traces)
    if any(trace.truncated or trace.unreadable_rows for trace in traces):
        raise typer.Exit(1)


def _print(traces: list[Trace]) -> None:
    sides = ["Before", "After"] if len(traces) > 1 else [""]
    print_table(overview.table(*(overview.everything(measure(trace)) for trace in traces)))
    for side, trace in zip(sides, traces, strict=True):
        lines = [overview.fidelity_line(trace), *trace.notes]
        findings = [f"\n{one.title}\n  {one.evidence}\n  {one.advice}" for one in find(trace)]
        print(printable("\n".join(map(str, [f"\n{side}" if side else "", *lines, *findings]))))
