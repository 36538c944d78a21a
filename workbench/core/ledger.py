"""Keeping a server and all its child processes within the `memory` setting.

Each child claims a share before it starts. An engine's size is known beforehand. A job's or a tokenizer's is not, so
it starts with a usual share and is watched. Where room is short, engines and tokenizers leave once they are idle, and
come back when they are next needed. Work that would not fit even then is ended.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import psutil

from workbench.core.formatting import format_bytes
from workbench.core.memory import HELPER_BYTES, server_bytes
from workbench.core.progress import OnProgress, Progress
from workbench.errors import LimitError
from workbench.messages import Message
from workbench.settings import Settings

T = TypeVar("T")
_POLL_SECONDS = 0.01
_HEADROOM_BYTES = 20_000_000  # about what a process can take between two looks at it
_LOOKS_PER_LISTING = 10  # listing a process's children reads all of /proc
_PATIENCE_SECONDS = 120
_RESULT_GROWTH = 3  # a result is held as bytes and as objects at once
_ALWAYS_KEPT_BYTES = 65_536
_WAITING = Progress(Message("Waiting for memory"))


@dataclass(eq=False)
class Share:
    bytes: int
    leave: Callable[[], object] | None = None
    """Ends the process and releases the share if it is idle. It is called again and again until that has happened."""
    is_paused: bool = False
    refusal: LimitError | None = None
    """Why its process was killed."""


class Ledger:
    """Thread-safe. Outside `keeping_within`, every claim is granted at once and nothing is watched."""

    def __init__(self) -> None:
        self._settings: Settings | None = None
        self._shares: list[Share] = []
        self._largest_claim = 0
        self._lock = threading.RLock()  # the garbage collector may release a share while it is held
        self._next_in_line = threading.Lock()

    @contextmanager
    def keeping_within(self, settings: Settings) -> Iterator[None]:
        self._settings = settings if settings.memory else None
        try:
            yield
        finally:
            self._settings, self._shares, self._largest_claim = None, [], 0

    def claim(self, progress: OnProgress, size: int = HELPER_BYTES) -> Share:
        """A claim that is alone is always granted: it is then the sizing or the watching that refuses."""
        share, deadline = Share(size), time.monotonic() + _PATIENCE_SECONDS

        def wait() -> None:
            progress(_WAITING)
            if time.monotonic() > deadline:
                raise LimitError("Other work has taken all that the setting 'memory' allows. Try again when it ends.")

        if not self._settings:
            return share
        while not self._next_in_line.acquire(timeout=_POLL_SECONDS):
            wait()
        try:
            while True:
                with self._lock:
                    if not self._shares or size <= self._free():
                        self._shares.append(share)
                        self._largest_claim = max(self._largest_claim, size)
                        return share
                self._move_one_out(size, even_if_too_little=all(other.leave for other in self._shares))
                wait()
                time.sleep(_POLL_SECONDS)
        finally:
            self._next_in_line.release()

    def release(self, share: Share) -> None:
        with self._lock, suppress(ValueError):
            self._shares.remove(share)

    def check_result(self, size: int) -> None:
        """The server keeps a job's result, and must leave room for the largest engine to come back."""
        if self._settings and size > _ALWAYS_KEPT_BYTES:
            held = psutil.Process().memory_info().rss + self._largest_claim
            if held + _RESULT_GROWTH * size > (self._settings.memory_bytes or 0):
                raise LimitError(
                    "The setting 'memory' leaves the page no room for this result, of {size}. "
                    "Close other pages, raise the setting, or use the command line.",
                    size=format_bytes(size),
                )

    def watch(self, share: Share, pid: int) -> None:
        """Until the share is released, it grows with the process and that one's own children."""
        if self._settings:
            threading.Thread(target=self._follow, args=(share, pid), daemon=True).start()

    def _follow(self, share: Share, pid: int) -> None:
        with suppress(psutil.Error):
            top = psutil.Process(pid)
            while share in self._shares:
                family = [top, *top.children(recursive=True)]
                for _ in range(_LOOKS_PER_LISTING):
                    # A set, since a process that is just being started reports its parent's memory as its own.
                    size = _HEADROOM_BYTES + sum(held.rss for held in set(_each(family, psutil.Process.memory_info)))
                    if size > share.bytes and not self._grow(share, size, family):
                        return
                    time.sleep(_POLL_SECONDS)

    def _grow(self, share: Share, size: int, family: list[psutil.Process]) -> bool:
        """It waits only for those that can leave, since two jobs would wait for each other for ever."""
        while settings := self._settings:
            with self._lock:
                if size - share.bytes <= self._free():
                    share.bytes = size
                    break
            share.is_paused = True
            _each(family, psutil.Process.suspend)
            if not self._move_one_out(size - share.bytes):
                share.refusal = LimitError(
                    "This work needs more than the {free} that the setting 'memory' ({memory}) leaves for it. "
                    "Raise the setting, or do the work on a larger machine.",
                    free=format_bytes(share.bytes + max(0, self._free() + sum(one.bytes for one in self._movable()))),
                    memory=format_bytes(settings.memory_bytes or 0),
                )
                _each(family, psutil.Process.kill)
                return False
            time.sleep(_POLL_SECONDS)
        if share.is_paused:
            share.is_paused = False
            _each(family, psutil.Process.resume)
        return True

    def _move_one_out(self, size: int, *, even_if_too_little: bool = False) -> bool:
        """The smallest goes first, since it is the quickest to come back. Returns whether that can make the room."""
        with self._lock:
            movable, free = self._movable(), self._free()
        is_enough = size <= free + sum(share.bytes for share in movable)
        if size > free and movable and (is_enough or even_if_too_little) and (leave := movable[0].leave):
            leave()
        return is_enough

    def _movable(self) -> list[Share]:
        return sorted((one for one in self._shares if one.leave and not one.is_paused), key=lambda one: one.bytes)

    def _free(self) -> int:
        if not (settings := self._settings):
            return 0
        server = max(server_bytes(settings), psutil.Process().memory_info().rss)
        return (settings.memory_bytes or 0) - server - sum(share.bytes for share in self._shares)


def _each(processes: list[psutil.Process], action: Callable[[psutil.Process], T]) -> list[T]:
    results = []
    for process in processes:
        with suppress(psutil.Error):  # it has just ended
            results.append(action(process))
    return results


LEDGER = Ledger()
"""There is one for the process, since the memory is that of all its children, whoever starts them."""
