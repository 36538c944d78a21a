"""A JSON schema as llguidance is given it: reworded wherever its own reading allows a wrong value or has a dead end."""

import json
from collections.abc import Iterable
from typing import Any

_MONTH_AND_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_MULTIPLE_OF_FOUR = "(0[48]|[2468][048]|[13579][26])"
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DATE = f"({_YEAR}-({_MONTH_AND_DAY})|([0-9]{{2}}{_MULTIPLE_OF_FOUR}|{_MULTIPLE_OF_FOUR}00)-02-29)"
# The keywords whose values are schemas, and those whose values map names to schemas.
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def for_grammar(schema: Any) -> Any:
    if isinstance(schema, list):
        return [for_grammar(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    schema = schema | {name: for_grammar(schema[name]) for name in _HOLD_SCHEMAS if name in schema}
    for name in _NAME_SCHEMAS:
        if isinstance(schema.get(name), dict):
            schema[name] = {key: for_grammar(part) for key, part in schema[name].items()}
    if schema.get("format") in ("date", "date-time"):  # llguidance gives every year a 29 February
        schema.setdefault("pattern", f"^{_DATE}")
    if isinstance(schema.get("patternProperties"), dict) and isinstance(schema.get("properties"), dict):
        _fold_spent_patterns(schema)
    return schema


def _fold_spent_patterns(schema: dict[str, Any]) -> None:
    """A pattern that only the named properties match would let a reply begin a further key, with none to write."""
    import regex

    named = schema["properties"]
    for pattern in [pattern for pattern in schema["patternProperties"] if _matches_only(pattern, named)]:
        part = schema["patternProperties"].pop(pattern)
        named |= {name: {"allOf": [own, part]} for name, own in named.items() if regex.search(pattern, name, timeout=1)}
    if not schema["patternProperties"]:
        del schema["patternProperties"]


def _matches_only(pattern: str, names: Iterable[str]) -> bool:
    from llguidance import LLMatcher, LLTokenizer

    if not (names and pattern.startswith("^") and pattern.endswith("$")):
        return False
    body = pattern[1:-1].replace("$|^", "|").replace(r"\/", "/").replace("/", r"\/")
    matcher = LLMatcher(
        LLTokenizer("byte"), f"start: KEY\nKEY: /{body}/ & ~({' | '.join(map(json.dumps, names))})", log_level=0
    )
    if matcher.is_error():  # compiling the whole schema will say what is wrong
        return False
    matcher.compute_bitmask()
    return bool(matcher.is_error())
