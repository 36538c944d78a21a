"""Long work in a child process, with progress and cancelling, so that it cannot stall or crash the page."""

import os
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Generic, Self, TypeVar

from workbench.core.child import Child
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import CancelledError, WorkbenchError
from workbench.messages import Message

T = TypeVar("T")
_UPDATE_SECONDS = 0.25


class Job(Generic[T]):
    """Runs `work(progress=...)` in a child. Give it a module-level function, or a `functools.partial` of one.

    A job yields the CPU to chat unless `background` is off, as it must be for work that measures speed.
    Cancelling raises SystemExit inside the work, so that its `finally` blocks run.
    """

    def __init__(self, work: Callable[..., T], *, background: bool = True) -> None:
        self._child = Child(_run, work, background)
        self._cancelled = False
        self._outcome: tuple[T] | WorkbenchError | None = None

    def updates(self) -> Iterator[Progress]:
        """The latest progress, a few times a second until the work ends, even while it says nothing new."""
        latest = Progress(Message("Starting"))
        while self._outcome is None:
            yield latest
            try:
                if self._child.connection.poll(_UPDATE_SECONDS):
                    received = self._child.connection.recv()
                    if isinstance(received, Progress):
                        latest = received
                    else:
                        self._outcome = received
            except (EOFError, OSError):
                self._outcome = self._explain_death()

    def result(self, progress: OnProgress = no_progress) -> T:
        """Wait for the work, and return its value or raise its error."""
        with self:
            for update in self.updates():
                progress(update)
        assert self._outcome is not None
        if isinstance(self._outcome, WorkbenchError):
            raise self._outcome
        return self._outcome[0]

    def cancel(self) -> None:
        """Stop the work. Safe from any thread, and after the work has ended."""
        self._cancelled = True
        self._child.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def _explain_death(self) -> WorkbenchError:
        if self._cancelled:
            return CancelledError("Cancelled.")
        return WorkbenchError(
            "The work ended unexpectedly ({cause}). The machine may be out of memory; the server's log has details.",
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
        connection.send((work(progress=throttled(connection.send)),))
    except WorkbenchError as error:
        connection.send(error)
