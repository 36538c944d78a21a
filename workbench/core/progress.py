"""How long work says what it is doing."""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.messages import Message


@dataclass(frozen=True)
class Progress:
    """The current stage, and how much of it is done. A total of 0 means that the length is unknown."""

    stage: Message
    done: float = 0
    total: float = 0

    @property
    def fraction(self) -> float | None:
        return min(1.0, self.done / self.total) if self.total else None


OnProgress = Callable[[Progress], None]


def no_progress(progress: Progress) -> None:
    """The default listener, for callers that do not show progress."""
