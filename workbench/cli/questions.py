"""`workbench questions`"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import AsJson, Config
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.core.jobs import Job
from workbench.core.staging import write_output
from workbench.core.tables import Table, csv_bytes
from workbench.errors import WorkbenchError
from workbench.quality.review.answers import table_to_fill_in
from workbench.quality.review.grouping import review_logs
from workbench.settings import load_settings


def command(
    logs: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Copies of a kiosk's questions.jsonl.")],
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a new file of cases to fill in.")] = None,
    show: Annotated[int, typer.Option(metavar="N", min=0, help="How many groups to print.")] = 20,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Group the questions that a kiosk declined or did not help with, the commonest first."""
    if csv and csv.is_file():
        raise WorkbenchError("{path} already exists, and may hold your answers. Choose another name.", path=str(csv))
    with show_progress() as progress:
        review = Job(partial(review_logs, logs, load_settings(config=config))).result(progress)
    for warning in review.warnings:
        print(f"warning: {printable(str(warning))}", file=sys.stderr)
    if csv:
        write_output(csv, csv_bytes(table_to_fill_in(review.groups).to_csv()))
    if as_json:
        print_json(review.to_dict())
        return
    print_table(Table((), review.figures()))
    rows = [
        (one.times, len(one.wordings), " ".join(one.wordings[0].text.split())[:100]) for one in review.groups[:show]
    ]
    if rows:
        print_table(Table(("Times", "Wordings", "Commonest"), rows), "Declined, or did not help")
