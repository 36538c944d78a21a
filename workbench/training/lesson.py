"""What a way of training is given, and what it gives back.

A way is a module with two functions, and a line in `ways.WAYS`:

- `check(lesson, progress)` refuses what cannot work, such as over-long cases or too little memory, before any training;
- `teach(lesson, target, progress)` writes the GGUF file that ships to `target`, and returns a `Taught`.

Holding cases out, scoring that file, the report and putting the file in its place are the same for every way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from workbench.cases.task import Case, Task
from workbench.core.progress import OnProgress, Progress
from workbench.messages import Message
from workbench.runs import Section
from workbench.settings import Settings
from workbench.speech.names import names_in


@dataclass(frozen=True, kw_only=True)
class Options:
    base: str | None = None
    """The model to start from. With none, the way and the model follow from the cases."""
    test: Path | None = None
    """The user's own cases to report on, in place of a part of the others."""
    size: int | None = None
    """The most bytes that the file may take."""
    minutes: float | None = None
    seed: int = 0
    before: str | None = None
    """The chat model that is prompted for the score before training."""
    overwrite: bool = False
    teacher: str | None = None
    """A model that writes further cases to train on."""
    teacher_cases: int = 200
    teacher_file: Path | None = None
    """Where its rows are kept. By default they are beside the output."""


@dataclass(frozen=True, kw_only=True)
class Lesson:
    task: Task
    train: Sequence[Case]
    validation: Sequence[Case]
    """For stopping and for thresholds. `teach` is never handed the test cases."""
    base: str
    name: str
    """Of the model that is being made."""
    size: int | None
    deadline: float | None
    """The `time.monotonic()` at which the last step of training should end."""
    seed: int
    workspace: Path
    """A folder that outlives a kill, and is the same when the same training starts again."""
    settings: Settings

    @property
    def names(self) -> tuple[str, ...]:
        """The model's file carries them, for a speech model to listen for."""
        return names_in(case.prompt for case in self.train)


@dataclass(frozen=True)
class Step(Progress):
    """Progress during the steps of training: `done` of `total`."""

    losses: tuple[tuple[int, float], ...] = ()
    """The curve so far, as steps and losses. It is whole each time, since a listener may miss some reports."""
    seconds_left: float | None = None


@dataclass(frozen=True, kw_only=True)
class Taught:
    losses: Sequence[tuple[int, float]]
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Plain values for the JSON result, such as the number of steps."""
    sections: Sequence[Section] = ()
    notes: Sequence[Message] = ()


class Way(Protocol):
    def check(self, lesson: Lesson, progress: OnProgress) -> None: ...

    def teach(self, lesson: Lesson, target: Path, progress: OnProgress) -> Taught: ...
