"""`workbench classify`"""

import sys
from typing import Annotated

import typer

from workbench.cli.options import AsJson, Config, Threads
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.core.formatting import one_line
from workbench.core.tables import Table
from workbench.quality import classify
from workbench.quality.classifiers.classification import MAIN_HEAD
from workbench.quality.divergence.report import ranked_scores
from workbench.settings import load_settings

Device = Annotated[str, typer.Option(metavar="NAME", help="Where classifiers run: cpu, cuda or another torch device.")]
Dtype = Annotated[str, typer.Option(metavar="NAME", help="What classifiers run in: float32, bfloat16 or float16.")]


def command(
    ref: Annotated[str, typer.Argument(metavar="REF", help="A classifier's folder, in any variant, or a hub id.")],
    texts: Annotated[list[str], typer.Argument(metavar="TEXT...")],
    device: Device = "cpu",
    dtype: Dtype = "float32",
    threads: Threads = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Show each label's probability for some texts."""
    settings = load_settings({"threads": threads}, config)
    with show_progress() as progress:
        classification = classify(ref, texts, device=device, dtype=dtype, settings=settings, progress=progress)
    for note in classification.notes:
        print(f"note: {printable(str(note))}", file=sys.stderr)
    if as_json:
        print_json(classification.to_dict())
        return
    rows = [
        (one_line(result.text) if head == MAIN_HEAD else f"  {head}", verdict.label, ranked_scores(verdict.scores))
        for result in classification.results
        for head, verdict in result.heads.items()
    ]
    print_table(Table(("Text", "Label", "Probabilities"), rows))
