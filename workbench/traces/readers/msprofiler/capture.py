"""Putting a capture's processes together: who scheduled, who only repeats them, and how long each batch ran."""

from collections import defaultdict
from math import nan

import numpy as np

from workbench.messages import Message
from workbench.traces.readers.msprofiler.batches import SIGNATURE_LENGTH, Batches
from workbench.traces.readers.msprofiler.events import id_of
from workbench.traces.readers.msprofiler.lifecycle import Life, record_request
from workbench.traces.readers.msprofiler.process import Process
from workbench.traces.recorder import Recorder
from workbench.traces.table import DECODE, PREFILL, Column, Table
from workbench.traces.trace import Lane

_TOGETHER_SECONDS = 0.25
_SHARE_IN_COMMON = 0.8
_COPIED = ("phase", "start", "requests", "prefill_requests", "decode_requests", "prefill_tokens", "decode_tokens")


class Scheduler:
    """A process whose batches count."""

    def __init__(self, process: Process, batches: Batches, role: str) -> None:
        self.process, self.batches, self.role = process, batches, role
        self.table = batches.table(role)
        self.workers: list[Process] = []
        if not process.scheduled:
            self.table = self.table.take(~self._repeated_rows())
        self.signature: dict[tuple[str, ...], list[tuple[float, float]]] = defaultdict(list)
        for row in np.flatnonzero(self.table["place"] < SIGNATURE_LENGTH).tolist():
            self.signature[self._ids(row)].append((self.table["start"][row], self.table["phase"][row]))

    def repeats(self, other: "Scheduler") -> bool:
        ours, theirs = self.process, other.process
        if not ours.scheduled and theirs.scheduled and (ours.host, ours.parent) == (theirs.host, theirs.pid):
            return True
        if self.role and other.role and self.role != other.role:
            return False
        # Each scheduler numbers its own requests from 0, so equal numbers do not show that two ran the same batch.
        same_process = (ours.host, ours.pid) == (theirs.host, theirs.pid)
        if ours.scheduled and not same_process and all(name.isdigit() for ids in self.signature for name in ids):
            return False
        shared = [
            any(
                abs(start - time) < _TOGETHER_SECONDS and (phase == kind or not ours.scheduled)
                for time, kind in other.signature.get(ids, ())
            )
            for ids, batches in self.signature.items()
            for start, phase in batches
        ]
        return sum(shared) >= _SHARE_IN_COMMON * len(shared)

    def run_times(self) -> tuple[Column, Column]:
        """When the model started and finished each batch. The scheduling span itself takes almost no time."""
        starts = self.table["start"]
        if not self.process.scheduled:
            return starts, self.table["end"]
        runs = next((runs for process in (self.process, *self.workers) if len(runs := process.runs())), None)
        if runs is None:
            return np.full(len(starts), nan), np.full(len(starts), nan)
        if len(runs) != len(starts) or (runs[:, 0] < starts).any():
            # Not one for one: take the first run after each batch, unless it belongs to a later batch.
            runs = np.vstack([runs, [nan, nan]])[np.searchsorted(runs[:, 0], starts)]
            runs[:-1][runs[:-1, 0] >= starts[1:]] = nan
        return runs[:, 0], runs[:, 1]

    def _ids(self, row: int) -> tuple[str, ...]:
        return tuple(sorted(name for name, _ in self.batches.members[self.table["place"][row]]))

    def _repeated_rows(self) -> Column:
        """Exports with no process column list a batch's execution once for each worker."""
        table = self.table
        order = np.lexsort((table["start"], table["requests"], table["first_id"]))
        first_id, size, start, end = (table[name][order] for name in ("first_id", "requests", "start", "end"))
        repeated = np.zeros(len(table), dtype=bool)
        repeated[order[1:]] = (
            (first_id[1:] == first_id[:-1]) & (size[1:] == size[:-1]) & (start[1:] < (start + end)[:-1] / 2)
        )
        return repeated


def record_capture(processes: list[Process], recorder: Recorder, timed: bool = True) -> None:
    """Without `timed`, the times only give the order of events."""
    roles: dict[tuple[str, str], set[str]] = defaultdict(set)
    for process in processes:
        roles[process.host, process.pid] |= process.roles
    candidates = []
    for process in processes:
        # A process that sent both kinds of result does both jobs.
        kinds = roles[process.host, process.pid]
        role = "".join(kinds) if len(kinds) == 1 else ""
        if batches := process.batches:
            candidates.append(Scheduler(process, batches, role))
    schedulers: list[Scheduler] = []
    for candidate in sorted(candidates, key=lambda one: (not one.process.scheduled, -len(one.table))):
        if original := next((other for other in schedulers if candidate.repeats(other)), None):
            original.workers.append(candidate.process)
            recorder.repeats += 1
        else:
            schedulers.append(candidate)
    lanes = {scheduler.process: _record_steps(scheduler, recorder, timed) for scheduler in schedulers}
    repeats = {worker for scheduler in schedulers for worker in scheduler.workers if worker.scheduled}
    processes = [process for process in processes if process not in repeats]
    for process in processes:
        lanes.setdefault(process, recorder.lane(process.source, Lane(process.host, process.pid)))
        if timed:
            queue, cache = process.queue(), process.cache()
            lane = lanes[process]
            recorder.samples.extend(len(queue), lane=lane, start=queue[:, 0], waiting=queue[:, 1])
            recorder.samples.extend(
                len(cache), lane=lane, start=cache[:, 0], kv_usage=cache[:, 1], kv_free_blocks=cache[:, 2]
            )
    if timed:
        _record_requests(processes, lanes, recorder)


def _record_steps(scheduler: Scheduler, recorder: Recorder, timed: bool) -> int:
    """Returns the lane of the process's first batch."""
    process, table = scheduler.process, scheduler.table
    tags = table["tag"].astype(int)
    ranks = ["" if rank is None else id_of(rank) for *_, rank in scheduler.batches.tags]
    lanes = np.array(
        [recorder.lane(process.source, Lane(process.host, process.pid, rank, scheduler.role)) for rank in ranks]
    )
    labels = [text if code is None else code for code, text, _ in scheduler.batches.tags]
    began, ended = scheduler.run_times()
    durations = ((ended - began) * 1000).round(3)
    recorder.steps.extend(
        len(table),
        **{name: table[name] for name in _COPIED if timed or name != "start"},
        lane=lanes[tags],
        label=np.array([recorder.text("" if label is None else id_of(label)) for label in labels])[tags],
        duration_ms=durations,
        waiting=_latest(process.queue(), table["end"]),
        kv_usage=_latest(process.cache(), table["end"]),
    )
    if timed and len(table) > 10 and (durations[:-1] < 50 * np.diff(table["start"])).mean() > 0.9:
        recorder.note(
            Message("The execution spans cover under 5% of the time between batches: they time the launch only.")
        )
    if scheduler.batches.mislabelled and scheduler.process.source.head[:6] != b"SQLite":
        recorder.note(
            Message("Some batches labelled Other hold requests past their first step. The raw capture tells more.")
        )
    if process.lifecycles:
        _follow_members(scheduler.batches, table, np.fmax(ended, table["end"]), lanes[tags], process.lifecycles.lives)
    return int(lanes[tags[0]])


def _latest(readings: Column, times: Column) -> Column:
    """The gauge's last value at each time."""
    return np.concatenate([[nan], readings[:, 1]])[np.searchsorted(readings[:, 0], times, "right")]


def _follow_members(batches: Batches, table: Table, ends: Column, lanes: Column, lives: dict[str, Life]) -> None:
    columns = (table["place"], table["start"], ends, lanes)
    for place, start, end, lane in zip(*(column.tolist() for column in columns), strict=True):
        for name, phase in batches.members[place]:
            life = lives[name]
            if life.lane is None:
                life.reach("scheduled", start)
                life.cached_tokens = batches.cached_tokens.get(name)
            life.lane = lane
            if phase == PREFILL:
                life.prefill_ends.append(end)
            elif phase == DECODE:
                if not life.decode_ends:
                    life.reach("decode scheduled", start)
                life.decode_ends.append(end)


def _record_requests(processes: list[Process], lanes: dict[Process, int], recorder: Recorder) -> None:
    links = {(one.host, one.pid): one.lifecycles.links for one in processes if one.lifecycles}
    lives: dict[tuple[object, str], Life] = defaultdict(Life)
    homes: dict[tuple[object, str], int] = {}
    for process in processes:
        if not process.lifecycles:
            continue
        own, family = (process.host, process.pid), (process.host, process.parent)
        # A worker uses its parent's numbers.
        owner = family if not links.get(own) and family in links else own
        for name, life in process.lifecycles.lives.items():
            name = links[owner].get(name, name)
            key = owner if name.isdigit() else None, name
            lives[key].absorb(life)
            homes[key] = lanes[process]
    for (scope, name), life in lives.items():
        record_request(recorder, homes[scope, name] if life.lane is None else life.lane, name, life)
