"""Finds the command, runs it, and turns failures into one line and an exit status."""

import errno
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence

import typer

from workbench.core.child import DEFAULT_VARIABLES
from workbench.errors import WorkbenchError

# Each is a module here with a function called `command`. Only the one that is run is imported.
COMMANDS = (
    "serve",
    "chat",
    "embed",
    "models",
    "tokens",
    "inspect",
    "quantize",
    "index",
    "eval",
    "train",
    "compare",
    "classify",
    "bench",
    "tune",
    "runs",
    "trace",
    "doctor",
    "space",
    "bundle",
    "update",
    "questions",
)


def run(arguments: Sequence[str]) -> int:
    """0: done. 1: done, and the input has errors. 2: could not be done."""
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("--help", "-h")):
        arguments = ["serve", *arguments]
    app = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback(help="A workbench for language models on small machines. With no command, it serves the page.")(
        lambda: None
    )
    for name in [arguments[0]] if arguments[0] in COMMANDS else COMMANDS:
        app.command(name)(importlib.import_module(f"workbench.cli.{name}").command)
    command = typer.main.get_command(app)
    return exit_status(lambda: command.main(list(arguments), prog_name="workbench", standalone_mode=False))


def exit_status(work: Callable[[], int | None]) -> int:
    try:
        return work() or 0
    except WorkbenchError as error:
        return _fail(str(error))
    except typer.TyperException as error:
        return _fail(f"{getattr(error, 'format_message', error.__str__)()} Add --help for the options.")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return _fail(f"{error.strerror}. Free some space where the output and the temporary files go.")
        return _fail(f"{error.strerror or error}: {error.filename}" if error.filename else str(error))
    except (KeyboardInterrupt, typer.Abort):
        return 130


def _fail(reason: str) -> int:
    from workbench.cli.output import printable

    print(f"error: {printable(' '.join(reason.split()))}", file=sys.stderr)
    return 2


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that lacks a character must not end the run
    os.environ.update({**DEFAULT_VARIABLES, **os.environ})  # before a command imports numpy
    sys.exit(run(sys.argv[1:]))
