"""The result of comparing models with a baseline, and which of them is the best that fits."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from workbench.messages import Message
from workbench.quality.budget import Budget, BudgetOrMemory
from workbench.quality.divergence.scoring import Estimate

_ABOUT_THE_SAME = 0.95  # of another model's bits per weight


@dataclass(frozen=True)
class ChangedLabel:
    text: str
    baseline: str
    label: str
    expected: str | None


@dataclass(frozen=True, kw_only=True)
class Score:
    """One model. What does not apply to it is None, as the baseline's divergence from itself is."""

    ref: str
    name: str
    type: str
    size_bytes: int
    bits_per_weight: float
    memory_bytes: int
    kl_divergence: Estimate | None = None
    top1_agreement: Estimate | None = None
    # Language models
    peak_memory_bytes: int | None = None
    """Measured in the chat engine, if that was asked for. `memory_bytes` is the estimate."""
    kl_divergence_p99: Estimate | None = None
    perplexity: Estimate | None = None
    prefill_tokens_per_second: float | None = None
    decode_tokens_per_second: float | None = None
    # Classifiers
    accuracy: Estimate | None = None
    macro_f1: float | None = None
    texts_per_second: float | None = None
    changed: list[ChangedLabel] | None = None

    def fits(self, budget: BudgetOrMemory) -> bool:
        return Budget.of(budget).fits(self.memory_bytes, self.size_bytes)

    def to_dict(self) -> dict[str, Any]:
        """An estimate becomes two numbers, such as `perplexity` and `perplexity_error`."""
        plain: dict[str, Any] = {}
        for name, value in asdict(self).items():
            if isinstance(value, Estimate):
                plain |= {name: value.value, f"{name}_error": value.error}
            elif value is not None:
                plain[name] = value
        return plain


@dataclass(frozen=True, eq=False)
class Comparison:
    kind: Literal["language model", "classifier"]
    models: list[Score]
    """In the order given; the first is the baseline."""
    scored: int
    """Tokens, or a classifier's texts."""
    notes: list[Message] = field(default_factory=list)

    def best(self, budget: BudgetOrMemory = None) -> Score | None:
        """Of the models that fit the budget, the most accurate, or else the closest to the baseline.

        The baseline competes only when there is a budget, since it would always win.
        """
        candidates = self.models if Budget.of(budget) else self.models[1:]
        usable = [model for model in candidates if model.fits(budget) and math.isfinite(_loss(model))]
        return min(usable, key=_rank, default=None)

    def warnings(self) -> list[Message]:
        """A baseline is at no distance from itself, so a poor one would pass for the best."""
        baseline, fullest = self.models[0], max(self.models, key=lambda model: model.bits_per_weight)
        if baseline.accuracy or baseline.bits_per_weight > _ABOUT_THE_SAME * fullest.bits_per_weight:
            return []
        warning = Message(
            "Every model was measured against the first, {baseline}, which has fewer bits than {fullest}. "
            "To see what each one loses, put the fullest model first.",
            baseline=baseline.name,
            fullest=fullest.name,
        )
        return [warning]

    def to_dict(self, budget: BudgetOrMemory = None) -> dict[str, Any]:
        best = self.best(budget)
        return {
            "kind": self.kind,
            "scored": self.scored,
            "models": [{**model.to_dict(), "fits": model.fits(budget), "best": model is best} for model in self.models],
            **Budget.of(budget).to_dict(),
            "best": best.ref if best else None,
            "notes": [str(note) for note in (*self.warnings(), *self.notes)],
        }


def _loss(model: Score) -> float:
    return model.kl_divergence.value if model.kl_divergence else 0.0


def _rank(model: Score) -> tuple[float, float, int]:
    return -model.accuracy.value if model.accuracy else 0.0, _loss(model), model.memory_bytes
