"""A JSON schema taken apart for a grammar of our own, and a tool's closed to arguments that it does not name."""

import json
from collections import deque
from typing import Any

from workbench.errors import WorkbenchError
from workbench.prompts import lark
from workbench.prompts.grammar_schema import for_grammar, parts_of
from workbench.prompts.messages import Tool
from workbench.prompts.schema_parts import COMBINING, Schema, branches, keywords, listed_values, resolve

PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties"}


class Root:
    """A whole schema, as `for_grammar` gives it."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def as_json(self, part: Schema) -> str:
        """The Lark expression for a value of this part, written as JSON."""
        return lark.json_value(part | {"$defs": self.schema["$defs"]} if '"$ref"' in json.dumps(part) else part)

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
                    waiting.append(resolve(self.schema, one["$ref"]))
            elif used == {"anyOf"} or (used == {"allOf"} and len(one["allOf"]) == 1):
                waiting += one[used.pop()]
            elif isinstance(one.get("type"), list) and used.isdisjoint({"enum", "const", *COMBINING}):
                waiting += [{**one, "type": name} for name in one["type"]]
            else:
                found.append(one)
        return found

    def few_values(self, schema: Schema | bool) -> list[Any] | None:
        """All the values that fit, if a rule can keep count of them."""
        values: list[Any] = []
        for one in self.alternatives(schema):
            if not (listed := spelled_out(one)):
                return None
            values += listed
        different = list({json.dumps(value): value for value in values}.values())
        return different if len(different) <= lark.PARAMETER_BITS else None


class Arguments(Root):
    """The schema of one tool's arguments."""

    def __init__(self, tool: Tool) -> None:
        given = {"type": "object", **(tool.parameters or {})}
        if given["type"] != "object":
            raise WorkbenchError(
                "The parameters of the tool {tool} must be of type object.", name="tools", tool=tool.name
            )
        schema = for_grammar(given, tool.name)
        if keywords(schema) <= {"type", "properties"} and not schema.get("properties"):
            schema["additionalProperties"] = False  # a tool that takes nothing
        # Closing a definition would shut out the properties that another part adds to it.
        is_extended = any(_is_combined(part) and _refers(part) for part in parts_of(schema))
        definitions = {name: part if is_extended else _closed(part) for name, part in schema["$defs"].items()}
        super().__init__(_closed(schema) | {"$defs": definitions})

    @property
    def is_plain(self) -> bool:
        """Whether no rule spans several arguments, but for which of them are required."""
        return is_plain_object(self._outermost())

    def _outermost(self) -> Any:
        is_reference = keywords(self.schema) == {"type", "$ref"}
        return resolve(self.schema, self.schema["$ref"]) if is_reference else self.schema

    def top_level(self) -> Schema:
        """For formats that write each argument by itself. An argument may fit any branch that describes it."""
        schema: Schema = self._outermost()
        if is_plain_object(schema):
            return schema
        described: dict[str, list[Schema]] = {}
        for branch in branches(self.schema, schema):
            for name, part in branch.get("properties", {}).items():
                # The outermost description holds whatever the branch.
                if part is not False and (branch is schema or name not in schema.get("properties", ())):
                    described.setdefault(name, []).append(part)
        properties = {name: {"anyOf": parts} for name, parts in described.items()}
        return {"type": "object", "properties": properties, "allOf": [self._required_in(schema, set())]}

    def _required_in(self, schema: Any, followed: set[str]) -> Schema:
        """The schema, less all but its `required` lists. Each reference is followed once."""
        if not isinstance(schema, dict):
            return {}
        rules = [self._required_in(part, followed) for part in schema.get("allOf", ())]
        if "anyOf" in schema:
            rules.append({"anyOf": [self._required_in(part, followed) for part in schema["anyOf"]]})
        if "$ref" in schema and schema["$ref"] not in followed:
            followed.add(schema["$ref"])
            rules.append(self._required_in(resolve(self.schema, schema["$ref"]), followed))
        return {"required": schema.get("required", []), "allOf": rules}


def is_plain_object(schema: Schema) -> bool:
    """Whether its rules are each about one property, or about which are required."""
    return keywords(schema) <= {*PLAIN_OBJECT, "anyOf", "allOf"} and all(map(_only_requires, _combined_in(schema)))


def _combined_in(schema: Schema) -> list[Any]:
    return [*schema.get("anyOf", ()), *schema.get("allOf", ())]


def _only_requires(schema: Any) -> bool:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return False
    # A property that is ruled out stands for a dependency that does not apply.
    if any(part is not False for part in schema.get("properties", {}).values()):
        return False
    return is_plain_object(schema) and "additionalProperties" not in schema


def _is_combined(schema: Schema) -> bool:
    used = keywords(schema) - {"type"}
    return bool(used & COMBINING) and used not in ({"anyOf"}, {"$ref"}) and not is_plain_object(schema)


def _refers(schema: Schema) -> bool:
    """Whether the schema, or one that it combines, is a reference."""
    return "$ref" in schema or any(_refers(part) for part in _combined_in(schema) if isinstance(part, dict))


def members(schema: Schema) -> list[lark.Member[Schema | bool]]:
    """Each property that an object describes or requires."""
    wanted = [name for part in branches(schema, schema) for name in part.get("required", ())]
    described = schema.get("properties", {})
    named = described | {name: schema.get("additionalProperties", True) for name in wanted if name not in described}
    required = schema.get("required", ())
    return [lark.Member(name, part, name in required) for name, part in named.items() if part is not False]


def spelled_out(schema: Schema) -> list[Any] | None:
    """Every value of a schema that lists them, of a boolean, or of a short range of integers."""
    kind, used = schema.get("type"), keywords(schema)
    if used == {"type"} and kind in ("null", "boolean"):
        return [None] if kind == "null" else [True, False]
    if kind == "integer" and used == {"type", "minimum", "maximum"}:
        least, most = schema["minimum"], schema["maximum"]
        is_short = isinstance(least, int) and isinstance(most, int) and most - least < lark.PARAMETER_BITS
        return list(range(least, most + 1)) if is_short else None
    return listed_values(schema)


def string_lengths(schema: Schema) -> str | None:
    """As a regular expression's `{least,most}`, if the schema asks for nothing but a string of some length."""
    if schema.get("type") != "string" or not keywords(schema) <= {"type", "minLength", "maxLength"}:
        return None
    return f"{{{int(schema.get('minLength', 0))},{int(schema['maxLength']) if 'maxLength' in schema else ''}}}"


def _closed(schema: Any) -> Any:
    """Clients seldom say that only the named properties are wanted, and a small model would make up others."""
    if not isinstance(schema, dict) or _is_combined(schema):
        return schema
    closed = dict(schema)
    if "properties" in schema:
        closed["properties"] = {key: _closed(part) for key, part in schema["properties"].items()}
    for name in {"anyOf", "prefixItems"} & schema.keys():
        closed[name] = [part if "properties" in schema else _closed(part) for part in schema[name]]
    for name in {"items", "additionalProperties"} & schema.keys():
        closed[name] = _closed(schema[name])
    described = schema.get("properties")
    if described and is_plain_object(schema) and all(member.name in described for member in members(schema)):
        closed.setdefault("additionalProperties", False)
    return closed
