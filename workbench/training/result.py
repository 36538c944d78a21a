"""What a training made, and how the file did on the test cases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from workbench.cases.task import Case
from workbench.messages import Message
from workbench.quality.evaluation.result import ModelResult
from workbench.runs import SavedRun
from workbench.runs.statistics import mcnemar_p_value
from workbench.training.fields import answered_fields, expected_fields, label_path, labels_of, spell
from workbench.training.lesson import Taught
from workbench.training.split import Split


class LabelScore(NamedTuple):
    label: str
    trained_on: int
    passed: int
    total: int


class FieldScore(NamedTuple):
    field: str
    right: int
    expected: int
    given: int

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.expected + self.given)


@dataclass(frozen=True, kw_only=True)
class Training:
    path: Path
    method: str
    base: str
    reason: Message
    cases: Split
    before: ModelResult
    before_cases: Sequence[int]
    """The places in the test of the cases that `before` was asked."""
    after: ModelResult
    taught: Taught
    warnings: Sequence[Message]
    seconds: float
    run: SavedRun | None = None
    """The report. It has been saved, unless a warning says otherwise."""

    @property
    def p_value(self) -> float:
        """How often chance alone would give such a gap, on the cases that both were asked."""
        pairs = Counter(
            (result.passed, self.after.cases[place].passed)
            for place, result in zip(self.before_cases, self.before.cases, strict=True)
        )
        return mcnemar_p_value(pairs[True, False], pairs[False, True])

    def by_label(self) -> list[LabelScore]:
        path = label_path(self._all_cases())
        trained, tested = Counter(labels_of(self.cases.train, path)), labels_of(self.cases.test, path)
        passed = Counter(label for label, result in zip(tested, self.after.cases, strict=True) if result.passed)
        labels = sorted({*trained, *tested}) if path is not None else []
        return [LabelScore(label, trained[label], passed[label], tested.count(label)) for label in labels]

    def by_field(self) -> list[FieldScore]:
        """A null counts as no value."""
        right: Counter[tuple[str, ...]] = Counter()
        expected, given = right.copy(), right.copy()
        for case, result in zip(self.cases.test, self.after.cases, strict=True):
            if wanted := expected_fields(case):
                got = answered_fields(case, result.answer)
                wanted, got = ({path: spell(v) for path, v in one.items() if v is not None} for one in (wanted, got))
                expected.update(wanted.keys())
                given.update(got.keys())
                right.update(path for path in wanted if got.get(path) == wanted[path])
        return [
            FieldScore(".".join(path), right[path], expected[path], given[path]) for path in expected | given if path
        ]

    def to_dict(self) -> dict[str, Any]:
        train, validation, test, copies = self.cases
        mistakes = [
            {"prompt": case.prompt, "expected": case.expected, "answer": result.answer, "declined": result.declined}
            for case, result in zip(test, self.after.cases, strict=True)
            if not result.passed
        ]
        return {
            "path": str(self.path),
            "method": self.method,
            "base": self.base,
            "reason": str(self.reason),
            "size_bytes": self.after.size_bytes,
            "seconds": self.seconds,
            "cases": {"train": len(train), "validation": len(validation), "test": len(test), "copies_of_test": copies},
            "before": _score(self.before),
            "after": _score(self.after),
            "p_value": None if self.before.error else self.p_value,
            "labels": [score._asdict() for score in self.by_label()],
            "fields": [score._asdict() | {"f1": score.f1} for score in self.by_field()],
            "mistakes": mistakes,
            "losses": [list(point) for point in self.taught.losses],
            "warnings": list(map(str, self.warnings)),
            **self.taught.facts,
        }

    def _all_cases(self) -> list[Case]:
        return [*self.cases.train, *self.cases.validation, *self.cases.test]


def _score(model: ModelResult) -> dict[str, Any]:
    names = ("name", "passed", "total", "wrong", "declined", "pass_rate", "interval", "peak_memory_bytes")
    return {name: getattr(model, name) for name in names} | {"error": model.error and str(model.error)}
