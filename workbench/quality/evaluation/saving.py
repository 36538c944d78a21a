"""An evaluation on the user's cases as a saved run."""

from collections.abc import Mapping
from pathlib import PurePath

import msgspec

from workbench.messages import Message
from workbench.quality.budget import Budget
from workbench.quality.evaluation import report
from workbench.quality.evaluation.result import Evaluation, ModelResult
from workbench.runs import Chart, Outcome, Point, SavedRun, Section, record
from workbench.runs.outcome import Mark, flat
from workbench.settings import MB, Settings

_WHAT_P_IS = Message(
    "p is how often chance alone would give such a gap. With more than two models it is raised, since some pair "
    "would differ by luck. Below 0.05, it counts as more than noise."
)


def record_evaluation(
    evaluation: Evaluation,
    budget: Budget,
    settings: Settings,
    inputs: Mapping[str, object],
    earlier: SavedRun | None = None,
) -> SavedRun:
    """`inputs` are what the evaluation's own task does not tell, such as the path of the cases."""
    given = msgspec.structs.asdict(evaluation.task).items()
    task = {name: value for name, value in given if value != () and name not in ("sampling", "require_tool")}
    return record(
        "eval",
        outcome_of(evaluation, budget),
        evaluation.to_dict(budget),
        models=[model.ref for model in evaluation.models],
        settings=settings,
        inputs=task | {name: value for name, value in inputs.items() if value},
        earlier=earlier,
    )


def outcome_of(evaluation: Evaluation, budget: Budget) -> Outcome:
    best, first = evaluation.best(budget), evaluation.models[0]
    alone = Message("{name} passed {passed:,} of {total:,}.", name=first.name, passed=first.passed, total=first.total)
    headline, *pairs = report.verdicts(evaluation, budget) or [alone]
    if evaluation.not_run:
        done = len(evaluation.models)
        counts = {"done": done, "count": done + len(evaluation.not_run)}
        headline = Message("Unfinished: {done} of {count} models. {result}", **counts, result=headline)
    notes = report.notes(evaluation)
    if best and any(model is not best and model.passed == best.passed for model in evaluation.models):
        notes.append(Message("Of models that pass equally many, the best is the one that takes least memory."))
    tests = Section(Message("The best against each of the others"), [], [[pair] for pair in pairs], _WHAT_P_IS)
    return Outcome(
        headline=headline,
        verdicts=_against_the_rest(evaluation, best) if best else [],
        sections=[Section.of(report.table(evaluation, budget)), _answers(evaluation), *([tests] if pairs else [])],
        figures=[
            {"name": entry["name"], **flat(entry), "interval_low": low, "interval_high": high}
            for entry in evaluation.to_dict(budget)["models"]
            for low, high in [entry["interval"] or (None, None)]
        ]
        + [{"name": name, "error": "Not run."} for name in evaluation.not_run],
        chart=_chart(evaluation, best, budget),
        warnings=list(report.warnings(evaluation)),
        notes=[*notes, *_files_run(evaluation)],
        best=best.ref if best else None,
    )


def _against_the_rest(evaluation: Evaluation, best: ModelResult) -> list[Message]:
    """The paired tests in at most three sentences. A section has each pair's figures."""
    beaten: list[str] = []
    level: list[str] = []
    better: list[str] = []
    for difference in evaluation.differences():
        first, second = evaluation.models[difference.first], evaluation.models[difference.second]
        if best is first or best is second:
            other = second if best is first else first
            group = level if not difference.significant else beaten if other.passed < best.passed else better
            group.append(other.name)
    sentences = [
        Message("Its lead is more than noise over: {names}.", names=", ".join(beaten)),
        Message(
            "On these cases it is no better, beyond noise, than: {names}. More cases might show a difference.",
            names=", ".join(level),
        ),
        Message("Better by more than noise, but not within the budget: {names}.", names=", ".join(better)),
    ]
    return [sentence for sentence in sentences if sentence.values["names"]]


def _files_run(evaluation: Evaluation) -> list[Message]:
    """A checkpoint runs as the GGUF that Chat makes of it, which is smaller than the size that lists give for it."""
    files = [(model, PurePath(model.path or "").name) for model in evaluation.models]
    return [
        Message("{name} ran as {file}.", name=model.name, file=file)
        for model, file in files
        if file.endswith(".gguf") and not model.ref.endswith(".gguf")
    ]


def _answers(evaluation: Evaluation) -> Section:
    models = report.answering_models(evaluation)
    rows, marks = [], []
    for number in report.disagreements_first(evaluation):
        case, results = evaluation.cases[number], [model.cases[number] for model in models]
        rows.append([case.prompt, *report.compared_answers(case, results, evaluation.task.ignore_case)])
        signs: list[Mark] = ["good" if result.passed else "bad" for result in results]
        marks.append(["", "", *signs])
    header = [Message("Prompt"), Message("Expected"), *(model.name for model in models)]
    caption = Message("First the cases on which the models disagree, then those that all fail, then the rest.")
    return Section(Message("Answers side by side"), header, rows, caption, marks)


def _chart(evaluation: Evaluation, best: ModelResult | None, budget: Budget) -> Chart:
    points = []
    for model in evaluation.models:
        size = model.peak_memory_bytes if budget.memory else model.size_bytes
        if size and model.pass_rate is not None:
            role = Point.role_of(best=model is best, fits=model.fits(budget))
            points.append(
                Point(model.name, size / MB, model.pass_rate, model.interval, role=role, speed=model.cases_per_second)
            )
    limit = budget.memory or budget.size
    return Chart(
        Message("Peak memory (MB)") if budget.memory else Message("File size (MB)"),
        Message("Cases passed"),
        points,
        limit and limit / MB,
        percent=True,
        speed_title=Message("Cases/s"),
        caption=Message(
            "Higher is better. ★ is the best, and a hollow point is over the budget. "
            "A thin line spans the 95% interval."
        ),
    )
