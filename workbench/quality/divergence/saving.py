"""A comparison as a saved run."""

import math
from collections.abc import Mapping
from pathlib import Path

from workbench.messages import Message
from workbench.quality.budget import Budget
from workbench.quality.divergence import report
from workbench.quality.divergence.result import Comparison, Score
from workbench.quality.divergence.scoring import Estimate
from workbench.quality.samples import SAMPLE_PASSAGE, SAMPLE_SENTENCES
from workbench.runs import Chart, Outcome, Point, SavedRun, Section, record
from workbench.runs.outcome import flat
from workbench.settings import MB, Settings

_NOISE = 1.96  # standard errors; chance alone passes it one time in twenty
_HOW_TO_READ = Message(
    "Lower is better. ★ is the best, and a hollow point is over the budget. "
    "KL divergence is how far a model's predictions are from the first model's, and 0 is no difference."
)


def record_comparison(
    comparison: Comparison, budget: Budget, settings: Settings, inputs: Mapping[str, object]
) -> SavedRun:
    """`inputs` are the arguments that `compare` was given by name, with `text` as a path or None."""
    shipped = SAMPLE_SENTENCES if comparison.kind == "classifier" else SAMPLE_PASSAGE
    return record(
        "compare",
        outcome_of(comparison, budget),
        comparison.to_dict(budget),
        models=[model.ref for model in comparison.models],
        settings=settings,
        inputs={**inputs, "text": Path(str(inputs.get("text") or shipped))},
        prefer_checkpoint=True,
    )


def outcome_of(comparison: Comparison, budget: Budget) -> Outcome:
    best, sections = comparison.best(budget), [Section.of(report.table(comparison, budget))]
    if comparison.kind == "classifier":
        changes = report.changes(comparison)
        unchanged = None if changes.rows else Message("No text changed its label.")
        sections.append(Section.of(changes, Message("Texts whose label changed"), unchanged))
    return Outcome(
        headline=report.advice(comparison, budget),
        verdicts=_verdicts(comparison, best, budget) if best else [],
        sections=sections,
        figures=[{"name": model["name"], **flat(model)} for model in comparison.to_dict(budget)["models"]],
        chart=_chart(comparison, best, budget),
        warnings=comparison.warnings(),
        notes=comparison.notes,
        best=best.ref if best and comparison.kind == "language model" else None,
    )


def _verdicts(comparison: Comparison, best: Score, budget: Budget) -> list[Message]:
    """Treats the two figures as independent. They come from one text and rise together, so this errs towards doubt."""
    if best is comparison.models[0] and not best.accuracy:
        return [Message("It is the baseline, which loses nothing by definition.")]
    rivals = [model for model in _measured(comparison) if model is not best and model.fits(budget)]
    rivals = [model for model in rivals if model is not comparison.models[0] or budget]
    if not rivals:
        return []
    ours = _quality(best)
    nearest = min(rivals, key=lambda model: abs(_quality(model).value - ours.value))
    theirs = _quality(nearest)
    if abs(ours.value - theirs.value) > _NOISE * math.hypot(ours.error, theirs.error):
        return [Message("Its lead over the next best, {name}, is more than noise.", name=nearest.name)]
    return [Message("Its lead over {name} may be noise. More text could tell them apart.", name=nearest.name)]


def _chart(comparison: Comparison, best: Score | None, budget: Budget) -> Chart:
    by_file = comparison.kind == "classifier" or (budget.size is not None and budget.memory is None)
    limit = budget.memory or budget.size

    def point(model: Score) -> Point:
        value, error = _quality(model)
        interval = (value - error, value + error) if error > 0 else None
        role = Point.role_of(best=model is best, fits=model.fits(budget))
        size = model.size_bytes if by_file else model.memory_bytes
        speed = model.texts_per_second or model.decode_tokens_per_second
        return Point(model.name, size / MB, value, interval, role=role, speed=speed)

    has_labels = comparison.models[0].accuracy is not None
    return Chart(
        Message("Stored size (MB)") if by_file else Message("Memory needed (MB, estimated)"),
        Message("Accuracy") if has_labels else Message("KL divergence (lower is better)"),
        list(map(point, _measured(comparison))),
        limit and limit / MB,
        percent=has_labels,
        speed_title=Message("Texts/s") if comparison.kind == "classifier" else Message("Tokens/s"),
        caption=None if has_labels else _HOW_TO_READ,
    )


def _measured(comparison: Comparison) -> list[Score]:
    return [model for model in comparison.models if math.isfinite(_quality(model).value)]


def _quality(model: Score) -> Estimate:
    return model.accuracy or model.kl_divergence or Estimate(0, 0)
