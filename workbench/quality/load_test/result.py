"""What a load test is asked to do, and what it found."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.quality.load_test.sensors import Readings

MAX_LEVELS = 16
MAX_CONCURRENCY = 256
MAX_TOKENS_PER_LEVEL = 1_000_000


@dataclass(frozen=True, kw_only=True)
class LoadPlan:
    concurrency: Sequence[int] = (1, 2, 4, 8)
    rounds: int = 3
    """How many requests each client sends, one after another."""
    prompt_words: int = 64
    max_tokens: int = 64

    def __post_init__(self) -> None:
        _check(Message("The number of levels"), len(self.concurrency), MAX_LEVELS)
        for level in self.concurrency:
            _check(Message("Concurrency"), level, MAX_CONCURRENCY)
        _check(Message("Requests per client"), self.rounds, 100)
        _check(Message("Prompt words"), self.prompt_words, 32_768)
        _check(Message("Reply tokens"), self.max_tokens, 8192)
        if max(self.concurrency) * self.rounds * self.max_tokens > MAX_TOKENS_PER_LEVEL:
            raise WorkbenchError(
                "One level may generate at most {limit:,} tokens. Ask for fewer or shorter replies.",
                limit=MAX_TOKENS_PER_LEVEL,
            )


def _check(name: Message, value: object, most: int) -> None:
    if not (isinstance(value, int) and 1 <= value <= most):
        raise WorkbenchError("{name} must be a whole number from 1 to {most:,}.", name=name, most=most)


def parse_levels(text: str) -> tuple[int, ...]:
    """Numbers as people type a list of them: "1, 2, 4", "1 2 4", "1；2"."""
    words = text.translate(str.maketrans(",;，；、", "     ")).split()
    if not words or not all(word.isdecimal() and len(word) < 10 for word in words):
        raise WorkbenchError("Give the concurrency levels as whole numbers, such as 1, 2, 4, 8.")
    return tuple(map(int, words))


@dataclass(frozen=True)
class Percentiles:
    p50: float
    p90: float
    p99: float
    samples: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Percentiles | None":
        if not seconds:
            return None
        p50, p90, p99 = map(float, np.percentile(seconds, (50, 90, 99)))
        return cls(p50, p90, p99, len(seconds))


@dataclass(frozen=True, kw_only=True)
class Level(Readings):
    concurrency: int
    requests: int
    """Those that succeeded; only they are counted below."""
    failed: int
    seconds: float
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    tokens_per_second: float
    """Generated tokens over the level's whole time, prefill and queueing included."""
    exact: bool
    first_token_seconds: Percentiles | None
    between_tokens_seconds: Percentiles | None


@dataclass(frozen=True, kw_only=True)
class LoadReport:
    model: str
    engine: str
    plan: LoadPlan
    timed_by: Literal["steps", "chunks"]
    """A local engine's own step log, or the arrival of a remote server's chunks."""
    levels: list[Level]
    warnings: list[Message]
    notes: list[Message]
    step_log: bytes | None = field(repr=False)
    """This run's steps alone, as a file for `workbench trace`."""
    settings: dict[str, int | bool | str] = field(default_factory=dict)
    """The engine's, if it takes any."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": 1,
            "model": self.model,
            "engine": self.engine,
            "settings": self.settings,
            "plan": asdict(self.plan),
            "timed_by": self.timed_by,
            "levels": [asdict(level) for level in self.levels],
            "warnings": list(map(str, self.warnings)),
            "notes": list(map(str, self.notes)),
        }
