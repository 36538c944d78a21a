"""Compiles llama.cpp for this CPU and installs it: `python -m workbench.llama.installing [--all] [--background]`."""

import argparse
import fcntl
import os
import platform
import signal
import sys
from collections.abc import Collection
from typing import TextIO

from workbench.core.commands import PIP, CommandFailed, run_command
from workbench.core.machine import cpu_flags
from workbench.core.progress import Progress
from workbench.errors import WorkbenchError
from workbench.llama.compiling import compile_wheel
from workbench.llama.install_note import COMPILING, NOTE, install_under_way
from workbench.llama.kernels import KERNELS, best_kernels, has_accelerator, installed_kernels, library_folder
from workbench.llama.source import REQUIREMENT, VERSION
from workbench.settings import load_settings


def _install(kernels: Collection[str], note: TextIO) -> None:
    shown = -1

    def report(progress: Progress) -> None:
        nonlocal shown
        percent = int(100 * (progress.fraction or 0))
        _write(note, f"{percent:3}")
        if percent // 10 > shown:
            shown = percent // 10
            print(f"==> {COMPILING}: {percent}%", file=sys.stderr, flush=True)

    # Where we know no kernels, as on a Mac, the package's own way of compiling is the best.
    wheel = compile_wheel(platform.machine(), kernels, load_settings().cache, report) if kernels else REQUIREMENT
    run_command([*PIP, "install", "--no-deps", "--force-reinstall", wheel], lambda _: None)


def _write(note: TextIO, text: str) -> None:
    note.seek(0)
    note.write(text)
    note.truncate()


def _is_current(kernels: Collection[str]) -> bool:
    folder = library_folder()
    has_version = folder and (folder.parents[1] / f"llama_cpp_python-{VERSION}.dist-info").is_dir()
    return bool(has_version) and (installed_kernels().keys() >= set(kernels) or has_accelerator())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="the kernels of every CPU of this architecture")
    parser.add_argument("--background", action="store_true", help="return at once, and yield the CPU to other work")
    given = parser.parse_args()
    best = best_kernels(cpu_flags()) if sys.platform == "linux" else None
    kernels = [name for name in KERNELS[platform.machine()] if given.all or name == best] if best else []
    if given.background and install_under_way():
        return
    NOTE.touch()
    with NOTE.open("r+") as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        if _is_current(kernels):
            return
        if given.background:
            if os.fork():  # the child keeps the lock
                return
            os.nice(19)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: sys.exit(130))  # so that the compilers are stopped too
        try:
            _install(kernels, note)
        except (WorkbenchError, CommandFailed) as error:
            _write(note, str(error))
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
