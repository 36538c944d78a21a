"""An answer as named values, whether it is a label, a JSON object or a tool call."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from workbench.cases.task import Case
from workbench.core.nesting import parse_json
from workbench.errors import WorkbenchError

Path = tuple[str, ...]
"""The keys that lead to a value. The empty path is an answer that is no object."""
Fields = dict[Path, Any]

SURELY_COPIED = 0.95
"""If the prompts spell out this share of a field's values, it is a piece of the prompt even if its values recur."""
# Values are labels if at most this share of the cases has one that no other case has.
_MOST_UNIQUE = 0.25


def expected_fields(case: Case) -> Fields:
    if case.check == "declines":
        return {}
    if case.check == "tool" and len(case.expected) <= 1:
        return dict(_leaves(case.expected[0], ())) if case.expected else {}
    return dict(_leaves(case.expected, ()))


def answered_fields(case: Case, answer: str) -> Fields:
    """The fields of an answer as an evaluation records it."""
    with suppress(ValueError, WorkbenchError):
        if case.check == "tool":
            name, _, arguments = answer.partition("(")
            return dict(_leaves({"name": name, "arguments": parse_json(arguments[:-1] or "{}")}, ()))
        if case.check in ("json", "fields"):
            return dict(_leaves(parse_json(answer), ()))
    return {(): answer.strip()}


def spell(value: Any) -> str:
    """Equal values are spelled alike, so lists can be counted too, and true is not 1."""
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def are_labels(values: Sequence[Any]) -> bool:
    counts = Counter(map(spell, values))
    return sum(count == 1 for count in counts.values()) <= _MOST_UNIQUE * len(values)


def label_path(cases: Sequence[Case]) -> Path | None:
    """The field that sorts the cases into kinds, such as an intent: the first that all have, with values that recur.

    A field that the prompts spell out is passed over, since the next prompt may spell a new value.
    """
    solved = [(case.prompt.casefold(), fields) for case in cases if (fields := expected_fields(case))]
    for path in solved[0][1] if solved else ():
        if all(path in fields for _, fields in solved):
            values = [fields[path] for _, fields in solved]
            spelled = sum(str(fields[path]).casefold() in prompt for prompt, fields in solved)
            is_copied = path and spelled >= SURELY_COPIED * len(solved) and cases[0].check != "tool"
            if are_labels(values) and len(set(map(spell, values))) > 1 and not is_copied:
                return path
    return None


def labels_of(cases: Sequence[Case], path: Path | None) -> list[str]:
    """Each case's label as text. It is empty for a case that has none."""
    values = [expected_fields(case).get(path, "") if path is not None else "" for case in cases]
    return [value if isinstance(value, str) else spell(value) for value in values]


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, Mapping) and (value or path == ("arguments",)):
        for key, inner in value.items():
            yield from _leaves(inner, (*path, key))
    else:
        yield path, value
