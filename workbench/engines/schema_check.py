"""Finding where a JSON text breaks a schema. That may be a stranger's, so work is bounded and nothing is fetched."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import regex
from jsonschema import Draft4Validator, Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from workbench.messages import Message
from workbench.prompts.schema_parts import objects_in

_SECONDS = 1.0
_LATER_KEYWORDS = ("prefixItems", "const", "contains", "propertyNames", "if", "dependentRequired", "dependentSchemas")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

Errors = Iterator[ValidationError]


class Fault(NamedTuple):
    field: str
    """As a path, such as `$.items[0].due`."""
    reason: Message | str


class _RepeatedKeyError(Exception):
    pass


def first_fault(text: str, schema: Mapping[str, Any]) -> Fault | None:
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except _RepeatedKeyError as error:
        return Fault(str(error)[:100], Message("the key is written twice"))
    except (ValueError, RecursionError):
        return Fault("$", Message("it is not JSON"))
    try:
        found = best_match(_BoundedCheck(schema).errors_in(value))
    except Exception as error:  # noqa: BLE001 - a schema can be wrong in any way, and then nothing is known to be valid
        return Fault("$", Message("it could not be checked ({cause})", cause=str(error)[:200] or type(error).__name__))
    return Fault(found.json_path, found.message[:300]) if found else None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise _RepeatedKeyError(Counter(name for name, _ in pairs).most_common(1)[0][0])
    return members


class _BoundedCheck:
    """jsonschema, with a deadline on the two things that can take for ever: references and regular expressions."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._deadline = time.monotonic() + _SECONDS
        self._standard = validators.validator_for(schema, Draft202012Validator)
        # Clients mix the drafts' keywords, whichever they name.
        own = {name: Draft202012Validator.VALIDATORS[name] for name in _LATER_KEYWORDS}
        own |= {name: partial(self._reference, name) for name in _REFERENCES if name in self._standard.VALIDATORS}
        if any("patternProperties" in part for part in objects_in(schema)):  # its own would match with no deadline
            own["unevaluatedProperties"] = self._additional_properties
        own |= {name: partial(_bound, name) for name in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")}
        own |= {
            "dependencies": Draft4Validator.VALIDATORS["dependencies"],
            "required": _required,
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
            "multipleOf": _multiple_of,
            "items": self._items,
        }
        formats = FormatChecker(["date", "ipv4", "ipv6", "uuid", "email"])
        formats.checks("date-time", ValueError)(
            lambda text: not isinstance(text, str) or bool(date.fromisoformat(text[:10]))
        )
        # With its `$schema`, a reference to the root would bring the library's own keywords back.
        root = {name: part for name, part in schema.items() if name != "$schema"}
        self.errors_in = validators.extend(self._standard, own)(
            root, format_checker=formats, registry=Registry()
        ).iter_errors

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def _matches(self, pattern: str, text: str) -> bool:
        return bool(regex.search(pattern, text, timeout=self._seconds_left()))

    def _reference(self, keyword: str, validator: Any, target: str, value: object, schema: Any) -> Errors:
        self._seconds_left()
        yield from self._standard.VALIDATORS[keyword](validator, target, value, schema)

    def _items(self, validator: Any, items: Any, value: object, schema: Any) -> Errors:
        """Clients write a tuple as a list of `items` or as `prefixItems`, whichever draft they name."""
        keyword = "prefixItems" if isinstance(items, list) else "items"
        yield from Draft202012Validator.VALIDATORS[keyword](validator, items, value, schema) or ()

    def _pattern(self, validator: Any, pattern: str, value: object, schema: Any) -> Errors:
        if isinstance(value, str) and not self._matches(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def _pattern_properties(self, validator: Any, patterns: Mapping[str, Any], value: object, schema: Any) -> Errors:
        for name, member in value.items() if isinstance(value, dict) else ():
            for pattern, part in patterns.items():
                if self._matches(pattern, name):
                    yield from validator.descend(member, part, path=name)

    def _additional_properties(self, validator: Any, part: Any, value: object, schema: Any) -> Errors:
        patterns = schema.get("patternProperties", ())
        for name, member in value.items() if isinstance(value, dict) else ():
            if name in schema.get("properties", ()) or any(self._matches(pattern, name) for pattern in patterns):
                continue
            if part is False:
                yield ValidationError("this property is not allowed", path=[name])
            else:
                yield from validator.descend(member, part, path=name)


def _required(validator: Any, names: object, value: object, schema: Any) -> Errors:
    """Draft 3's `"required": true` inside a property is still often written."""
    if isinstance(names, list):
        yield from Draft202012Validator.VALIDATORS["required"](validator, names, value, schema) or ()


def _bound(keyword: str, validator: Any, limit: object, value: object, schema: Any) -> Errors:
    """Draft 4 and OpenAPI 3.0 write `"exclusiveMinimum": true` beside a `minimum`."""
    if limit is True:
        limit = schema.get(keyword.removeprefix("exclusive").lower())
    if limit is not None and limit is not False:
        yield from Draft202012Validator.VALIDATORS[keyword](validator, limit, value, schema) or ()


def _multiple_of(validator: Any, step: float, value: object, schema: Any) -> Errors:
    """As the numbers are written. In binary, 0.3 is no multiple of 0.1."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")
