"""`workbench bundle`"""

import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.cli.options import AsJson, Config, Tokenizer, with_engine_flags
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.core.formatting import format_bytes
from workbench.core.tables import Table
from workbench.deploy.bundle import INSTALL_SCRIPT, write_bundle
from workbench.deploy.bundle_settings import CONFIG_NAME
from workbench.deploy.checksums import check_files
from workbench.deploy.job import job_of
from workbench.deploy.record import edits_in
from workbench.deploy.target import target_of
from workbench.errors import WorkbenchError
from workbench.settings import given_values, settings_from

Cases = Annotated[Path | None, typer.Option(metavar="FILE", help="Start the result, and run these cases on it.")]
RunId = Annotated[
    str | None, typer.Option("--run", metavar="ID", help="A saved run: take its best model, its task and its cases.")
]
_MOST_PROMPTS = 10


@with_engine_flags
def command(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="REF", help="A file, a folder or a hub id. The first is the kiosk's default."),
    ] = None,
    cases: Cases = None,
    run: RunId = None,
    wheels: Annotated[
        bool, typer.Option("--wheels", help="Add the Python packages, and a script to install them.")
    ] = False,
    platform: Annotated[
        str | None, typer.Option(metavar="aarch64|x86_64", help="The packages are for this kind of Linux machine.")
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="3.N", help="Its Python: 3.11 with --platform, and otherwise this one.")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check an existing bundle against its checksums.")] = False,
    tokenizer: Tokenizer = None,
    config: Config = None,
    as_json: AsJson = False,
    **engine: Any,
) -> None:
    """Collect models, tokenizers and settings for a kiosk that has no network."""
    target = target_of(platform, python) if wheels or platform or python else None
    if verify:
        if models or target or cases or run:
            raise WorkbenchError("--verify checks a bundle and adds nothing to it. Leave out the other options.")
        _verify(folder, as_json)
        return
    with show_progress() as progress, tempfile.TemporaryDirectory() as scratch:
        its_model = models[0] if tokenizer and models else None  # a tokenizer belongs to one model
        given = given_values({"tokenizer": tokenizer, "model": its_model, **engine}, config)
        job = job_of(cases, run, models or [], settings_from(given), Path(scratch))
        # As with `serve`, --model leaves the setting `models`.
        refs = [*job.models, *job.settings.models] if job.models else []
        bundle = write_bundle(folder, refs, job.settings, progress, wheels=target, given=given, trial=job.trial)
    warnings, proof = [*bundle.warnings, *job.warnings_about(bundle.proof)], bundle.proof
    for warning in (*(f"Skipped a preset tokenizer: {reason}" for reason in bundle.skipped.values()), *warnings):
        print(f"warning: {printable(str(warning))}", file=sys.stderr)
    if as_json:
        print_json(vars(bundle) | {"warnings": list(map(str, warnings)), "proof": proof and proof.summary()})
        return
    start = ["sh", str(folder / INSTALL_SCRIPT)] if target else ["workbench", "--config", str(folder / CONFIG_NAME)]
    rows = [
        ("Default model", bundle.models[0]),
        *(("Model", model) for model in bundle.models[1:]),
        *(("Tokenizer", repo) for repo in bundle.tokenizers),
        *([("Packages", f"{bundle.wheels}, for {target.machine} and Python {target.python}")] if target else []),
        *(("Stays on this machine", name) for name in bundle.left_out),
        *([("Proof", str(proof.sentence()))] if proof else []),
        ("Size", format_bytes(bundle.size_bytes)),
        ("Start it with", shlex.join(start)),
    ]
    print_table(Table((), rows))
    print_prompts("Not passed", proof.failed_prompts() if proof else [])


def print_prompts(title: str, prompts: Sequence[str]) -> None:
    if prompts:
        more = [f"and {len(prompts) - _MOST_PROMPTS:,} more"] if len(prompts) > _MOST_PROMPTS else []
        print_table(Table((), [(" ".join(line.split())[:100],) for line in (*prompts[:_MOST_PROMPTS], *more)]), title)


def _verify(folder: Path, as_json: bool) -> None:
    with show_progress() as progress:
        files = check_files(folder, progress)
    faulty = [(state, name) for name, state in files.items() if state != "intact"]
    edits = edits_in(folder)
    if as_json:
        print_json({"files": files, "edited": {name: {"was": was, "is": now} for name, (was, now) in edits.items()}})
    else:
        print_table(Table((), faulty))
        print(
            f"{len(files) - len(faulty)} of {len(files)} files are intact.{' Copy the rest again.' if faulty else ''}"
        )
        if edits:
            rows = [(name, *("" if value is None else str(value) for value in pair)) for name, pair in edits.items()]
            print_table(Table(("Setting", "Was", "Is"), rows), "Edited since it was bundled")
    if faulty:
        raise typer.Exit(1)
