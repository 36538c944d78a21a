"""`workbench trace`: how a server batched prefill and decode, and why a request was slow."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import AsJson, Config
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.core.staging import check_not_an_input, write_output
from workbench.core.tables import csv_bytes
from workbench.errors import WorkbenchError
from workbench.settings import load_settings
from workbench.traces import Trace, export, html_report, open_example, overview, perfetto, read_trace, summarize
from workbench.traces.comparison import narrow
from workbench.traces.examples import EXAMPLES
from workbench.traces.findings import find
from workbench.traces.request_rows import EXPLANATION, request_table, table_title
from workbench.traces.summary import measure

REQUESTS_PRINTED = 20
Filter = Annotated[str | None, typer.Option(metavar="NAME", help="Keep only the steps that have this.")]


def command(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="PATH...", help="Files, folders or archives.")] = None,
    requests: Annotated[
        bool, typer.Option("--requests", help="Also list requests, and why each took its time.")
    ] = False,
    as_json: AsJson = False,
    html: Annotated[Path | None, typer.Option(metavar="F", help="Write a report that opens offline.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="F", help="Write the table of steps.")] = None,
    requests_csv: Annotated[Path | None, typer.Option(metavar="F", help="Write the table of requests.")] = None,
    chrome_trace: Annotated[
        Path | None, typer.Option(metavar="F", help="Write Chrome trace JSON for Perfetto.")
    ] = None,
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
    check_not_an_input((html, csv, requests_csv, chrome_trace), (*(paths or ()), *(against or ())))
    with_requests = requests or any((html, requests_csv, chrome_trace))
    limit = load_settings({}, config).limits.unpacked_bytes
    with show_progress() as progress:
        traces = [
            read_trace(group, requests=with_requests, max_bytes=limit, progress=progress)
            for group in (against, paths)
            if group
        ]
    if example:
        traces.append(open_example(example))
        if not against and (earlier := EXAMPLES[example].before):
            traces.insert(0, open_example(earlier))
    names = {"host": host, "process": process, "rank": rank}
    for part, wanted in names.items():
        choices = list(dict.fromkeys(name for trace in traces for name in trace.choices(part)))
        if wanted is not None and wanted not in choices:
            raise WorkbenchError(
                "The trace has no {part} '{wanted}'. It has: {choices}.",
                part=part,
                wanted=wanted,
                choices=", ".join(choices) or "none",
            )
    traces = [narrow(trace, names, start, end, "step" if by_step else "time") for trace in traces]
    trace, before = traces[-1], traces[0] if len(traces) > 1 else None
    for path, make in ((csv, export.steps_csv), (requests_csv, export.requests_csv)):
        if path:
            write_output(path, csv_bytes(make(trace, before)))
    if chrome_trace:
        write_output(chrome_trace, perfetto.chrome_trace(trace, before))
    if html:
        title = ", ".join(path.name for path in paths or ())
        write_output(html, html_report(trace, before=before, title=title, axis="step" if by_step else None))
    if as_json:
        print_json(summarize(trace, before, requests=requests))
    else:
        _print(traces, requests)
    if any(trace.truncated or trace.unreadable_rows for trace in traces):
        raise typer.Exit(1)


def _print(traces: list[Trace], requests: bool) -> None:
    sides = ["Before", "After"] if len(traces) > 1 else [""]
    figures = [measure(trace) for trace in traces]
    if all(map(overview.is_empty, figures)):
        print(printable(f"Nothing in the trace matches. {overview.filters_line(traces[-1])}"))
        return
    print_table(overview.table(*map(overview.everything, figures)))
    for side, trace in zip(sides, traces, strict=True):
        lines = [
            overview.fidelity_line(trace),
            *trace.notes,
            *([overview.filters_line(trace)] if trace.filters else []),
        ]
        findings = [f"\n{one.title}\n  {one.evidence}\n  {one.advice}" for one in find(trace)]
        print(printable("\n".join(map(str, [f"\n{side}" if side else "", *lines, *findings]))))
        if requests and len(trace.requests):
            print_table(request_table(trace, REQUESTS_PRINTED), str(table_title(trace, REQUESTS_PRINTED)))
            print(EXPLANATION)
        elif requests:
            print("\nThis trace records no single requests.")
