"""`workbench quantize`"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import AsJson, Config, Threads
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.convert import Calibration, quantize
from workbench.convert.calibration.reading import read_calibration
from workbench.convert.calibration.report import mix_table
from workbench.core.formatting import format_bytes
from workbench.core.jobs import Job
from workbench.core.staging import check_not_an_input, remove_leftovers
from workbench.core.tables import Table
from workbench.errors import WorkbenchError
from workbench.settings import load_settings


def command(
    ref: Annotated[str, typer.Argument(metavar="REF", help="A GGUF file, a checkpoint or a hub id.")],
    output: Annotated[
        Path, typer.Option(metavar="PATH", help="The .gguf file or the folder to write; for several types, a folder.")
    ],
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TYPE",
            help="GGUF: f16, bf16, q8_0, q6_k, q5_k_m, q4_k_m, q4_0 and more. "
            "safetensors: fp16, bf16, fp8, int8, int4. May be repeated.",
        ),
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(
            "--size",
            metavar="SIZE",
            help="Instead of a type: the GGUF that loses least within a size such as 100MB. May be repeated.",
        ),
    ] = None,
    memory: Annotated[
        list[str] | None,
        typer.Option(metavar="SIZE", help="The same, for the memory that the chat engine takes. May be repeated."),
    ] = None,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Lose less at the same size, by first reading a bundled text.")
    ] = False,
    calibration: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Calibrate on your own text or cases, or use llama.cpp's imatrix file."),
    ] = None,
    save_imatrix: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the importance matrix, as llama.cpp reads it.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")] = False,
    threads: Threads = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Write smaller variants of a model."""
    if bool(to) == bool(size or memory):
        raise WorkbenchError("Give either a type or a size to write.", flags="--to TYPE or --size SIZE")
    settings = load_settings({"threads": threads}, config)
    check_not_an_input([output, save_imatrix], [calibration])
    sample = Calibration() if calibrate else None
    if calibration:
        sample = read_calibration(calibration, settings)
        kind = f"{len(sample.cases):,} cases. {sample.read_as}" if sample.cases else "plain text"
        print(f"calibration: read as {'an importance matrix' if sample.imatrix else kind}", file=sys.stderr)
    remove_leftovers(settings)
    work = partial(
        quantize,
        ref,
        to or [],
        output,
        sizes=size or [],
        memories=memory or [],
        calibration=sample,
        save_imatrix=save_imatrix,
        overwrite=overwrite,
        settings=settings,
    )
    try:
        with show_progress() as progress:
            variants = Job(work, background=False).result(progress)
    finally:
        remove_leftovers(settings)
    print(f"source: {printable(variants[0].source_file)}", file=sys.stderr)
    for warning in dict.fromkeys(warning for variant in variants for warning in variant.warnings):
        print(f"warning: {printable(str(warning))}", file=sys.stderr)
    if as_json:
        print_json({"variants": [variant.to_dict() for variant in variants]})
    else:
        rows = [(v.type, f"{v.bits_per_weight:.2f}", format_bytes(v.size_bytes), str(v.path)) for v in variants]
        print_table(Table(("Type", "Bits per weight", "Size", "Path"), rows))
        for variant in variants:
            if variant.tensor_types:
                print_table(mix_table(variant), variant.path.name)
