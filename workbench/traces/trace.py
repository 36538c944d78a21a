"""A trace as every reader leaves it, and narrowing it to some hosts, ranks or times."""

from dataclasses import dataclass, replace
from math import inf
from typing import Literal, NamedTuple

import numpy as np

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.traces.table import Column, Table, known

Fidelity = Literal["exact", "sampled", "concurrency"]
PARTS = {"host": Message("Host"), "process": Message("Process"), "rank": Message("Rank")}


class Lane(NamedTuple):
    """One scheduler. A part that the source does not name is empty."""

    host: str = ""
    process: str = ""
    rank: str = ""
    role: str = ""

    def __str__(self) -> str:
        parts = (self.host, self.process and f"pid {self.process}", self.rank and f"rank {self.rank}")
        return " ".join(filter(None, parts))


@dataclass(frozen=True)
class Trace:
    """Steps, samples and requests. Each `start` is in seconds from the beginning of the whole trace."""

    format: str
    fidelity: Fidelity
    fidelity_note: Message
    steps: Table
    samples: Table
    requests: Table
    gaps: Table
    lanes: tuple[Lane, ...]
    texts: tuple[str, ...]
    notes: tuple[Message, ...] = ()
    unreadable_rows: int = 0
    truncated: bool = False
    coarse_clock: bool = False
    """Times are stamped to the second."""
    name: str = ""
    filters: tuple[Message, ...] = ()
    """How `select` has narrowed it."""

    @property
    def fullest_pool(self) -> str | None:
        """Of a cache with several pools, the one in which use peaked."""
        if not (self.steps.has("kv_pool") and self.steps.has("kv_usage")):
            return None
        pool = self.steps["kv_pool"][np.nanargmax(self.steps["kv_usage"])]
        return None if np.isnan(pool) else self.texts[int(pool)]

    @property
    def has_clock(self) -> bool:
        return self.steps.has("start") if len(self.steps) else self.samples.has("start") or self.requests.has("start")

    def choices(self, part: str) -> list[str]:
        """The values that `select` can be given for "host", "process" or "rank"."""
        return sorted({getattr(lane, part) for lane in self.lanes} - {""}, key=lambda name: (len(name), name))

    def select(
        self,
        *,
        host: str | None = None,
        process: str | int | None = None,
        rank: str | int | None = None,
        start: float | None = None,
        end: float | None = None,
        by: Literal["time", "step"] = "time",
    ) -> "Trace":
        """The part that matches. `start` and `end` are both included: seconds, or step numbers from 0."""
        wanted = (host, process, rank)
        if all(value is None for value in (*wanted, start, end)):
            return self
        lanes = [
            place
            for place, lane in enumerate(self.lanes)
            if all(value is None or str(value) == part for value, part in zip(wanted, lane, strict=False))
        ]
        tables = {name: getattr(self, name) for name in ("steps", "samples", "requests", "gaps")}
        masks = {name: np.isin(table["lane"], lanes) for name, table in tables.items()}
        if start is not None or end is not None:
            low, high = -inf if start is None else start, inf if end is None else end
            if by == "time" and not self.has_clock:
                raise WorkbenchError("This trace has no times. Narrow it by step instead.")
            main = "steps" if len(self.steps) else "samples"
            if by == "step":
                masks[main] &= _between(tables[main]["number"], low, high)
                times = known(tables[main]["start"][masks[main]])
                low, high = (times.min(), times.max()) if len(times) else (inf, -inf)
            for name, table in tables.items():
                if table.has("start") and not (by == "step" and name == main):
                    masks[name] &= _between(table["start"], low, high)
        narrowed = {name: table.take(masks[name]) for name, table in tables.items()}
        filters = [name_filter(part, value) for part, value in zip(PARTS, wanted, strict=True) if value is not None]
        if start is not None or end is not None:
            filters.append(_range_filter(start, end, by))
        return replace(self, **narrowed, filters=(*self.filters, *filters))


def name_filter(part: str, value: object) -> Message:
    return Message("{part} {value}", part=PARTS[part], value=value)


def _range_filter(start: float | None, end: float | None, by: str) -> Message:
    first = Message("the start") if start is None else f"{start:.10g}"
    last = Message("the end") if end is None else f"{end:.10g}"
    unit = Message("Seconds") if by == "time" else Message("Steps")
    return Message("{unit} from {first} to {last}", unit=unit, first=first, last=last)


def _between(values: Column, low: float, high: float) -> Column:
    return (values >= low) & (values <= high)
