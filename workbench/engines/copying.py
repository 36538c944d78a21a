"""Holding a field to words of the prompt, if the cases always copied it. A small model would misspell or invent."""

import re
from collections.abc import Collection
from itertools import combinations
from typing import Any

from workbench.engines.encoder.words import word_edges

# The pieces grow with the cube of a prompt's length. A longer prompt's fields are left free.
_MOST_EDGES, _MOST_BYTES = 80, 60_000
_NAME = "piece of the prompt"
_REFERENCE = {"$ref": f"#/$defs/{_NAME}"}
_REMARKS = {"title", "description", "default", "examples"}
ANY_OBJECT: dict[str, Any] = {"type": "object"}


def pieces_of(prompt: str) -> list[str]:
    """Each run of whole words. There are none for a long prompt."""
    if len(prompt) > _MOST_BYTES or len(edges := sorted(word_edges(prompt))) > _MOST_EDGES:
        return []
    pieces = dict.fromkeys(prompt[start:end].strip() for start, end in combinations(edges, 2))
    return list(filter(None, pieces)) if sum(len(piece.encode()) for piece in pieces) <= _MOST_BYTES else []


def held_to_prompt(schema: dict[str, Any], fields: Collection[str], prompt: str) -> dict[str, Any]:
    """Only a field that takes any text is narrowed, so the result allows nothing that the schema does not."""
    if not (fields and (pieces := pieces_of(prompt))):
        return schema
    narrowed: dict[str, Any]
    if schema == ANY_OBJECT:
        # Naming the fields as properties would fix their order.
        names = "|".join(map(re.escape, fields))
        narrowed = schema | {"patternProperties": {f"^({names})$": _REFERENCE}, "additionalProperties": True}
    else:
        narrowed = _narrowed(schema, fields)
    return narrowed | {"$defs": {**narrowed.get("$defs", {}), _NAME: {"enum": pieces}}}


def _narrowed(part: Any, fields: Collection[str]) -> Any:
    if isinstance(part, list):
        return [_narrowed(one, fields) for one in part]
    if not isinstance(part, dict):
        return part
    part = {key: _narrowed(inner, fields) for key, inner in part.items()}
    if isinstance(named := part.get("properties"), dict):
        part["properties"] = {
            name: _REFERENCE if name in fields and _is_any_text(inner) else inner for name, inner in named.items()
        }
    return part


def _is_any_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "string" and set(part) - _REMARKS == {"type"}
