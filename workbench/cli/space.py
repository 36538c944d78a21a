"""`workbench space`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from workbench.deploy.space import stage_space, upload_command
from workbench.settings import load_settings


def command(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A card and settings to use in place of spaces.yaml.")
    ] = None,
) -> None:
    """Stage a folder that is ready to upload as a Hugging Face Space."""
    stage_space(folder, load_settings(), config)
    print("Staged. After `hf auth login`, put your Space's name in this command to upload it:", file=sys.stderr)
    print(upload_command(folder))
