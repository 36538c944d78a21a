"""`workbench inspect`: what a checkpoint holds, whether it is intact, what it lost and whether it fits."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.checkpoints import inspect_checkpoint
from workbench.checkpoints.fit import SETUP_NAMES, Fit
from workbench.checkpoints.loss import Loss
from workbench.checkpoints.metadata import search
from workbench.checkpoints.report import Report
from workbench.checkpoints.statistics import distribution
from workbench.cli.options import AsJson, Config, ContextSize
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.core.formatting import format_bytes, format_number
from workbench.core.staging import check_not_an_input, write_output
from workbench.core.tables import Cell, Table, csv_bytes
from workbench.models.tensor import format_shape
from workbench.settings import load_settings


def command(
    ref: Annotated[str, typer.Argument(metavar="REF", help="A file, a folder, an archive or a hub id.")],
    scan: Annotated[bool, typer.Option("--scan", help="Read every value and check it.")] = False,
    against: Annotated[str | None, typer.Option(metavar="REF", help="Measure the loss against this one.")] = None,
    context: ContextSize = None,
    cache_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="The KV cache's type: f16, q8_0, q4_0...")
    ] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="The device's memory, such as 4GB.")] = None,
    trim_window: Annotated[
        bool, typer.Option("--trim-window", help="Sliding layers cache one conversation's window.")
    ] = False,
    tensors: Annotated[bool, typer.Option("--tensors", help="List every tensor.")] = False,
    tensor: Annotated[str | None, typer.Option(metavar="NAME", help="One tensor's statistics and histogram.")] = None,
    metadata: Annotated[str | None, typer.Option(metavar="TEXT", help="List the metadata that holds this.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the tensor table as CSV.")] = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Show what a checkpoint holds, whether it is intact, what it lost and whether it fits."""
    check_not_an_input([csv], [ref, against, config])
    with show_progress() as progress:
        report = inspect_checkpoint(
            ref,
            scan=scan,
            against=against,
            context=context,
            cache_type=cache_type,
            memory=memory,
            full_window=False if trim_window else None,
            settings=load_settings({}, config),
            progress=progress,
        )
        values = None if tensor is None else distribution(report.tensor(tensor), progress).to_dict()
    if csv:
        write_output(csv, csv_bytes(report.to_csv()))
    if as_json:
        print_json(report.to_dict() | ({"distribution": values} if values else {}))
    else:
        _print_summary(report)
        if tensors:
            _print_tensors(report)
        if metadata is not None:
            found = [(key, " ".join(text.split())[:100]) for key, text in search(report.metadata, metadata)]
            print_table(Table((), found), "Metadata")
        if values:
            _print_distribution(values)
        if report.loss:
            _print_loss(report.loss)
        if report.fit:
            _print_fit(report.fit)
        _print_findings(report)
    if report.has_errors:
        raise typer.Exit(1)


def _print_summary(report: Report) -> None:
    labelled = f" (labelled {report.declared_precision})" if report.declared_precision else ""
    rows: list[tuple[str, Cell]] = [
        ("Model", report.name),
        ("Format", report.format),
        ("Architecture", report.architecture),
        ("Precision", report.precision + labelled),
        ("Parameters", f"{report.parameters:,}" + ("" if report.parameters_exact else " (not exact)")),
        ("Bits per weight", format_number(report.bits_per_weight, ".2f")),
        ("Size", format_bytes(report.size)),
        ("Context", report.context),
        ("Tokenizer", report.tokenizer),
        ("Vocabulary", report.vocabulary),
        ("Chat template", "yes" if report.chat_template else "no"),
        *((f"Head {name}", ", ".join(labels[:20]) + "…" * (len(labels) > 20)) for name, labels in report.heads.items()),
    ]
    print_table(Table((), [row for row in rows if row[1]]))
    types = [(kind.type, kind.tensors, kind.parameters, format_bytes(kind.bytes)) for kind in report.types]
    print_table(Table(("type", "tensors", "parameters", "size"), types), "Types")


def _print_tensors(report: Report) -> None:
    rows = [
        (t.name, t.type, "unknown" if t.shape is None else format_shape(t.shape), t.count, t.size)
        for t in report.tensors
    ]
    print_table(Table(("name", "type", "shape", "parameters", "bytes"), rows), "Tensors")


def _print_distribution(values: dict) -> None:
    edges, counts, codes = (values.pop(key) for key in ("edges", "counts", "codes"))
    rows = [(name, format_number(value, ".6g")) for name, value in values.items()]
    if codes:
        rows.append(("codes used", f"{sum(map(bool, codes.values()))} of {len(codes)}"))
    print_table(Table((), rows), "Values")
    sums = {edges[start]: sum(counts[start : start + 5]) for start in range(0, len(counts), 5)}
    tallest = max(1, *sums.values())
    bars = [(format_number(edge, ".4g"), count, "#" * (40 * count // tallest)) for edge, count in sums.items()]
    print_table(Table((), bars), "Histogram")


def _print_loss(loss: Loss) -> None:
    rows = [
        (
            name,
            format_number(d.relative_error, ".4g"),
            format_number(d.cosine, ".6f"),
            format_number(d.max_error, ".4g"),
        )
        for name, d in [("all matched weights", loss.overall), *loss.worst()]
    ]
    header = ("tensor", "relative error", "cosine", "largest error")
    print_table(Table(header, rows), f"Loss against {loss.reference}, and the worst tensors")
    for note in loss.notes:
        print(note)
    print_table(Table((), loss.unmatched[:20]))


def _print_fit(fit: Fit) -> None:
    parts = [(str(name), format_bytes(size), f"{size / 2**20:,.2f} MiB") for name, size in fit.parts()]
    terms = f" at {fit.context:,} tokens, {fit.cache_type} cache" if fit.context else ""
    print_table(Table((), parts), f"The engine's memory{terms}")
    header, rows = ["what runs", "total (estimate)"], []
    if fit.memory is not None:
        header += [f"fits in {format_bytes(fit.memory)}", "longest context"]
    for name, need in fit.setups.items():
        row = [str(SETUP_NAMES[name]), format_bytes(need.bytes)]
        if fit.memory is not None:
            row += ["yes" if need.fits else "no", str(need.limit)]
        rows.append(row)
    print_table(Table(header, rows), "Memory")
    if fit.prefix_cache:
        print(f"Parked conversations add up to {format_bytes(fit.prefix_cache)} (the prefix_cache_bytes setting).")
    for note in fit.notes:
        print(note)


def _print_findings(report: Report) -> None:
    print("\nHealth" + ("" if report.scanned else " (headers only; --scan checks the values)"))
    for finding in report.findings:
        print(printable(": ".join(filter(None, (finding.severity, finding.tensor, str(finding.message))))))
    if all(finding.severity == "info" for finding in report.findings):
        print("No problems found.")
    for line in report.checked:
        print(printable(str(line)))
