"""A training as an `Outcome`: before and after, by label and by field, and the mistakes."""

from collections.abc import Iterator

from workbench.core.formatting import format_bytes
from workbench.messages import Message
from workbench.models.file_names import name_some
from workbench.quality.evaluation.report import compared_answers
from workbench.quality.evaluation.result import ModelResult
from workbench.runs import Outcome, Section
from workbench.runs.outcome import Mark, flat
from workbench.runs.statistics import SIGNIFICANCE, spell_p_value, wilson_interval
from workbench.training.result import Training

_FEW_OF_A_LABEL = 8
_FEW_TO_TEST = 30


def outcome_of(training: Training) -> Outcome:
    after, plain = training.after, training.to_dict()
    sections = [_scores(training), _labels(training), _fields(training), *training.taught.sections, _mistakes(training)]
    return Outcome(
        headline=Message(
            "{name} gets {passed:,} of {total:,} right ({rate:.0%}), on cases that it never saw.",
            name=training.path.name,
            passed=after.passed,
            total=after.total,
            rate=after.passed / after.total,
        ),
        verdicts=[_gain(training)],
        sections=[section for section in sections if section.rows],
        figures=[{"when": when, **flat(plain[when])} for when in ("before", "after")],
        warnings=[*training.warnings, *_too_few(training)],
        notes=list(_notes(training)),
        best=str(training.path),
    )


def _gain(training: Training) -> Message:
    before = training.before
    if before.error:
        return Message("There is no score before training. {reason}", reason=before.error)
    values = {"rate": before.passed / before.total, "p": spell_p_value(training.p_value)}
    if training.p_value >= SIGNIFICANCE:
        return Message("A prompt with examples gets {rate:.0%}. The difference may be noise ({p}).", **values)
    return Message("A prompt with examples gets {rate:.0%}. The difference is more than noise ({p}).", **values)


def _scores(training: Training) -> Section:
    def row(when: Message, model: ModelResult) -> list[object]:
        size = format_bytes(model.size_bytes) if model.size_bytes else None
        return [when, model.name, *_share(model.passed, model.total), model.wrong, model.declined, size]

    header = [Message("When"), Message("Model"), Message("Right"), Message("95% interval")]
    header += [Message("Wrong"), Message("Declined"), Message("Size")]
    models = [(Message("Before"), training.before), (Message("After"), training.after)]
    caption = Message("Wrong counts the mistakes that the model stood by. A declined best guess may still be right.")
    return Section(None, header, [row(when, model) for when, model in models if not model.error], caption)


def _share(passed: int, total: int) -> list[str | None]:
    if not total:
        return [None, None]
    low, high = wilson_interval(passed, total)
    return [f"{passed:,}/{total:,} ({passed / total:.0%})", f"{low:.0%}–{high:.0%}"]


def _labels(training: Training) -> Section:
    scores = sorted(training.by_label(), key=lambda score: score.passed / score.total if score.total else 2)
    rows = [[one.label or Message("(no answer)"), one.trained_on, *_share(one.passed, one.total)] for one in scores]
    header = [Message("Label"), Message("Trained on"), Message("Right"), Message("95% interval")]
    return Section(Message("By label"), header, rows)


def _fields(training: Training) -> Section:
    scores = sorted(training.by_field(), key=lambda score: score.f1)
    rows = [[one.field, one.expected, one.given, one.right, f"{one.f1:.2f}"] for one in scores]
    header = [Message("Field"), Message("Expected"), Message("Given"), Message("Right"), "F1"]
    caption = Message("F1 is 1 when every expected value was given, and no other.")
    return Section(Message("By field"), header, rows, caption)


def _mistakes(training: Training) -> Section:
    failed = [pair for pair in zip(training.cases.test, training.after.cases, strict=True) if not pair[1].passed]
    failed.sort(key=lambda pair: (pair[1].declined, -(pair[1].confidence or 0)))
    rows = [[case.prompt, *compared_answers(case, [result])] for case, result in failed]
    marks: list[list[Mark]] = [["", "", "bad"] for _ in rows]
    header = [Message("Prompt"), Message("Expected"), Message("Answer")]
    return Section(Message("Mistakes"), header, rows, Message("First those that it was surest of."), marks)


def _too_few(training: Training) -> Iterator[Message]:
    after = training.after
    if after.total < _FEW_TO_TEST:
        low, high = wilson_interval(after.passed, after.total)
        yield Message(
            "{total} test cases are too few to tell: the true rate may be anywhere from {low:.0%} to {high:.0%}.",
            total=after.total,
            low=low,
            high=high,
        )
    if scarce := [one.label for one in training.by_label() if one.label and one.trained_on < _FEW_OF_A_LABEL]:
        yield Message("These labels need more cases: {labels}.", labels=name_some(scarce))


def _notes(training: Training) -> Iterator[Message]:
    train, validation, test, copies = training.cases
    yield Message(
        "Method: {method}, from {base}. {reason}", method=training.method, base=training.base, reason=training.reason
    )
    yield Message(
        "Cases: {train:,} to train on, {validation:,} to stop on, and {test:,} to test on.",
        train=len(train),
        validation=len(validation),
        test=len(test),
    )
    if copies:
        yield Message("Left out of training as near-copies of test cases: {count:,}.", count=copies)
    if training.before.total < len(test):
        yield Message(
            "The prompt was scored on {count:,} of the test cases, drawn at random.", count=training.before.total
        )
    yield from training.taught.notes
