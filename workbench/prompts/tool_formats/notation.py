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
from workbench.prompts.grammar_schema import DISTINCT, for_grammar, parts_of
from workbench.prompts.lark import Member, Rules, literal
from workbench.prompts.messages import Tool
from workbench.prompts.schema_parts import Schema, keywords, listed_values
from workbench.prompts.tool_formats import schemas
from workbench.prompts.tool_formats.schemas import Arguments, Root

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
    """Adds the rules for the values in one schema to a grammar."""

    def __init__(self, rules: Rules, notation: Notation, root: Root, *, in_order: bool = False) -> None:
        self._rules, self._notation, self._root, self._in_order = rules, notation, root, in_order
        self._comma = literal(notation.comma)
        self._names: dict[str, str] = {}

    def members(self, schema: Schema, key: Callable[[str], str]) -> str:
        """All that stands between an object's brackets."""
        members = schemas.members(schema)
        other = None
        if (part := schema.get("additionalProperties", True)) is not False and not (members and self._notation.string):
            named = "".join(f" & ~{self._notation.key(name)}" for name, _, _ in members)
            any_key = self._rules.terminal(self._notation.any_key + named) if named else self._notation.any_key
            other = f"{any_key} {self.value(part)}"
        written = [Member(name, f"{key(name)} {self.value(part)}", required) for name, part, required in members]
        if self._in_order:
            return self._rules.in_order(written, self._comma, other)
        return self._rules.in_any_order(written, self._comma, other, within=schema)

    def value(self, schema: Schema | bool) -> str:
        text = json.dumps(schema)
        # llguidance holds a JSON value better by itself, unless there is a set in it, or an order to set free.
        own = (DISTINCT, "$ref") if self._in_order else (DISTINCT, "$ref", "properties")
        if not self._notation.string and not any(f'"{keyword}"' in text for keyword in own):
            return self._rules.add(self._root.as_json(schema if isinstance(schema, dict) else {}))
        if text not in self._names:
            self._names[text] = name = self._rules.new_name()  # before its body, which may refer to it
            self._rules.define(name, lark.either(map(self._alternative, self._root.alternatives(schema))))
        return self._names[text]

    def _alternative(self, schema: Schema) -> str:
        kind, used = schema.get("type"), keywords(schema)
        if not self._notation.string and kind not in ("object", "array"):
            return self._rules.add(self._root.as_json(schema))
        if not used:
            return self.value({"type": ["string", "number", "boolean", "null", "array", "object"]})
        if values := listed_values(schema):
            return lark.either(map(self._exactly, values))
        if self._notation.string and (lengths := schemas.string_lengths(schema)):
            return self._rules.terminal(self._notation.string(lengths))
        if used == {"type"} and kind in ("boolean", "null"):
            return WORDS["null"] if kind == "null" else lark.either([WORDS["true"], WORDS["false"]])
        if kind == "object" and (used <= schemas.PLAIN_OBJECT if self._in_order else schemas.is_plain_object(schema)):
            return f'"{{" {self.members(schema, self._notation.key)} "}}"'
        if kind == "array" and used <= {"type", "items", "minItems", "maxItems"}:
            return f'"[" {self._items(schema)} "]"'
        return self._rules.add(self._root.as_json(schema))

    def _items(self, schema: Schema) -> str:
        item = schema.get("items", True)
        if not self._root.alternatives(item) or schema.get("maxItems") == 0:
            return '""'
        if DISTINCT in schema and (values := self._root.few_values(item)):
            written = [Member(json.dumps(value), self.value({"const": value}), False) for value in values]
            return self._rules.in_any_order(written, self._comma, within=schema)
        return self._rules.repeated(self.value(item), self._comma, schema.get("minItems", 0), schema.get("maxItems"))

    def _exactly(self, value: Any) -> str:
        if isinstance(value, str):
            return self._notation.exact_string(value)
        return WORDS.get(json.dumps(value)) or self._rules.add(lark.json_value({"const": value}))


def json_values(rules: Rules, root: Root) -> ValueRules:
    return ValueRules(rules, _JSON, root)


def json_arguments(rules: Rules, tool: Tool) -> str:
    """With their braces. With a rule that spans several, they keep the schema's order."""
    arguments = Arguments(tool)
    if not arguments.is_plain:
        return rules.add(arguments.as_json(arguments.schema))
    return rules.add(f'"{{" {json_values(rules, arguments).members(arguments.top_level(), _JSON.key)} "}}"')


def json_answer(rules: Rules, schema: Schema) -> str:
    """A reply's format, with properties in the schema's order."""
    root = Root(for_grammar(schema))
    if not any(DISTINCT in part for part in parts_of(root.schema)):
        return rules.add(root.as_json(root.schema))
    return ValueRules(rules, _JSON, root, in_order=True).value(root.schema)


def named_call(
    rules: Rules, notation: Notation, tools: Sequence[Tool], brackets: str, key: Callable[[str], str]
) -> str:
    """One call to any of the tools: its name, then its arguments between the two `brackets`."""
    calls = []
    for tool in tools:
        arguments = Arguments(tool)
        members = ValueRules(rules, notation, arguments).members(arguments.top_level(), key)
        calls.append(f"{literal(tool.name + brackets[0])} {members} {literal(brackets[1])}")
    return rules.add(lark.either(calls))
