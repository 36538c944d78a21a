"""Running another program, such as pip or a compiler, with progress, so that it can be cancelled."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

PIP = (sys.executable, "-P", "-m", "pip", "--quiet", "--no-input", "--disable-pip-version-check")


class CommandFailed(Exception):
    """Its message is the line of the program's output that most likely gives the cause."""


def run_command(
    command: Sequence[str | Path],
    watch: Callable[[str], None],
    *,
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> None:
    """`watch` gets the output so far a few times a second. If it raises, the program and its own children end."""
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("wb") as output:
        environment = {**os.environ, "TMPDIR": scratch, **(variables or {})}  # so that a cancelled one leaves nothing
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=environment,
            process_group=0,
        ) as program:
            try:
                while program.poll() is None:
                    watch(log.read_text(errors="replace"))
                    with suppress(subprocess.TimeoutExpired):
                        program.wait(0.25)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(program.pid, signal.SIGTERM)
        if program.returncode:
            lines = log.read_text(errors="replace").splitlines() or [f"exit {program.returncode}"]
            errors = [line for line in lines if "error" in line.lower().replace("-werror", "")]
            raise CommandFailed((errors[0] if errors else lines[-1]).strip()[:300].rstrip("."))
