"""Results as tables and sentences, for the terminal, the page and a spreadsheet."""

import math
from collections.abc import Callable, Mapping

from workbench.core.formatting import format_bytes
from workbench.core.spreadsheet import to_csv
from workbench.messages import Message
from workbench.quality.comparison import Comparison, Score
from workbench.quality.scoring import Estimate

Cell = str | Message


def table(comparison: Comparison, budget: float | None) -> tuple[list[Message], list[list[Cell]]]:
    """The header, and a row for each model. A column that is empty throughout is left out."""
    best = comparison.best(budget)

    def verdict(model: Score) -> Cell:
        if model is best:
            return Message("★ best")
        if not model.fits(budget):
            return Message("too large")
        return Message("baseline") if model is comparison.models[0] else ""

    columns: list[tuple[Message, Callable[[Score], Cell]]] = [
        (Message("Model"), lambda model: model.name),
        (Message("Verdict"), verdict),
        (Message("Size"), lambda model: format_bytes(model.size_bytes)),
        (Message("Bits"), lambda model: f"{model.bits_per_weight:.2f}"),
        (Message("Memory"), lambda model: format_bytes(model.memory_bytes) if model.perplexity else ""),
        (Message("KL mean"), lambda model: _estimate(model.kl_divergence)),
        (Message("KL 99%"), lambda model: _estimate(model.kl_divergence_p99)),
        (Message("Same top-1"), lambda model: _percent(model.top1_agreement)),
        (Message("Perplexity"), lambda model: _estimate(model.perplexity)),
        (Message("Accuracy"), lambda model: _percent(model.accuracy)),
        (Message("Macro-F1"), lambda model: _number(model.macro_f1, ".3f")),
        (Message("Prefill/s"), lambda model: _number(model.prefill_tokens_per_second, ",.0f")),
        (Message("Decode/s"), lambda model: _number(model.decode_tokens_per_second, ",.1f")),
        (Message("Texts/s"), lambda model: _number(model.texts_per_second, ",.1f")),
    ]
    shown = [(title, cell) for title, cell in columns if any(map(cell, comparison.models))]
    return [title for title, _ in shown], [[cell(model) for _, cell in shown] for model in comparison.models]


def changes(comparison: Comparison) -> tuple[list[Message], list[list[str]]]:
    """The texts that a classifier's variants label differently from the baseline."""
    header = [Message("Model"), Message("Text"), Message("Baseline's label"), Message("Its label"), Message("Expected")]
    return header, [
        [model.name, change.text, change.baseline, change.label, change.expected or ""]
        for model in comparison.models
        for change in model.changed or ()
    ]


def advice(comparison: Comparison, budget: float | None) -> Message:
    if (best := comparison.best(budget)) is None:
        smallest = min(comparison.models, key=lambda model: model.memory_bytes)
        if smallest.fits(budget):
            return Message("No variant that fits gave usable results.")
        size = format_bytes(smallest.memory_bytes)
        return Message("Nothing fits the budget. The smallest, {name}, needs {size}.", name=smallest.name, size=size)
    if budget is None:
        return Message("Best variant, with no memory budget: {name}.", name=best.name)
    return Message("Best within {budget}: {name}.", budget=format_bytes(budget), name=best.name)


def as_csv(comparison: Comparison, budget: float | None) -> str:
    """Unrounded, under the names that the JSON has."""
    models = comparison.to_dict(budget)["models"]
    header = [name for name in {**models[-1], **models[0]} if name != "changed"]
    return to_csv(header, ([model.get(name) for name in header] for model in models))


def one_line(text: str, length: int = 70) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"


def ranked_scores(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{label} {scores[label]:.2%}" for label in sorted(scores, key=scores.__getitem__, reverse=True))


def _estimate(estimate: Estimate | None) -> str:
    """Rounded to the two digits of its standard error."""
    if estimate is None:
        return ""
    value, error = estimate
    if not 0 < error < math.inf or value >= 1e7:
        return f"{value:.4g}"
    places = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{places}f} ± {error:.{places}f}" if places <= 5 else f"{value:.1e} ± {error:.0e}"


def _percent(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{100 * estimate.value:.1f}" + (f" ± {100 * estimate.error:.1f}" if estimate.error > 0 else "") + "%"


def _number(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)
