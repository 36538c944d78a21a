"""Everything that one process of a capture recorded, whichever file it came from."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from math import nan

import numpy as np

from workbench.traces.readers.msprofiler.batches import Batches
from workbench.traces.readers.msprofiler.events import EXECUTION, SCHEDULING, Event, Id, id_of
from workbench.traces.readers.msprofiler.lifecycle import Lifecycles
from workbench.traces.sources import Source
from workbench.traces.table import Column

_ROLES = {"prefillRes": "prefill", "decodeRes": "decode"}


class Process:
    def __init__(self, source: Source, host: str, pid: str, with_requests: bool) -> None:
        self.source, self.host, self.pid, self.parent = source, host, pid, ""
        self.unreadable = 0
        self.roles: set[str] = set()
        self.scheduled = False
        self.lifecycles = Lifecycles() if with_requests else None
        self._batches: dict[str, Batches] = {}
        # Flat runs of numbers: (start, end) by span name, (time, length) by queue, and (time, usage, free blocks).
        self._runs: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._queues: dict[Id | None, list[float]] = defaultdict(list)
        self._cache = array("d")

    def add(self, name: str, starts: Column, ends: Column, events: Sequence[Event]) -> None:
        """Events of one name, with their times in seconds."""
        if name in SCHEDULING:
            self._add_batches(name, starts, ends, events)
            self.scheduled |= bool(self._batches[name])
        elif name in EXECUTION:
            self.add_runs(name, starts, ends)
            if not self.scheduled:
                self._add_batches(name, starts, ends, events)
        else:
            if name in _ROLES:
                self.roles.add(_ROLES[name])
            self._add_gauges(starts.tolist(), events)
            if self.lifecycles:
                self.lifecycles.add(name, starts.tolist(), ends.tolist(), events)

    def add_runs(self, name: str, starts: Column, ends: Column) -> None:
        self._runs[name].frombytes(np.column_stack([starts, ends]).astype(float).tobytes())

    @property
    def batches(self) -> Batches | None:
        """Those recorded under the most preferred span name. The other names repeat them."""
        recorded = map(self._batches.get, (*SCHEDULING, *EXECUTION))
        return next(filter(None, recorded), None)

    def runs(self) -> Column:
        """When the model ran, as (start, end) rows in order."""
        return _in_rows(next((self._runs[name] for name in EXECUTION if name in self._runs), []), 2)

    def queue(self) -> Column:
        """The waiting queue as (time, length) rows. Unnamed, it is the first queue that a request entered."""
        waiting = [cells for name, cells in self._queues.items() if "wait" in str(name).lower()]
        unnamed = [cells for name, cells in self._queues.items() if "run" not in str(name).lower()]
        return _in_rows(min(waiting or unnamed, key=lambda cells: min(cells[::2]), default=[]), 2)

    def cache(self) -> Column:
        """(time, usage, free blocks) rows."""
        return _in_rows(self._cache, 3)

    def _add_batches(self, name: str, starts: Column, ends: Column, events: Sequence[Event]) -> None:
        if name not in self._batches:
            self._batches[name] = Batches(keep_members=self.lifecycles is not None, may_repeat=name in EXECUTION)
        self.unreadable += self._batches[name].add(starts, ends, events)

    def _add_gauges(self, times: Sequence[float], events: Sequence[Event]) -> None:
        cache: list[float] = []
        # vLLM V0's hook stores something other than the blocks left under the same key.
        trusts_device_blocks = "batchFrameworkProcessing" not in self._batches
        for time, event in zip(times, events, strict=True):
            length = event.old_queue_size if event.queue_size is None else event.queue_size
            if length is not None:
                self._queues[event.queue_name or event.queue] += time, length
            elif event.total_blocks or event.usage is not None or event.free_blocks is not None:
                cache += time, *_cache_status(event)
            elif event.counter_blocks is not None:
                cache += time, nan, event.counter_blocks
            elif trusts_device_blocks:
                free = event.old_device_blocks if event.device_blocks is None else event.device_blocks
                if free is not None:
                    cache += time, nan, free
        self._cache.fromlist(cache)


def _cache_status(event: Event) -> tuple[float, float]:
    free = event.free_blocks_after if event.free_blocks is None else event.free_blocks
    free = nan if free is None else free
    if event.total_blocks and (event.used_blocks is not None or event.usage is None):
        used = event.total_blocks - free if event.used_blocks is None else event.used_blocks
        return used / event.total_blocks, free
    if event.usage is None:
        return nan, free
    return event.usage / 100 if event.usage > 1 else event.usage, free


def _in_rows(cells: Sequence[float], width: int) -> Column:
    rows = np.array(cells, dtype=float).reshape(-1, width)
    return rows[np.argsort(rows[:, 0], kind="stable")]


class Processes:
    """The processes of one file. Single events are held back and handed on in groups, which is faster."""

    def __init__(self, source: Source, with_requests: bool) -> None:
        self.source, self.with_requests = source, with_requests
        self.by_key: dict[tuple[str, str], Process] = {}
        self.unreadable = 0
        self.unnamed = False
        """The file does not say which span each row is."""
        self._held: dict[tuple[str, Id, str], list[tuple[float, float, Event]]] = defaultdict(list)
        self._held_count = 0

    def get(self, host: str, pid: Id) -> Process:
        key = host, id_of(pid)
        if key not in self.by_key:
            self.by_key[key] = Process(self.source, *key, self.with_requests)
        return self.by_key[key]

    def add(self, host: str, pid: Id, name: str, start: float, end: float, event: Event) -> None:
        self._held[host, pid, name].append((start, end, event))
        self._held_count += 1
        if self._held_count >= 2000:
            self.flush()

    def flush(self) -> None:
        for (host, pid, name), rows in sorted(self._held.items(), key=lambda item: item[0][2] not in SCHEDULING):
            starts, ends, events = zip(*rows, strict=True)
            self.get(host, pid).add(name, np.array(starts), np.array(ends), events)
        self._held.clear()
        self._held_count = 0
