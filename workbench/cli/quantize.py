"""`workbench quantize`"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import AsJson, Config, Threads
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.convert import quantize, remove_leftovers
from workbench.core.formatting import format_bytes
from workbench.core.jobs import Job
from workbench.core.tables import Table
from workbench.settings import load_settings


def command(
    ref: Annotated[str, typer.Argument(metavar="REF", help="A GGUF file, a checkpoint or a hub id.")],
    to: Annotated[
        list[str],
        typer.Option(
            metavar="TYPE",
            help="GGUF: f16, bf16, q8_0, q6_k, q5_k_m, q4_k_m, q4_0 and more. "
            "safetensors: fp16, bf16, fp8, int8, int4. May be repeated.",
        ),
    ],
    output: Annotated[
        Path, typer.Option(metavar="PATH", help="The .gguf file or the folder to write; for several types, a folder.")
    ],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")] = False,
    threads: Threads = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Write smaller variants of a model."""
    settings = load_settings({"threads": threads}, config)
    remove_leftovers(settings)
    work = partial(quantize, ref, to, output, overwrite=overwrite, settings=settings)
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
