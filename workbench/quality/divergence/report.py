"""Results as tables and sentences, for the terminal, the page and a spreadsheet."""

from collections.abc import Callable, Mapping

from workbench.core.formatting import format_estimate, format_need, format_number, one_line
from workbench.core.tables import Cell, Table, table_of
from workbench.messages import Message
from workbench.quality.budget import Budget, BudgetOrMemory
from workbench.quality.divergence.result import Comparison, Score


def table(comparison: Comparison, budget: BudgetOrMemory) -> Table:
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
        (Message("Size"), lambda model: format_need(model.size_bytes)),
        (Message("Bits"), lambda model: f"{model.bits_per_weight:.2f}"),
        (Message("Memory"), lambda model: format_need(model.memory_bytes) if model.perplexity else ""),
        (Message("Peak memory"), lambda model: format_need(peak) if (peak := model.peak_memory_bytes) else None),
        (Message("KL mean"), lambda model: format_estimate(model.kl_divergence)),
        (Message("KL 99%"), lambda model: format_estimate(model.kl_divergence_p99)),
        (Message("Same top-1"), lambda model: format_estimate(model.top1_agreement, percent=True)),
        (Message("Perplexity"), lambda model: format_estimate(model.perplexity)),
        (Message("Accuracy"), lambda model: format_estimate(model.accuracy, percent=True)),
        (Message("Macro-F1"), lambda model: format_number(model.macro_f1, ".3f")),
        (Message("Prefill/s"), lambda model: format_number(model.prefill_tokens_per_second, ",.0f")),
        (Message("Decode/s"), lambda model: format_number(model.decode_tokens_per_second, ",.1f")),
        (Message("Texts/s"), lambda model: format_number(model.texts_per_second, ",.1f")),
    ]
    return table_of(comparison.models, columns)


def changes(comparison: Comparison) -> Table:
    """The texts that a classifier's variants label differently from the baseline."""
    header = [Message("Model"), Message("Text"), Message("Baseline's label"), Message("Its label"), Message("Expected")]
    rows = [
        [model.name, one_line(change.text, 300), change.baseline, change.label, change.expected or ""]
        for model in comparison.models
        for change in model.changed or ()
    ]
    return Table(header, rows)


def advice(comparison: Comparison, budget: BudgetOrMemory) -> Message:
    budget = Budget.of(budget)
    if best := comparison.best(budget):
        if budget:
            return Message("Best within {budget}: {name}.", budget=budget.describe(), name=best.name)
        return Message("Best variant, with no memory budget: {name}.", name=best.name)
    if any(model.fits(budget) for model in comparison.models):
        return Message("No variant that fits gave usable results.")
    return budget.nearest_miss([(model.name, model.memory_bytes, model.size_bytes) for model in comparison.models])


def as_csv(comparison: Comparison, budget: BudgetOrMemory) -> str:
    """Unrounded, under the names that the JSON has."""
    models = comparison.to_dict(budget)["models"]
    header = [name for name in {**models[-1], **models[0]} if name != "changed"]
    return Table(header, ([model.get(name) for name in header] for model in models)).to_csv()


def ranked_scores(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{label} {scores[label]:.2%}" for label in sorted(scores, key=scores.__getitem__, reverse=True))
