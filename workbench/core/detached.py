"""One job that belongs to the server and not to a page, so that a reload or a closed tab does not end it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from workbench.core.jobs import Job
from workbench.core.progress import Progress
from workbench.errors import CancelledError
from workbench.messages import Message


class DetachedJob:
    def __init__(self) -> None:
        self._starting, self._cancelled = threading.Lock(), threading.Event()
        self.what: object = None
        """What the latest job was started for."""
        self.result: Future[Any] | None = None
        """Of the latest job. It holds a CancelledError for one that was cancelled."""
        self.latest = Progress(Message("Starting"))

    def start(self, work: Callable[..., object], what: object, afterwards: Callable[[], object]) -> Future[Any]:
        """Runs `work(progress=...)` in a child, unless a job is running: then that one's result is returned."""
        with self._starting:
            if self.result and self._cancelled.is_set():
                wait([self.result])
            if self.result and not self.result.done():
                return self.result
            self._cancelled.clear()
            self.what, self.latest, self.result = what, Progress(Message("Starting")), Future()
            threading.Thread(target=self._run, args=(work, afterwards, self.result), daemon=True).start()
            return self.result

    def cancel(self) -> None:
        self._cancelled.set()

    def _run(self, work: Callable[..., object], afterwards: Callable[[], object], result: Future[Any]) -> None:
        try:
            try:
                value = Job(work).result(self._note)
            finally:
                afterwards()
        except Exception as error:  # noqa: BLE001 - whoever follows the job shows it
            result.set_exception(error)
        else:
            result.set_result(value)

    def _note(self, progress: Progress) -> None:
        if self._cancelled.is_set():
            raise CancelledError("Cancelled.")
        self.latest = progress
