"""An evaluation as tables and sentences, for the terminal, the page and a spreadsheet."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from workbench.cases.checks import passes
from workbench.cases.differences import differing_fields, spell_differences
from workbench.cases.task import Case
from workbench.core.formatting import format_need, format_number
from workbench.core.tables import Cell, Table, table_of
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.quality.budget import NO_BUDGET, Budget
from workbench.quality.evaluation.result import CaseResult, Difference, Evaluation, ModelResult
from workbench.runs.statistics import spell_p_value


def table(evaluation: Evaluation, budget: Budget = NO_BUDGET) -> Table:
    best, any_declines = evaluation.best(budget), _can_decline(evaluation)

    def verdict(model: ModelResult) -> Cell:
        if model.error:
            return Message("did not finish")
        if not model.fits(budget):
            return Message("too large") if model.size_bytes else Message("size unknown")
        return Message("★ best") if model is best and len(evaluation.models) > 1 else ""

    def interval(model: ModelResult) -> Cell:
        return "{:.0%} – {:.0%}".format(*model.interval) if model.interval else None

    columns: list[tuple[Message, Callable[[ModelResult], Cell]]] = [
        (Message("Model"), lambda model: model.name),
        (Message("Verdict"), verdict),
        (Message("Passed"), lambda model: None if model.error else f"{model.passed:,} / {model.total:,}"),
        (Message("Wrong"), lambda model: model.wrong if any_declines and not model.error else None),
        (Message("Declined"), lambda model: model.declined if any_declines and not model.error else None),
        (Message("Pass rate"), lambda model: format_number(model.pass_rate, ".0%")),
        (Message("95% interval"), interval),
        (Message("Size"), lambda model: format_need(model.size_bytes) if model.size_bytes else None),
        (Message("Peak memory"), lambda model: format_need(peak) if (peak := model.peak_memory_bytes) else None),
        (Message("Median, s"), lambda model: format_number(model.median_seconds, ".2f")),
        (Message("Slowest, s"), lambda model: format_number(model.slowest_seconds, ".2f")),
        (Message("Cases/s"), lambda model: format_number(model.cases_per_second, ",.1f")),
    ]
    return table_of(evaluation.models, columns)


def _can_decline(evaluation: Evaluation) -> bool:
    return any(case.declined or case.confidence is not None for model in evaluation.models for case in model.cases)


def compared_answers(case: Case, results: Sequence[CaseResult], ignore_case: bool = False) -> list[Cell]:
    """The expected answer, and then each that was given. Of a wrong object, only the fields that differ are shown."""
    found = [[] if one.passed else differing_fields(case, one.answer, ignore_case=ignore_case) for one in results]
    cells: list[Cell] = []
    for result, differences in zip(results, found, strict=True):
        answer = spell_differences(differences, "answered") or result.answer
        cells.append(result.error or (Message("(declined) {answer}", answer=answer) if result.declined else answer))
    expected: Cell = case.expected_text or (Message("to decline") if case.check == "declines" else Message("no call"))
    if any(found) and all(differences or one.passed for one, differences in zip(results, found, strict=True)):
        by_field = {one.field: one for differences in found for one in differences}
        expected = spell_differences(list(by_field.values()), "expected")
    return [expected, *cells]


def verdicts(evaluation: Evaluation, budget: Budget = NO_BUDGET) -> list[Message]:
    """Which model is best, and for each of the others whether it really differs from that one."""
    best = evaluation.best(budget)
    if best is None:
        if any(model.fits(budget) and not model.error for model in evaluation.models):
            return [Message("No case was passed. Read the answers: the check may be stricter than you meant.")]
        return [_nothing_fits(evaluation, budget)]
    if len(evaluation.models) == 1:
        return []
    values = {"name": best.name, "passed": best.passed, "total": best.total}
    if not budget:
        lines = [Message("Best: {name}, with {passed:,} of {total:,}.", **values)]
    else:
        lines = [
            Message("Best within {budget}: {name}, with {passed:,} of {total:,}.", budget=budget.describe(), **values)
        ]
    for difference in evaluation.differences():
        if best is evaluation.models[difference.first] or best is evaluation.models[difference.second]:
            lines.append(_in_words(evaluation, difference))
    return lines


def _nothing_fits(evaluation: Evaluation, budget: Budget) -> Message:
    measured = [model for model in evaluation.models if not model.error]
    sizes = [(model.name, model.peak_memory_bytes, model.size_bytes) for model in measured]
    return budget.nearest_miss(sizes)


def _in_words(evaluation: Evaluation, difference: Difference) -> Message:
    sides = [(difference.only_first, difference.first), (difference.only_second, difference.second)]
    (wins, ahead), (losses, behind) = sorted(sides, key=lambda side: -side[0])
    names = {"ahead": evaluation.models[ahead].name, "behind": evaluation.models[behind].name}
    if not wins:
        return Message("{ahead} and {behind} pass the very same cases.", **names)
    p_value = spell_p_value(difference.p_value)
    counts = Message("only the first passes {wins:,}, only the second {losses:,}", wins=wins, losses=losses)
    if difference.significant:
        return Message(
            "{ahead} beats {behind} by more than noise: {counts} ({p_value}).", **names, counts=counts, p_value=p_value
        )
    return Message(
        "These cases cannot tell {ahead} from {behind}: {counts}, which could be noise ({p_value}).",
        **names,
        counts=counts,
        p_value=p_value,
    )


def warnings(evaluation: Evaluation) -> Iterator[Message]:
    """What was left out, and what kept a model from passing, other than a wrong answer."""
    if evaluation.not_run:
        yield Message("These models have not been run: {names}.", names=", ".join(evaluation.not_run))
    if evaluation.columns.unused:
        yield evaluation.columns.describe()
    for model in evaluation.models:
        if model.error:
            yield Message("{name} could not be run. {reason}", name=model.name, reason=model.error)
            continue
        if errors := [case.error for case in model.cases if case.error]:
            yield Message(
                "Cases that {name} could not answer, which count as failed: {count:,}. {reason}",
                name=model.name,
                count=len(errors),
                reason=errors[0],
            )
        failed = [pair for pair in zip(evaluation.cases, model.cases, strict=True) if not pair[1].passed]
        if cut := sum(result.finish_reason == "length" for _, result in failed):
            yield Message(
                "Failed answers of {name} that were cut off by the limit on tokens: {count:,}.",
                name=model.name,
                count=cut,
            )
        near = [_fails_only_by_case(case, result) for case, result in failed]
        if any(near):
            yield Message(
                "Answers of {name} that fail only by letter case: {count:,}.", name=model.name, count=sum(near)
            )


def notes(evaluation: Evaluation) -> list[Message]:
    """How to read the figures."""
    lines = []
    if evaluation.columns.prompt and not evaluation.columns.unused:
        lines.append(evaluation.columns.describe())
    lines.append(Message("The interval is where the pass rate on many more such cases would likely lie."))
    if _can_decline(evaluation):
        lines.append(
            Message("Wrong counts the mistakes that the model stood by. A declined best guess may still be right.")
        )
    if (together := max(model.concurrency or 1 for model in evaluation.models)) > 1:
        lines.append(
            Message("Times are for one case while up to {count} ran at once. Alone, each is quicker.", count=together)
        )
    if any(model.peak_memory_bytes for model in evaluation.models):
        lines.append(Message("Peak memory was measured, and is that of the engine's process alone."))
        lines.append(Message("A smaller context lowers it."))
    return lines


def disagreements_first(evaluation: Evaluation) -> list[int]:
    """The cases' places, counting from 0."""
    models = answering_models(evaluation)

    def rank(number: int) -> tuple[bool, bool, bool]:
        results = [model.cases[number] for model in models if not model.error]
        outcomes = {result.passed for result in results}
        return len(outcomes) < 2, outcomes == {True}, len({result.answer for result in results}) < 2

    return sorted(range(len(evaluation.cases)), key=rank)


def as_csv(evaluation: Evaluation) -> str:
    """A row for each answer of each model, whole and unrounded."""
    header = ["case", "prompt", "expected", "check", "model", "answer", "passed", "seconds", "error", "declined"]
    rows: list[list[Cell]] = []
    for number, case in enumerate(evaluation.cases):
        for model in evaluation.models:
            result = model.cases[number]
            answered: list[Cell] = [result.answer, int(result.passed), result.seconds, str(result.error or "")]
            answered.append(int(result.declined))
            rows.append([number + 1, case.prompt, case.expected_text, case.check, model.name, *answered])
    rows += [[None, None, None, None, name, None, None, None, "Not run.", None] for name in evaluation.not_run]
    return Table(header, rows).to_csv()


def _fails_only_by_case(case: Case, result: CaseResult) -> bool:
    with suppress(WorkbenchError):
        return not result.error and case.check != "tool" and passes(case, result.answer, ignore_case=True)
    return False


def answering_models(evaluation: Evaluation) -> list[ModelResult]:
    """Those that answered at least one case."""
    return [model for model in evaluation.models if not all(case.error for case in model.cases)]
