"""Where a wrong answer differs from the expected one, so that two long JSON texts need not be read side by side."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.cases.checks import NOT_THERE, comparable, field_of, parse_answer
from workbench.cases.task import Case


class Difference(NamedTuple):
    field: str
    expected: Any
    answered: Any
    """Either value may be `NOT_THERE`."""


def differing_fields(case: Case, answer: str, *, ignore_case: bool = False) -> list[Difference]:
    """`answer` is as an evaluation records it. There are none unless both are objects, or calls of the same tools."""
    found = (list(_differences(one, answer, ignore_case)) for one in case.each_accepted())
    return min(found, key=len)


def spell_differences(differences: list[Difference], side: str) -> str:
    """`side` is "expected" or "answered"."""
    values = ((one.field, getattr(one, side)) for one in differences)
    return ", ".join(
        f"{name}: {'—' if value is NOT_THERE else json.dumps(value, ensure_ascii=False)}" for name, value in values
    )


def _differences(case: Case, answer: str, ignore_case: bool) -> Iterator[Difference]:
    if case.check == "tool":
        calls = [line.partition("(") for line in answer.splitlines()]
        if [name for name, _, _ in calls] == [call["name"] for call in case.expected]:
            for call, (name, _, rest) in zip(case.expected, calls, strict=True):
                if "arguments" in call:
                    yield from _compare(name, call["arguments"], parse_answer(rest[:-1] or "{}"), ignore_case)
    elif isinstance(case.expected, dict) and isinstance(given := parse_answer(answer), dict):
        if case.check == "json":
            yield from _compare("", case.expected, given, ignore_case)
        else:
            for name in case.fields or case.expected:
                yield from _compare(name, field_of(case.expected, name), field_of(given, name), ignore_case)


def _compare(path: str, expected: Any, given: Any, ignore_case: bool) -> Iterator[Difference]:
    if isinstance(expected, list) and isinstance(given, list) and len(expected) == len(given):
        expected, given = dict(enumerate(expected)), dict(enumerate(given))
    if isinstance(expected, dict) and isinstance(given, dict):
        for key in {**expected, **given}:
            inner = f"{path}.{key}" if path else str(key)
            yield from _compare(inner, expected.get(key, NOT_THERE), given.get(key, NOT_THERE), ignore_case)
    elif comparable(expected, ignore_case) != comparable(given, ignore_case):
        yield Difference(path, expected, given)
