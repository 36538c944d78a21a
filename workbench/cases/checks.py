"""The checks: what each takes as the expected answer, and whether a reply passes it."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import regex
from msgspec.structs import replace

from workbench.cases.task import CHECKS, Case, Check
from workbench.core.nesting import parse_json
from workbench.errors import WorkbenchError
from workbench.prompts.messages import ToolCall

_CODE_FENCE = re.compile(r"\A```\w*\s(.*)```\Z", re.DOTALL)
_STARTS_AS_JSON = re.compile(r"""\{\s*["'“}]|\[\s*[\[{"]""")
_REGEX_SECONDS = 1.0
NOT_THERE = object()
"""Stands for text that is not JSON, and for a field that an object lacks. It equals no JSON value."""


def check_named(name: str) -> Check:
    for check in CHECKS:
        if name.strip().casefold() == check:
            return check
    raise WorkbenchError(
        "There is no check called '{check}'. Choose from {checks}.", check=name[:40], checks=", ".join(CHECKS)
    )


def usual_check(expected: object, *, fields: Sequence[str], tool_names: Sequence[str], has_schema: bool) -> Check:
    """The check for a case that names none. A spreadsheet's cell holds JSON as text, and means the same by it."""
    if tool_names and (expected in (None, "", [], "[]", *tool_names) or _as_calls(_from_cell(expected))):
        return "tool"
    if expected in (None, ""):
        return "declines"
    if fields:
        return "fields"
    is_text = isinstance(expected, str) and not _STARTS_AS_JSON.match(expected)
    return "exact" if is_text and not has_schema and not isinstance(_parse(expected), list) else "json"


def prepare_expected(expected: object, check: Check, fields: Sequence[str], tool_names: Sequence[str]) -> Any:
    """The expected answer in the form that `passes` takes, or an error if no reply could be judged by it."""
    if check == "tool":
        return _expected_calls(expected, tool_names)
    if check == "declines":
        return ""
    if expected is None or expected == "":
        raise WorkbenchError("It has no expected answer. Add one, or remove the case.")
    if check == "contains":
        parts = _parse(expected) if isinstance(expected, str) else expected
        texts = [_as_text(part) for part in parts] if isinstance(parts, list) else [_as_text(expected)]
        if not (texts and all(texts)):
            raise WorkbenchError("It has no expected answer. Add one, or remove the case.")
        return texts
    if check == "regex":
        try:
            return re.compile(_as_text(expected)).pattern
        except (re.error, OverflowError, RecursionError) as error:
            raise WorkbenchError("Its regular expression is not valid: {reason}.", reason=str(error)) from error
    if check == "exact":
        return _as_text(expected)
    value = _from_cell(expected)
    if check == "fields":
        if not (isinstance(value, dict) and value):
            raise WorkbenchError("To compare fields, its expected answer must be a JSON object that has them.")
        if lacking := [name for name in fields if field_of(value, name) is NOT_THERE]:
            raise WorkbenchError("Its expected answer has no field '{field}'. Check the name.", field=lacking[0][:60])
    return value


def for_quotation(case: Case) -> Case:
    """The case, for an answer that cites a document. That is a whole sentence, so it need only hold an exact text."""
    if case.check != "exact":
        return case
    return replace(
        case, check="contains", expected=[case.expected], alternatives=tuple([one] for one in case.alternatives)
    )


def passes(
    case: Case, text: str, calls: Sequence[ToolCall] = (), *, ignore_case: bool = False, declined: bool = False
) -> bool:
    """A best guess that the model `declined` is judged like any other answer, unless no answer is the right one."""
    if case.check == "declines" or (declined and case.check == "tool" and not case.expected):
        return declined
    if case.alternatives:
        return any(passes(one, text, calls, ignore_case=ignore_case) for one in case.each_accepted())

    def plain(value: Any) -> Any:
        return comparable(value, ignore_case)

    text = text.strip()
    match case.check:
        case "exact":
            return bool(plain(text) == plain(case.expected))
        case "contains":
            return all(plain(part) in plain(text) for part in case.expected)
        case "regex":
            return _finds(case.expected, text, ignore_case)
        case "json":
            answer = parse_answer(text)
            # A cell cannot say whether 17 is a number or a text, and spreadsheets save true as TRUE.
            if isinstance(answer, bool):
                return json.dumps(answer) == case.expected_text.casefold()
            if isinstance(answer, str):
                return bool(plain(answer) == plain(case.expected_text))
            return bool(plain(answer) == plain(case.expected))
        case "fields":
            answer = parse_answer(text)
            names = case.fields or case.expected
            return all(plain(field_of(answer, name)) == plain(field_of(case.expected, name)) for name in names)
    left = [(call.name, plain(parse_answer(call.arguments or "{}"))) for call in calls]
    # In any order. Calls whose arguments are given go first, since those without would match their replies too.
    for wanted in sorted(case.expected, key=lambda call: "arguments" not in call):
        named = [call for call in left if call[0] == wanted["name"]]
        matches = [call for call in named if "arguments" not in wanted or call[1] == plain(wanted["arguments"])]
        if not matches:
            return False
        left.remove(matches[0])
    return not left


def _finds(pattern: str, text: str, ignore_case: bool) -> bool:
    """The regex package reads what `re` reads, and can be given a time limit."""
    try:
        return bool(regex.search(pattern, text, regex.IGNORECASE if ignore_case else 0, timeout=_REGEX_SECONDS))
    except TimeoutError:
        raise WorkbenchError(
            "Its regular expression took over a second on this answer. Avoid a repeat inside a repeat, as in (a+)+."
        ) from None


def comparable(value: Any, ignore_case: bool) -> Any:
    """A value for which == means JSON's equality. Python's own takes true for 1."""
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value).replace("\xa0", " ")  # as text copied from a web page has
        return text.casefold() if ignore_case else text
    if isinstance(value, dict):
        return {key: comparable(item, ignore_case) for key, item in value.items()}
    if isinstance(value, list):
        return [comparable(item, ignore_case) for item in value]
    return (value,) if isinstance(value, bool) else value


def field_of(value: object, name: str) -> object:
    """`address.city` names a field inside another, unless there is a field with that very name."""
    if not isinstance(value, dict):
        return NOT_THERE
    if name in value:
        return value[name]
    outer, dot, inner = name.partition(".")
    return field_of(value.get(outer), inner) if dot else NOT_THERE


def parse_answer(text: str) -> Any:
    """A reply that is nested too deeply is simply wrong, where such a case is an error in the file."""
    try:
        return _parse(text)
    except WorkbenchError:
        return NOT_THERE


def _parse(text: object) -> Any:
    try:
        return parse_json(_CODE_FENCE.sub(r"\1", str(text)))
    except ValueError:
        return NOT_THERE


def _from_cell(expected: object) -> Any:
    if not isinstance(expected, str):
        return expected
    if (value := _parse(expected)) is not NOT_THERE:
        return value
    if _STARTS_AS_JSON.match(expected):
        raise WorkbenchError(
            "Its expected answer starts as JSON but is not valid JSON. "
            "Correct it, with straight double quotes, or choose the exact check."
        )
    return expected


def _as_text(expected: object) -> str:
    return expected if isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)


def _as_calls(value: object) -> list[dict[str, Any]] | None:
    """One call or several, each as its name and arguments or in OpenAI's form. None if it is something else."""
    if isinstance(value, Mapping) and "tool_calls" in value:
        value = value["tool_calls"]
    calls = []
    for entry in value if isinstance(value, list) else [value]:
        call = entry.get("function", entry) if isinstance(entry, Mapping) else None
        if not (isinstance(call, Mapping) and "name" in call and set(call) <= {"name", "arguments", "id", "type"}):
            return None
        calls.append({"name": call["name"]})
        if "arguments" in call:
            calls[-1]["arguments"] = _from_cell(call["arguments"] or {})
    return calls


def _expected_calls(expected: object, tool_names: Sequence[str]) -> list[dict[str, Any]]:
    if not tool_names:
        raise WorkbenchError("It expects a tool call, but there are no tools. Give some.", flags="--tools FILE")
    value = [] if expected in (None, "") else _from_cell(expected)
    calls = _as_calls({"name": value} if isinstance(value, str) else value)
    if calls is None:
        raise WorkbenchError(
            "Its expected answer is not a tool call. Write a tool's name, or a call such as {example}.",
            example='{"name": "get_weather", "arguments": {"city": "Oslo"}}',
        )
    for call in calls:
        if call["name"] not in tool_names:
            raise WorkbenchError("It expects a call of '{tool}', which is not among the tools.", tool=call["name"])
    return calls
