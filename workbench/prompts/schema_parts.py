"""Finding one's way in a JSON schema: its keywords, its parts and the targets of its references."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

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


def resolve(root: Schema, reference: str) -> Any:
    """Raises LookupError for a reference that points outside the schema, or at nothing."""
    address, _, fragment = unquote(reference).partition("#")
    target: Any = _marked(root, ("$id", "id"), address) if address else root
    if fragment and not fragment.startswith("/"):
        return _marked(target, ("$anchor", "$id", "id"), fragment)
    try:
        for step in fragment.split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    except (TypeError, ValueError) as error:
        raise LookupError(reference) from error
    return target


def _marked(root: Schema, marks: tuple[str, ...], name: str) -> Schema:
    for part in objects_in(root):
        if any(str(part.get(mark, "")).strip("#") == name for mark in marks):
            return part
    raise LookupError(name)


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
