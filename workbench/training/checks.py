"""Faults in the cases, named before any training starts."""

from collections import defaultdict
from collections.abc import Sequence

from workbench.cases.checks import passes
from workbench.cases.task import Case
from workbench.core.formatting import format_bytes, one_line
from workbench.core.machine import available_memory
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message

_NAMED = 5


def check_cases(cases: Sequence[Case]) -> list[Message]:
    """Raises for cases that cannot be learned from, and warns of those that contradict each other."""
    if empty := [number for number, case in enumerate(cases, 1) if not case.prompt.strip()]:
        raise WorkbenchError("These cases have an empty prompt: {cases}. Fill or remove them.", cases=_some(empty))
    if vague := [number for number, case in enumerate(cases, 1) if case.check == "regex"]:
        raise WorkbenchError(
            "These cases give a pattern, and no answer to learn: {cases}. Write their answers out.", cases=_some(vague)
        )
    if any(turn.pictures for case in cases for turn in case.messages):
        raise WorkbenchError("Some cases hold pictures, and training takes only text. Remove them.")
    by_question = defaultdict(list)
    for number, case in enumerate(cases, 1):
        by_question[tuple(" ".join(turn.content.split()) for turn in case.messages)].append(number)
    clashes = [numbers for numbers in by_question.values() if _disagree([cases[number - 1] for number in numbers])]
    warnings = [
        Message(
            "Cases {cases} ask the same and expect different answers: '{prompt}'.",
            cases=_some(numbers),
            prompt=one_line(cases[numbers[0] - 1].prompt, 60),
        )
        for numbers in clashes[:_NAMED]
    ]
    if len(clashes) > _NAMED:
        warnings.append(Message("{count:,} more prompts have answers that differ.", count=len(clashes) - _NAMED))
    return warnings


def refuse_long(cases: Sequence[Case], lengths: Sequence[int], limit: int) -> None:
    """`lengths` are the cases' tokens."""
    if long := [case for case, length in zip(cases, lengths, strict=True) if length > limit]:
        raise LimitError(
            "Cases over the model's limit of {limit:,} tokens: {count:,}. Shorten or remove them: {prompts}",
            limit=limit,
            count=len(long),
            prompts=", ".join(f"'{one_line(case.prompt, 40)}'" for case in long[:_NAMED]),
        )


def check_memory(needed: int) -> None:
    if needed > (free := available_memory()):
        raise LimitError(
            "Training this model needs about {needed} of memory, and {free} is free. "
            "Choose a smaller base, or train on a larger machine and copy the file.",
            needed=format_bytes(needed),
            free=format_bytes(free),
        )


def _disagree(cases: Sequence[Case]) -> bool:
    answer, declines = cases[0].answer_turn(), cases[0].check == "declines"
    return not all(passes(case, answer.content, answer.tool_calls, declined=declines) for case in cases[1:])


def _some(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers[:_NAMED])) + (", …" if len(numbers) > _NAMED else "")
