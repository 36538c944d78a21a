"""What each model answered, which is the best within a budget, and which differences are more than noise."""

import statistics
from itertools import combinations
from typing import Any, Literal

import msgspec

from workbench.cases.columns import Columns
from workbench.cases.task import Case, Task
from workbench.messages import Message
from workbench.quality.budget import NO_BUDGET, Budget
from workbench.runs.statistics import SIGNIFICANCE, holm_adjusted, mcnemar_p_value, wilson_interval


class CaseResult(msgspec.Struct, frozen=True, kw_only=True):
    answer: str = ""
    """The reply's text, and then each tool call as `name(arguments)`. Reasoning is left out."""
    passed: bool = False
    declined: bool = False
    confidence: float | None = None
    seconds: float | None = None
    """From sending the case to the end of its answer, while other cases ran beside it."""
    finish_reason: str | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    error: Message | None = None


class ModelResult(msgspec.Struct, frozen=True, kw_only=True):
    ref: str
    """As it was given, but for a server's address, which is kept without any key."""
    name: str
    cases: list[CaseResult]
    """One for each case, in the file's order."""
    engine: str | None = None
    path: str | None = None
    size_bytes: int | None = None
    peak_memory_bytes: int | None = None
    """Measured, of the engine's process. A remote server's is not known."""
    concurrency: int | None = None
    seconds: float | None = None
    """For all the cases, without loading."""
    error: Message | None = None
    """Why the model could not be run to the end. It is then left out of every ranking."""

    @property
    def passed(self) -> int:
        return sum(case.passed for case in self.cases)

    @property
    def declined(self) -> int:
        return sum(case.declined for case in self.cases)

    @property
    def wrong(self) -> int:
        """Wrong answers that the model stood by, which are the worst result."""
        return sum(not (case.passed or case.declined or case.error) for case in self.cases)

    @property
    def total(self) -> int:
        return len(self.cases)

    @property
    def pass_rate(self) -> float | None:
        return None if self.error else self.passed / self.total

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.error else wilson_interval(self.passed, self.total)

    @property
    def median_seconds(self) -> float | None:
        times = self._times()
        return statistics.median(times) if times else None

    @property
    def slowest_seconds(self) -> float | None:
        return max(self._times(), default=None)

    @property
    def cases_per_second(self) -> float | None:
        return len(self._times()) / self.seconds if self.seconds and not self.error else None

    def fits(self, budget: Budget = NO_BUDGET) -> bool:
        return budget.fits(self.peak_memory_bytes, self.size_bytes)

    def _times(self) -> list[float]:
        return [case.seconds for case in self.cases if case.seconds is not None]


class Difference(msgspec.Struct, frozen=True):
    """Two models, by their places in `models`, and how many cases each of them alone passed."""

    first: int
    second: int
    only_first: int
    only_second: int
    p_value: float
    """McNemar's exact test, adjusted for the number of pairs."""
    significant: bool


class Evaluation(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    task: Task
    cases: list[Case]
    models: list[ModelResult]
    not_run: tuple[str, ...] = ()
    """The names of the models that have had no turn yet. With any, the evaluation is unfinished."""
    columns: Columns = Columns()

    def best(self, budget: Budget = NO_BUDGET) -> ModelResult | None:
        """Of those within the budget, the one that passes most, and among equals the one that takes least memory."""
        usable = [model for model in self.models if not model.error and model.passed and model.fits(budget)]
        return min(usable, key=lambda model: (-model.passed, model.peak_memory_bytes or float("inf")), default=None)

    def differences(self) -> list[Difference]:
        """Every pair of the models that ran to the end."""
        passed = {
            place: {number for number, case in enumerate(model.cases) if case.passed}
            for place, model in enumerate(self.models)
            if not model.error
        }
        pairs = list(combinations(passed, 2))
        splits = [(len(passed[one] - passed[other]), len(passed[other] - passed[one])) for one, other in pairs]
        p_values = holm_adjusted([mcnemar_p_value(*split) for split in splits])
        return [
            Difference(*pair, *split, p_value, p_value < SIGNIFICANCE)
            for pair, split, p_value in zip(pairs, splits, p_values, strict=True)
        ]

    def to_dict(self, budget: Budget = NO_BUDGET) -> dict[str, Any]:
        """Plain JSON values: everything that was recorded, and the figures that follow from it."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self, enc_hook=str))
        best = self.best(budget)
        figures = (
            "passed",
            "wrong",
            "declined",
            "total",
            "pass_rate",
            "median_seconds",
            "slowest_seconds",
            "cases_per_second",
        )
        for entry, model in zip(plain["models"], self.models, strict=True):
            entry |= {name: getattr(model, name) for name in figures}
            entry["interval"] = list(model.interval) if model.interval else None
            entry |= {"fits": model.fits(budget), "best": model is best}
        return plain | {
            "differences": msgspec.to_builtins(self.differences()),
            **budget.to_dict(),
            "best": best.ref if best else None,
        }
