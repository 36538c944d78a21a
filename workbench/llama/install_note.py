"""Following an install of llama.cpp that runs beside the server. The installer keeps a note locked while it works."""

import fcntl
import sys
import time
from pathlib import Path

from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.llama.kernels import library_folder
from workbench.messages import Message

COMPILING = Message("Compiling llama.cpp, which is done once")
NOTE = Path(sys.prefix, "llama-cpp.note")  # the percentage that is done, or why it failed


def install_under_way() -> Progress | None:
    try:
        with NOTE.open() as note:
            fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        percent = NOTE.read_text().strip()
        return Progress(COMPILING, int(percent) if percent.isdecimal() else 0, 100)
    except OSError:  # nothing was ever compiled here
        pass
    return None


def wait_for_install(progress: OnProgress) -> None:
    while latest := install_under_way():
        progress(latest)
        time.sleep(0.25)


def check_install() -> None:
    if latest := install_under_way():
        raise WorkbenchError(
            "llama.cpp is still being compiled ({percent:.0f}%). Try again when Chat has its model.",
            percent=latest.done,
        )
    if not library_folder() and NOTE.is_file() and (said := NOTE.read_text().strip()) and not said.isdecimal():
        raise WorkbenchError("llama.cpp was not installed. {reason}", reason=said)
