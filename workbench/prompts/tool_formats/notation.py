"""Grammars for a call's arguments, in any order: as JSON, or with other quotes and keys, as by Gemma 4 and LFM2.

A value whose schema asks for more than these rules can hold, such as a pattern, is written as JSON instead,
where llguidance holds it. `CallReader.copy_arguments` reads both.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.prompts import lark
from workbench.prompts.lark import Rules, literal
from workbench.prompts.messages import Tool
from workbench.prompts.tool_formats import schemas
from workbench.prompts.tool_formats.schemas import Arguments, Schema

BARE_KEY = "[A-Za-z0-9_.-]+"
WORDS = {"true": '("true" | "True")', "false": '("false" | "False")', "null": '("null" | "None")'}


@dataclass(frozen=True, kw_only=True)
class Notation:
    """Each function gives a Lark expression."""

    comma: str
    string: Callable[[str], str] | None
    """Any string of these lengths, such as `{0,}`. None is JSON's own way with all but objects and arrays."""
    exact_string: Callable[[str], str]
    key: Callable[[str], str]
    """A nested object's key, with its colon."""
    any_key: str


_JSON = Notation(
    comma=", ",
    string=None,
    exact_string=lambda text: literal(json.dumps(text, ensure_ascii=False)),
    key=lambda name: literal(json.dumps(name, ensure_ascii=False) + ": "),
    any_key=r'/"([^"\\\x00-\x1f]|\\["\\\x2fbfnrt])*": /',
)


def bare_key(name: str) -> str:
    """Quoted only if it could not be read otherwise."""
    return name if re.fullmatch(BARE_KEY, name) else json.dumps(name, ensure_ascii=False)


class ValueRules:
    """Adds the rules for one tool's arguments to a grammar."""

    def __init__(self, rules: Rules, notation: Notation, tool: Tool) -> None:
        self._rules, self._notation, self._arguments = rules, notation, Arguments(tool)
        self._comma = literal(notation.comma)
        self._names: dict[str, str] = {}

    def arguments(self, key: Callable[[str], str]) -> str:
        """All that stands between the outermost brackets."""
        return self._members(self._arguments.top_level(), key)

    def _members(self, schema: Schema, key: Callable[[str], str]) -> str:
        members = schemas.members(schema)
        other = None
        if (part := schema.get("additionalProperties", True)) is not False and not (members and self._notation.string):
            named = "".join(f" & ~{self._notation.key(name)}" for name, _, _ in members)
            any_key = self._rules.terminal(self._notation.any_key + named) if named else self._notation.any_key
            other = f"{any_key} {self.value(part)}"
        written = [(f"{key(name)} {self.value(part)}", required) for name, part, required in members]
        return self._rules.in_any_order(written, self._comma, other)

    def as_json(self) -> str:
        """The arguments with their braces. With a rule that spans several, they keep the schema's order."""
        if not self._arguments.is_plain:
            return self._arguments.as_json()
        return f'"{{" {self.arguments(self._notation.key)} "}}"'

    def value(self, schema: Schema | bool) -> str:
        text = json.dumps(schema)
        # Only an object with named properties has an order. llguidance holds any other JSON value better by itself.
        if not self._notation.string and '"properties"' not in text and '"$ref"' not in text:
            return self._rules.add(self._arguments.as_json(schema if isinstance(schema, dict) else {}))
        if text not in self._names:
            self._names[text] = name = self._rules.new_name()  # before its body, which may refer to it
            self._rules.define(name, lark.either(map(self._alternative, self._arguments.alternatives(schema))))
        return self._names[text]

    def _alternative(self, schema: Schema) -> str:
        kind, used = schema.get("type"), schemas.keywords(schema)
        if not self._notation.string and kind not in ("object", "array"):
            return self._rules.add(self._arguments.as_json(schema))
        if not used:
            return self.value({"type": ["string", "number", "boolean", "null", "array", "object"]})
        if values := schemas.listed_values(schema):
            return lark.either(map(self._exactly, values))
        if self._notation.string and (lengths := schemas.string_lengths(schema)):
            return self._rules.terminal(self._notation.string(lengths))
        if used == {"type"} and kind in ("boolean", "null"):
            return WORDS["null"] if kind == "null" else lark.either([WORDS["true"], WORDS["false"]])
        if kind == "object" and used <= schemas.PLAIN_OBJECT:
            return f'"{{" {self._members(schema, self._notation.key)} "}}"'
        if kind == "array" and used <= {"type", "items", "minItems", "maxItems"}:
            item, least, most = (
                self.value(schema.get("items", True)),
                schema.get("minItems", 0),
                schema.get("maxItems"),
            )
            return f'"[" {self._rules.repeated(item, self._comma, least, most)} "]"'
        return self._rules.add(self._arguments.as_json(schema))

    def _exactly(self, value: Any) -> str:
        if isinstance(value, str):
            return self._notation.exact_string(value)
        return WORDS.get(json.dumps(value)) or self._rules.add(lark.json_value({"const": value}))


def json_values(rules: Rules, tool: Tool) -> ValueRules:
    return ValueRules(rules, _JSON, tool)


def json_arguments(rules: Rules, tool: Tool) -> str:
    return rules.add(json_values(rules, tool).as_json())


def named_call(
    rules: Rules, notation: Notation, tools: Sequence[Tool], brackets: str, key: Callable[[str], str]
) -> str:
    """One call to any of the tools: its name, then its arguments between the two `brackets`."""
    calls = (
        f"{literal(tool.name + brackets[0])} {ValueRules(rules, notation, tool).arguments(key)} {literal(brackets[1])}"
        for tool in tools
    )
    return rules.add(lark.either(calls))
