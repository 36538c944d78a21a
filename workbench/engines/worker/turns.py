"""Engine processes take turns at the cores.

llama.cpp's threads spin while they wait for each other, so two models that compute at once are many times slower than
the same two in turn. The lock is a file's, which the system frees when its holder dies.
"""

import fcntl
import os
import time

# A turn is at least one step, and further steps while it is younger than this. Every change of turn empties the caches.
TURN_SECONDS = 0.05
_NEXT_IN_LINE, _RUNNING = 0, 1  # the file's bytes that stand for the two locks


class Turns:
    """With no other model at work, a turn costs four system calls, none of which waits."""

    def __init__(self, path: str | None) -> None:
        """`path` is the file that the pool's engines share. Without one, this engine never waits."""
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600) if path else None
        self._ends_at: float | None = None

    def take(self) -> None:
        """Call before each step. Returns when this process may compute."""
        if self._file is None or (self._ends_at is not None and time.monotonic() < self._ends_at):
            return
        self.give_back()
        # Without the first lock, a process that had just finished its turn would win the second one again at once.
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _NEXT_IN_LINE)
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _RUNNING)
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _NEXT_IN_LINE)
        self._ends_at = time.monotonic() + TURN_SECONDS

    def give_back(self) -> None:
        """Call before waiting for work."""
        if self._file is not None and self._ends_at is not None:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _RUNNING)
            self._ends_at = None
