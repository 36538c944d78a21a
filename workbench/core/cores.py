"""Sharing the cores with whatever else runs on the machine.

The threads of llama.cpp and of torch wait for each other hundreds of times in a step, and they spin while they wait.
When another process takes one's core, the others spin through its whole time slice, and a step takes a hundred times as
long. So the spinning is kept short, and each step uses only as many threads as there are free cores.
"""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# GNU OpenMP's default is 300,000, which lasts milliseconds. Far fewer, and threads sleep through ordinary waits.
_SPINS = 50_000
# For work that keeps its threads even when a core is taken.
FEW_SPINS = 300
_WINDOW_SECONDS = 0.08
# A core counts as taken once others use this much of it, and as free again when they use less than the second share.
_TAKEN_SHARE, _FREE_SHARE = 0.4, 0.7
# Others may only be taking turns with us, as a client does. They are in the way if our threads wait this much for a
# core.
_WAITING_SHARE = 0.15
_PAUSE_AFTER_YIELDING_SECONDS = 1.0


@contextmanager
def short_spinning(spins: int = _SPINS) -> Iterator[None]:
    """For loading a library that uses OpenMP. The user's own choice stands, and child processes make theirs anew."""
    is_ours = not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys()
    if is_ours:
        os.environ["GOMP_SPINCOUNT"] = str(spins)
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop("GOMP_SPINCOUNT", None)


class Usage(NamedTuple):
    """Running totals in seconds, over the CPUs that this process may use."""

    clock: float
    cpus: int
    idle: float
    own: float
    waited: float | None
    """By this process's threads, ready to run and without a core. None where the system does not say."""


def read_usage() -> Usage:
    times = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    idle = [one.idle + getattr(one, "iowait", 0) for number, one in enumerate(times) if number in allowed]
    waits = []
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError, IndexError):  # it has just ended
            waits.append(int((thread / "schedstat").read_bytes().split()[1]) / 1e9)
    return Usage(time.monotonic(), len(idle), sum(idle), time.process_time(), sum(waits) or None)


class CoreShare:
    """How many threads to use for the next step. Asking is cheap: the system is read a dozen times a second at most."""

    def __init__(self, most: int) -> None:
        self._most = self._threads = most
        self._last = read_usage() if most > 1 else None
        self._yielded_at = -math.inf

    def threads(self) -> int:
        if self._last and time.monotonic() - self._last.clock >= _WINDOW_SECONDS:
            self._adapt(self._last, now := read_usage())
            self._last = now
        return self._threads

    def _adapt(self, then: Usage, now: Usage) -> None:
        seconds, own = now.clock - then.clock, now.own - then.own
        free = min(now.cpus, (now.idle - then.idle + own) / seconds)
        surely_free, probably_free = (
            max(1, min(self._most, math.floor(free + share))) for share in (_TAKEN_SHARE, _FREE_SHARE)
        )
        if own < _WAITING_SHARE * seconds:
            # We were idle, and what ran meanwhile may be over. One step with too many threads costs little.
            self._threads = self._most
        elif surely_free < self._threads:
            if now.waited is None or then.waited is None or now.waited - then.waited > _WAITING_SHARE * own:
                self._threads, self._yielded_at = surely_free, now.clock
        else:
            has_just_yielded = now.clock - self._yielded_at < _PAUSE_AFTER_YIELDING_SECONDS
            self._threads = surely_free if has_just_yielded else probably_free
