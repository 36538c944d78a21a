"""A tool's JSON schema, made ready for a grammar: closed to arguments that it does not name, and taken apart."""

import json
from collections import deque
from typing import Any
from urllib.parse import unquote

from workbench.errors import WorkbenchError
from workbench.prompts import lark
from workbench.prompts.messages import Tool

Schema = dict[str, Any]

_COMBINING = {"$ref", "anyOf", "oneOf", "allOf", "not", "if", "$dynamicRef", "$recursiveRef"}
_NUMERIC = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_KEYWORDS_BY_TYPE = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": _NUMERIC,
    "integer": _NUMERIC,
    "array": {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains", "unevaluatedItems"},
    "object": {
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties", "dependencies", "dependentRequired", "dependentSchemas"),
        "unevaluatedProperties",
    },
}
_GENERAL = {"type", "enum", "const", *_COMBINING}
_ALL_KEYWORDS = _GENERAL.union(*_KEYWORDS_BY_TYPE.values())
PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties"}
_TYPE_NAMES = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    type(None): {"null"},
    list: {"array"},
    dict: {"object"},
}


class Arguments:
    """The schema of one tool's arguments."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        given = {"type": "object", **(tool.parameters or {})}
        if given["type"] != "object":
            raise WorkbenchError(
                "The parameters of the tool {tool} must be of type object.", name="tools", tool=tool.name
            )
        if keywords(given) <= {"type", "required"}:
            given.setdefault("properties", {})
        # Closing a definition would change what these two mean wherever they refer to it.
        text = json.dumps(given)
        self.schema: Schema = _closed(given, definitions='"allOf"' not in text and '"oneOf"' not in text)

    def as_json(self, part: Schema | None = None) -> str:
        """The Lark expression for the arguments, or for the part of them with this schema, written as JSON."""
        if part is None:
            return lark.json_value(self.schema)
        if '"$ref"' not in json.dumps(part):
            return lark.json_value(part)
        whole = {name: value for name, value in self.schema.items() if name != "$id"}
        return lark.json_value({**_relocated(part), "$defs": {"arguments": _relocated(whole)}})

    @property
    def is_plain(self) -> bool:
        """Whether no rule spans several arguments."""
        return keywords(self._outermost()) <= PLAIN_OBJECT

    def _outermost(self) -> Any:
        return self._resolve(self.schema["$ref"]) if keywords(self.schema) == {"type", "$ref"} else self.schema

    def top_level(self) -> Schema:
        """For formats that write each argument by itself, and so cannot hold rules that span several."""
        schema: Schema = self._outermost()
        if others := sorted(keywords(schema) - PLAIN_OBJECT):
            raise WorkbenchError(
                "This model's calls cannot be held to '{keyword}' at the top of the parameters of {tool}. "
                "Move it into a property.",
                name="tools",
                keyword=others[0],
                tool=self._tool.name,
            )
        return schema

    def alternatives(self, schema: Schema | bool) -> list[Schema]:
        """The schemas that a value may have one of, with references followed and lists of types taken apart."""
        found, waiting, followed = [], deque([schema]), set()
        while waiting:
            one = waiting.popleft()
            if one is False:
                continue
            one = {} if one is True else one
            used = keywords(one)
            if used == {"$ref"}:
                if one["$ref"] not in followed:
                    followed.add(one["$ref"])
                    waiting.append(self._resolve(one["$ref"]))
            elif used == {"anyOf"} or (used == {"allOf"} and len(one["allOf"]) == 1):
                waiting += one[used.pop()]
            elif isinstance(one.get("type"), list) and used.isdisjoint({"enum", "const", *_COMBINING}):
                waiting += [{**one, "type": name} for name in one["type"]]
            else:
                found.append(one)
        return found

    def _resolve(self, reference: str) -> Any:
        start, *steps = unquote(reference).split("/")
        if start != "#":
            raise LookupError(reference)
        target: Any = self.schema
        for step in steps:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        return target


def keywords(schema: Schema) -> set[str]:
    """Those of a schema's keywords that rule values out: no titles, and none that are for another type."""
    kind = schema.get("type")
    return schema.keys() & (_GENERAL | _KEYWORDS_BY_TYPE.get(kind, set()) if isinstance(kind, str) else _ALL_KEYWORDS)


def members(schema: Schema) -> list[tuple[str, Schema | bool, bool]]:
    """Each property of an object: its name, its schema and whether it is required."""
    required = dict.fromkeys(schema.get("required", ()), schema.get("additionalProperties", True))
    described = schema.get("properties", {})
    named = described | {name: part for name, part in required.items() if name not in described}
    return [(name, part, name in required) for name, part in named.items() if part is not False or name in required]


def listed_values(schema: Schema) -> list[Any] | None:
    """The values, if the schema does nothing but list them."""
    if keywords(schema) - {"type"} not in ({"enum"}, {"const"}):
        return None
    values, types = schema["enum"] if "enum" in schema else [schema["const"]], schema.get("type")
    allowed = {types} if isinstance(types, str) else types
    return [value for value in values if not allowed or not _TYPE_NAMES[type(value)].isdisjoint(allowed)] or None


def string_lengths(schema: Schema) -> str | None:
    """As a regular expression's `{least,most}`, if the schema asks for nothing but a string of some length."""
    if schema.get("type") != "string" or not keywords(schema) <= {"type", "minLength", "maxLength"}:
        return None
    return f"{{{int(schema.get('minLength', 0))},{int(schema['maxLength']) if 'maxLength' in schema else ''}}}"


def _closed(schema: Any, *, definitions: bool) -> Any:
    """Clients seldom say that only the named properties are wanted, and a small model would make up others."""
    if not isinstance(schema, dict):
        return schema
    closed = dict(schema)
    used = keywords(schema)
    if used & _COMBINING and used - {"type"} not in ({"anyOf"}, {"$ref"}):
        return closed
    for name in ("properties", *(("$defs", "definitions") if definitions else ())):
        if isinstance(schema.get(name), dict):
            closed[name] = {key: _closed(part, definitions=definitions) for key, part in schema[name].items()}
    for name in ("anyOf", "prefixItems"):
        if isinstance(schema.get(name), list):
            closed[name] = [_closed(part, definitions=definitions) for part in schema[name]]
    for name in {"items", "additionalProperties"} & schema.keys():
        closed[name] = _closed(schema[name], definitions=definitions)
    if "properties" in used and used <= PLAIN_OBJECT and set(schema.get("required", ())) <= set(schema["properties"]):
        closed.setdefault("additionalProperties", False)
    return closed


def _relocated(node: Any) -> Any:
    """With its references pointing to where `as_json` puts the whole schema."""
    if isinstance(node, list):
        return [_relocated(item) for item in node]
    if not isinstance(node, dict):
        return node
    moved = {name: _relocated(value) for name, value in node.items()}
    if isinstance(node.get("$ref"), str):
        moved["$ref"] = node["$ref"].replace("#", "#/$defs/arguments", 1)
    return moved
