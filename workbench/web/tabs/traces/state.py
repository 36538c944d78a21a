"""What one visitor has open, and which part of it they are looking at."""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.traces.comparison import narrow
from workbench.traces.drawing import Axis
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

    def showing(self, named: NamedTrace, its_before: NamedTrace | None = None) -> "OpenTraces":
        """A new trace keeps the one that the visitor chose to compare with. One that came with an example goes."""
        return OpenTraces(named, self.before if self.before and not self.before.is_example else its_before)


class Filters(NamedTuple):
    """The filter controls' values, in their order on the page."""

    host: str | None = ""
    process: str | None = ""
    rank: str | None = ""
    axis: Axis = "time"
    start: float | None = None
    end: float | None = None

    def apply(self, trace: Trace) -> Trace:
        names = {"host": self.host, "process": self.process, "rank": self.rank}
        return narrow(trace, names, self.start, self.end, self.axis)
