"""What readers write to: it gathers the rows of one format's files and turns them into a trace."""

from collections import Counter
from math import nan

import numpy as np

from workbench.messages import Message
from workbench.traces.breakdown import add_breakdown
from workbench.traces.concurrency import add_concurrency
from workbench.traces.repeats import repeated_lanes
from workbench.traces.table import Gap, Request, Rows, Sample, Step, Table, known, phase_of
from workbench.traces.trace import Fidelity, Lane, Trace


class Recorder:
    def __init__(self, format: str) -> None:
        self.format = format
        self.steps, self.samples = Rows(Step._fields), Rows(Sample._fields)
        self.requests, self.gaps = Rows(Request._fields), Rows(Gap._fields)
        self.fidelity: Fidelity = "exact"
        self.fidelity_note = Message("Every step in the trace is a real batch.")
        self.coarse_clock = False
        self.files: dict[str, None] = {}
        self.unreadable: Counter[str] = Counter()
        self.replicas: dict[int, str] = {}
        """Lanes that may be tensor-parallel copies of others in the same named group."""
        self.repeats = 0
        self._notes: dict[Message, None] = {}
        self._lanes: dict[tuple[object, Lane], int] = {}
        self._texts: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(len(self.steps) or len(self.requests) or (len(self.samples) and self.fidelity == "concurrency"))

    def lane(self, origin: object, lane: Lane) -> int:
        """Lanes of different origins (files, as a rule) stay apart until repeats have been found."""
        return self._lanes.setdefault((origin, lane), len(self._lanes))

    def shared_lane(self, origin: object) -> int:
        """For rows that name no scheduler: the only lane so far, or else one without a name."""
        return 0 if len(self._lanes) == 1 else self.lane(origin, Lane())

    def forget_host(self, origin: object, name: str) -> None:
        """For a host name that tells nothing apart, such as that of a log's only container."""
        self._lanes = {
            (source, lane._replace(host="") if source is origin and lane.host == name else lane): place
            for (source, lane), place in self._lanes.items()
        }

    def hosts(self, origin: object) -> set[str]:
        return {lane.host for source, lane in self._lanes if source is origin}

    def text(self, text: str) -> int:
        return self._texts.setdefault(text, len(self._texts))

    def note(self, message: Message) -> None:
        self._notes[message] = None

    def set_fidelity(self, fidelity: Fidelity, note: Message) -> None:
        self.fidelity, self.fidelity_note = fidelity, note

    def batch(self, lane: int, label: str, prefill: float, decode: float, **columns: float) -> None:
        """A step whose two sizes the source gives."""
        sizes = {"requests": prefill + decode, "prefill_requests": prefill, "decode_requests": decode}
        self.steps.add(Step(lane, phase_of(prefill, decode), self.text(label), **sizes, **columns))

    def finish(self) -> Trace:
        if not len(self.samples) and self.fidelity != "exact":
            add_concurrency(self.requests.table(), self.samples)
        tables = [rows.table() for rows in (self.steps, self.samples, self.requests, self.gaps)]
        lanes = [lane for _, lane in self._lanes]
        repeated = repeated_lanes(tables, lanes, self.replicas)
        if count := self.repeats + len(repeated):
            self.note(Message("Ranks or files that repeat another's batches were counted once: {count}.", count=count))
        if repeated:
            tables = [table.take(~np.isin(table["lane"], repeated)) for table in tables]
        counts = sum(np.bincount(table["lane"].astype(int), minlength=len(lanes)) for table in tables)
        kept = sorted({lanes[place] for place in np.flatnonzero(counts)})
        places = {lane: place for place, lane in enumerate(kept)}
        renumber = np.array([places.get(lane, -1) for lane in lanes], dtype=int)
        origin = min((times.min() for table in tables if len(times := known(table["start"]))), default=nan)
        for table in tables:
            table.columns["lane"] = renumber[table["lane"].astype(int)]
            table.columns["start"] = (table["start"] - origin).round(6)
        steps, samples, requests, gaps = map(_in_order, tables)
        steps.columns["first"] = np.zeros(len(steps), dtype=bool)  # only a lane's first steps can be warm-up
        steps["first"][[rows[0] for rows in steps.lane_rows().values()]] = True
        add_breakdown(requests, steps, exact=self.fidelity == "exact")
        for name, count in self.unreadable.items():
            self.note(Message("Rows of {name} that could not be read: {count:,}.", name=name, count=count))
        return Trace(
            self.format,
            self.fidelity,
            self.fidelity_note,
            steps,
            samples,
            requests,
            gaps,
            lanes=tuple(kept),
            texts=tuple(self._texts),
            notes=tuple(self._notes),
            unreadable_rows=self.unreadable.total(),
            coarse_clock=self.coarse_clock,
        )


def _in_order(table: Table) -> Table:
    if (np.diff(table["start"]) < 0).any():
        table = table.take(np.argsort(table["start"], kind="stable"))
    table.columns["number"] = np.arange(len(table))
    return table
