"""What one visitor has open, and which part of it they are looking at."""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.traces.charts import Axis
from workbench.traces.trace import Trace


class NamedTrace(NamedTuple):
    name: str
    trace: Trace
    is_example: bool = False


@dataclass(frozen=True)
class OpenTraces:
    current: NamedTrace | None = None
    before: NamedTrace | None = None

    @property
    def sides(self) -> list[NamedTrace]:
        return [named for named in (self.before, self.current) if named]

    def showing(self, named: NamedTrace) -> "OpenTraces":
        """A new trace keeps the one to compare with, unless that came with an example."""
        return OpenTraces(named, None if self.before and self.before.is_example else self.before)


class Filters(NamedTuple):
    """The filter controls' values, in their order on the page."""

    host: str | None = ""
    process: str | None = ""
    rank: str | None = ""
    axis: Axis = "time"
    start: float | None = None
    end: float | None = None

    def apply(self, trace: Trace) -> Trace:
        # A name that only the other side has leaves this side whole: process ids change with every run.
        names = {
            part: value
            for part, value in zip(("host", "process", "rank"), self, strict=False)
            if value in trace.choices(part)
        }
        return trace.select(**names, start=self.start, end=self.end, by=self.axis)
