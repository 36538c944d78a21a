"""What a run found, as the terminal, the page and the exports show it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from workbench.core.tables import Table
from workbench.messages import Message

Mark = Literal["", "good", "bad"]
Role = Literal["", "best", "ruled out"]


class Section(msgspec.Struct, frozen=True):
    """A table, and what its columns mean."""

    title: Message | None
    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    """Of `tables.Cell`s."""
    caption: Message | None = None
    marks: Sequence[Sequence[Mark]] = ()
    """Row by row, which cells hold a right or a wrong answer."""

    @classmethod
    def of(cls, table: Table, title: Message | None = None, caption: Message | None = None) -> "Section":
        return cls(title, list(table.header), [list(row) for row in table.rows], caption)

    def untitled(self) -> "Section":
        return msgspec.structs.replace(self, title=None)

    def cut_to(self, shown: int) -> Message | None:
        """What to say below the table when only its first rows are shown."""
        if shown >= len(self.rows):
            return None
        return Message(
            "The first {shown:,} of {count:,} rows. The exports have all.", shown=shown, count=len(self.rows)
        )

    @property
    def table(self) -> Table:
        return Table(self.header, self.rows)


class Point(msgspec.Struct, frozen=True):
    name: str
    x: float
    y: float
    interval: tuple[float, float] | None = None
    """The lowest and highest `y` that the measurement allows."""
    caption: Message | None = None
    """For the tooltip."""
    role: Role = ""
    speed: float | None = None
    """The `x` of a second panel, beside the first."""

    @staticmethod
    def role_of(*, best: bool, fits: bool = True) -> Role:
        return "best" if best else "" if fits else "ruled out"


class Chart(msgspec.Struct, frozen=True):
    x_title: Message
    y_title: Message
    points: Sequence[Point]
    """With finite coordinates."""
    budget: float | None = None
    """An `x` at which to draw a line."""
    percent: bool = False
    """Whether `y` is a share, from 0 to 1."""
    speed_title: Message | None = None
    caption: Message | None = None


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    headline: Message
    """One sentence with the answer. Lists of runs show it too."""
    sections: Sequence[Section]
    """The main table first."""
    figures: Sequence[Mapping[str, Any]]
    """The main table unrounded, under the JSON's names: the CSV export. The first value of each row names it."""
    verdicts: Sequence[Message] = ()
    """Whether the headline's lead is more than noise."""
    chart: Chart | None = None
    warnings: Sequence[Message] = ()
    notes: Sequence[Message] = ()
    best: str | None = None
    """The reference of the model to chat with or to bundle."""


def flat(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row for `Outcome.figures`: {"wait": {"p50": 1}} becomes {"wait_p50": 1}, and lists are left out."""
    plain: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Mapping):
            plain |= {f"{name}_{inner}": part for inner, part in flat(value).items()}
        elif not isinstance(value, list | tuple):
            plain[name] = value
    return plain
