"""Searching the engine's settings one at a time, and keeping a change only if it wins beyond noise."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

import msgspec

from workbench.core.formatting import format_bytes
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.settings import Settings

Change = Mapping[str, int | bool | str]
Verdict = Literal["faster", "slower", "no_gain", "to_fit", "too_large", "unsupported", "out_of_time"]

# A change that does nothing wins five rounds out of five once in 32 tries, and then it must also win by this much.
ROUNDS = 5
LEAST_GAIN = 1.03
_CLEAR_LOSS = 0.9
# The job that a change to both speeds is judged by: reading this many tokens, and writing as many.
JOB_TOKENS = 200
# From what costs the least to what costs the most.
_SAVINGS: tuple[Change, ...] = (
    {"batch_size": 256},
    {"batch_size": 128},
    {"cache_type": "q8_0", "flash_attention": True},
    {"slots": 4},
    {"batch_size": 64},
    {"slots": 1},
    {"cache_type": "q4_0", "flash_attention": True},
)


class Speeds(Protocol):
    def prefill_rate(self) -> float: ...
    def decode_rate(self) -> float: ...
    def total_rate(self) -> float: ...


@dataclass(frozen=True)
class Trial:
    change: Change
    verdict: Verdict
    ratio: float | None = None
    """The median of its speed over that of the best settings until then."""


@dataclass
class Search:
    best: Settings
    """Its `threads` and `prefill_threads` are set, and it fits the budget."""
    probe: Callable[[Settings], Speeds]
    memory_of: Callable[[Settings], int]
    budget: int | None
    cores: int
    deadline: float
    """By `time.monotonic`."""
    progress: OnProgress
    trials: list[Trial] = field(default_factory=list)

    def run(self) -> Settings:
        most = len(list(self._candidates()))
        for number, (change, measure) in enumerate(self._candidates()):
            candidate = msgspec.structs.replace(self.best, **change)
            if candidate != self.best:
                self.progress(Progress(Message("Trying {change}", change=describe(change)), number, most))
                self.trials.append(trial := self._try(change, candidate, measure))
                if trial.verdict == "faster":
                    self.best = candidate
        return self.best

    def _fits(self, settings: Settings) -> bool:
        return self.budget is None or self.memory_of(settings) <= self.budget

    def _candidates(self) -> Iterator[tuple[Change, Callable[[Speeds], float]]]:
        """Those that usually matter most come first, in case time runs out."""
        # Decoding is bound by memory traffic, and boards mix fast and slow cores, so fewer threads can be faster.
        counts = sorted({self.cores, self.cores - 1, self.cores * 3 // 4, self.cores // 2} - {0}, reverse=True)
        for count in counts:
            yield {"threads": count}, lambda speeds: speeds.decode_rate()
        if self.best.cache_type == "f16":
            yield {"flash_attention": not self.best.flash_attention}, jobs_per_second
        for count in counts:
            yield {"prefill_threads": count}, lambda speeds: speeds.prefill_rate()
        if self.best.cache_type == "f16":
            yield {"cache_type": "q8_0", "flash_attention": True}, jobs_per_second
        for size in (256, 128, 1024):
            yield {"batch_size": size}, lambda speeds: speeds.prefill_rate()
        for slots in (4, 16):
            yield {"slots": slots}, lambda speeds: speeds.total_rate()

    def _try(self, change: Change, candidate: Settings, measure: Callable[[Speeds], float]) -> Trial:
        if not self._fits(candidate):
            return Trial(change, "too_large")
        if time.monotonic() > self.deadline:
            return Trial(change, "out_of_time")
        held = self.probe(self.best)
        try:
            tried = self.probe(candidate)
        except WorkbenchError:
            return Trial(change, "unsupported")
        ratios: list[float] = []
        while len(ratios) < ROUNDS and all(ratio > 1 for ratio in ratios):
            # The order changes each round, so that a machine which speeds up or slows down favours neither.
            order = (held, tried) if len(ratios) % 2 else (tried, held)
            rates = {speeds: measure(speeds) for speeds in order}
            ratios.append(rates[tried] / rates[held])
        ratio = statistics.median(ratios)
        if min(ratios) > 1 and ratio >= LEAST_GAIN:
            return Trial(change, "faster", ratio)
        return Trial(change, "slower" if ratio < _CLEAR_LOSS else "no_gain", ratio)


def fit_to_budget(
    settings: Settings, memory_of: Callable[[Settings], int], budget: int | None
) -> tuple[Settings, list[Trial]]:
    """The settings with as few savings as make them fit, and those savings."""
    savings = []
    for change in _SAVINGS:
        smaller = msgspec.structs.replace(settings, **change)
        if budget and memory_of(settings) > max(budget, memory_of(smaller)):
            settings = smaller
            savings.append(Trial(change, "to_fit"))
    if budget and memory_of(settings) > budget:
        raise WorkbenchError(
            "With the server, this model needs about {needed} at the least, which is over {budget}. "
            "Lower the context, serve without the page, or use a smaller variant.",
            needed=format_bytes(memory_of(settings)),
            budget=format_bytes(budget),
        )
    return settings, savings


def jobs_per_second(speeds: Speeds) -> float:
    return 1 / (JOB_TOKENS / speeds.prefill_rate() + JOB_TOKENS / speeds.decode_rate())


def describe(change: Change) -> str:
    """As in a settings file."""
    return ", ".join(f"{name}: {spelled(value)}" for name, value in change.items())


def spelled(value: object) -> str:
    return str(value).lower()
