"""Long work in a child process, with progress and cancelling, so that it cannot stall or crash the page."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Generic, TypeVar

from workbench.core.child import Child
from workbench.core.ledger import LEDGER
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import WorkbenchError
from workbench.messages import Message

T = TypeVar("T")
_UPDATE_SECONDS = 0.25


class Job(Generic[T]):
    """Runs `work(progress=...)` in a child. Give it a module-level function, or a `functools.partial` of one.

    A job yields the CPU to chat unless `background` is off, as it must be for work that measures speed.
    To cancel it, raise from `progress`. That raises SystemExit inside the work, so that its `finally` blocks run.
    """

    def __init__(self, work: Callable[..., T], *, background: bool = True, holds_device: bool = False) -> None:
        self._start = partial(Child, _run, work, background, holds_device=holds_device)
        self._holds_device = holds_device

    def result(self, progress: OnProgress = no_progress) -> T:
        """The work's value, or its error. `progress` is called a few times a second, even when nothing is new."""
        latest: Progress | WorkbenchError | tuple[T] = Progress(Message("Starting"))
        with ExitStack() as running:
            share = LEDGER.claim(progress)
            running.callback(LEDGER.release, share)
            self._child = self._start()
            running.callback(self._child.stop)
            if not self._holds_device:  # killing it would lose the device's memory
                LEDGER.watch(share, self._child.process.pid)
            while isinstance(latest, Progress):
                progress(latest)
                latest = self._receive() or latest
        if isinstance(latest, WorkbenchError):
            raise share.refusal or latest
        return latest[0]

    def _receive(self) -> Progress | WorkbenchError | tuple[T] | None:
        try:
            message = self._child.connection.recv() if self._child.connection.poll(_UPDATE_SECONDS) else None
            if isinstance(message, int):  # the size of the result, which comes next
                LEDGER.check_result(message)
                return self._child.connection.recv()
            return message
        except (EOFError, OSError):
            return WorkbenchError(
                "The work ended unexpectedly ({cause}). "
                "The machine may be out of memory; the server's log has details.",
                cause=self._child.cause_of_death(),
            )


def throttled(send: OnProgress) -> OnProgress:
    """Pass on each new stage at once, and movement within a stage a few times a second."""
    last_stage, last_time = None, 0.0

    def report(progress: Progress) -> None:
        nonlocal last_stage, last_time
        if progress.stage.template != last_stage or time.monotonic() - last_time >= _UPDATE_SECONDS:
            last_stage, last_time = progress.stage.template, time.monotonic()
            send(progress)

    return report


def _run(connection: Connection, work: Callable[..., object], background: bool) -> None:
    if background:
        os.nice(10)
    try:
        result = ForkingPickler.dumps((work(progress=throttled(connection.send)),))
        connection.send(len(result))
        connection.send_bytes(result)
    except WorkbenchError as error:
        connection.send(error)
