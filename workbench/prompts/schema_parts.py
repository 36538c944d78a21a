"""Finding one's way in a JSON schema: its keywords, its parts and the targets of its references."""

import copy
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urljoin

Schema = dict[str, Any]

COMBINING = {"$ref", "anyOf", "allOf"}
_NUMERIC = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_KEYWORDS_BY_TYPE = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": _NUMERIC,
    "integer": _NUMERIC,
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "object": {"properties", "required", "additionalProperties", "patternProperties", "minProperties", "maxProperties"},
}
_GENERAL = {"type", "enum", "const", *COMBINING}
_ALL_KEYWORDS = _GENERAL.union(*_KEYWORDS_BY_TYPE.values())
# The keywords whose values are a schema, a list of schemas, and names mapped to schemas.
HOLD_ONE = ("items", "additionalProperties")
HOLD_LIST = ("prefixItems", "anyOf", "allOf")
HOLD_NAMED = ("properties", "patternProperties")
_TYPE_NAMES = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    type(None): {"null"},
    list: {"array"},
    dict: {"object"},
}


def keywords(schema: Schema) -> set[str]:
    """Those of a schema's keywords that a grammar can hold: no titles, and none that are for another type."""
    kind = schema.get("type")
    return schema.keys() & (_GENERAL | _KEYWORDS_BY_TYPE.get(kind, set()) if isinstance(kind, str) else _ALL_KEYWORDS)


def objects_in(value: Any) -> Iterator[Schema]:
    """Every JSON object at any depth, which includes every part of a schema."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for part in list(value.values() if isinstance(value, dict) else value):
            yield from objects_in(part)


def with_pointers(schema: Schema) -> Schema:
    """A copy in which a reference to an `$id` or an anchor, or from within one, is a path from the root."""
    root = copy.deepcopy(schema)
    places: dict[str, str] = {"": "#"}
    references: list[tuple[Schema, str]] = []

    def visit(value: Any, base: str, place: str) -> None:
        if isinstance(value, dict):
            if isinstance(own := value.get("$id", value.get("id")), str):
                places.setdefault(_absolute(base, own).rstrip("#"), place)
                base = _absolute(base, own).partition("#")[0]
            for anchor in filter(None, map(value.get, ("$anchor", "$dynamicAnchor"))):
                places.setdefault(f"{base}#{anchor}", place)
            if isinstance(value.get("$ref"), str):
                references.append((value, _absolute(base, value["$ref"])))
        if isinstance(value, dict | list):
            for step, part in value.items() if isinstance(value, dict) else enumerate(value):
                escaped = str(step).replace("~", "~0").replace("/", "~1")
                visit(part, base, f"{place}/{escaped.replace('%', '%25')}")

    visit(root, "", "#")
    for holder, target in references:
        address, _, fragment = target.partition("#")
        if target in places:
            holder["$ref"] = places[target]
        elif address in places and fragment[:1] in ("", "/"):
            holder["$ref"] = places[address] + fragment
    return root


def _absolute(base: str, reference: str) -> str:
    try:
        return base + reference if reference.startswith("#") else urljoin(base, reference)
    except ValueError:  # no address, so it can only be matched as it is written
        return reference


def resolve(root: Schema, pointer: str) -> Any:
    """Raises LookupError for one that points outside the schema, or at nothing."""
    start, *steps = unquote(pointer).split("/")
    if start != "#":
        raise LookupError(pointer)
    target: Any = root
    try:
        for step in steps:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    except (TypeError, ValueError) as error:
        raise LookupError(pointer) from error
    return target


def branches(root: Schema, schema: Any) -> list[Schema]:
    """The schema itself, and all that it refers to or combines."""
    found: dict[int, Schema] = {}
    waiting = [schema]
    for one in waiting:
        if isinstance(one, dict) and id(one) not in found:
            found[id(one)] = one
            waiting += [*one.get("anyOf", ()), *one.get("allOf", ())]
            waiting += [resolve(root, one["$ref"])] if "$ref" in one else []
    return list(found.values())


def listed_values(schema: Schema) -> list[Any] | None:
    """The values, if the schema does nothing but list them."""
    if keywords(schema) - {"type"} not in ({"enum"}, {"const"}):
        return None
    values, types = schema["enum"] if "enum" in schema else [schema["const"]], schema.get("type")
    allowed = {types} if isinstance(types, str) else types
    return [value for value in values if not allowed or not _TYPE_NAMES[type(value)].isdisjoint(allowed)] or None
