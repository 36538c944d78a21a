"""Any JSON schema, turned into one that llguidance compiles.

A rule is reworded where other keywords can say it, and otherwise left out. llguidance itself is asked what it takes,
one part at a time. The check of the finished reply, which uses the schema as it came, covers what was left out.
"""

import json
import time
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from workbench.messages import Message
from workbench.prompts import lark
from workbench.prompts.request import InvalidRequestError
from workbench.prompts.schema_parts import (
    COMBINING,
    HOLD_LIST,
    HOLD_NAMED,
    HOLD_ONE,
    Schema,
    keywords,
    listed_values,
    resolve,
    with_pointers,
)
from workbench.prompts.string_rules import string_rules

if TYPE_CHECKING:
    from llguidance import LLTokenizer

# Stands for `uniqueItems`, which llguidance refuses. It passes over a keyword that it does not know.
DISTINCT = "x-distinct"
_IMPOSSIBLE = "Unsatisfiable"
_LONGEST_REMEMBERED = 2_000
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_TYPES = "string, number, integer, boolean, null, array, object"


def for_grammar(schema: Schema, tool: str | None = None) -> Schema:
    """With all its references pointing into its own `$defs`. `tool` is the one whose parameters these are."""
    return _Rewording(with_pointers(schema), tool).result()


class _Rewording:
    def __init__(self, given: Schema, tool: str | None) -> None:
        self._given, self._tool = given, tool
        self._numbers: dict[int, int] = {}
        """From the id of a reference's target to its place in `_targets`."""
        self._targets: list[tuple[Any, str]] = []
        self._tagged: list[tuple[Any, list[str]]] = []
        """Each branch of a `oneOf`, and the properties that tell it from the others."""
        self._impossible: str | None = None
        self._deadline = time.thread_time() + lark.MAX_SECONDS

    def result(self) -> Schema:
        top = self._part(self._given, "$")
        definitions = {}
        for number, (target, field) in enumerate(self._targets):  # which grows on the way
            definitions[str(number)] = self._part(target, field)
        root = {**(top if isinstance(top, dict) else {"enum": []}), "$defs": definitions}
        for branch, tags in self._tagged:
            if isinstance(target := _followed(root, branch), dict):
                target["required"] = list(dict.fromkeys([*target.get("required", ()), *tags]))
        if (error := self._error(root)) and _IMPOSSIBLE not in error:
            _keep_one_rule_each(root)
            error = self._error(root)
        if _IMPOSSIBLE in error:
            raise self._refusal(self._impossible or "$", Message("no value fits all its rules. Remove one of them"))
        if error:
            raise self._refusal("$", Message("it is too complex ({cause}). Make it smaller", cause=error))
        return root

    def _part(self, given: Any, field: str) -> Schema | bool:
        if isinstance(given, bool):
            return {} if given else False
        if not isinstance(given, dict):
            raise self._refusal(field, Message("its schema is not a JSON object. Write one with a type"))
        if given.get("not") in ({}, True):
            return False
        try:
            reworded = self._reworded(given, field)
            schema = self._with_parts({name: reworded[name] for name in reworded if name in keywords(reworded)}, field)
            if "oneOf" in given:
                self._note_tags(given["oneOf"], schema.get("anyOf", ()) if "anyOf" not in given else ())
        except (AttributeError, TypeError, ValueError) as error:
            raise self._refusal(field, Message("it is not valid JSON Schema. Check each keyword's value")) from error
        if given.get("uniqueItems") is True:
            schema[DISTINCT] = True
        return self._compilable(schema, field) if "patternProperties" not in schema else self._keyed(schema, field)

    def _reworded(self, given: Schema, field: str) -> Schema:
        schema = {name: value for name, value in given.items() if value is not None or name == "const"}
        also: list[Any] = []
        if not isinstance(schema.get("required", []), list):  # draft 3 has it in the property, as true or false
            del schema["required"]
        if isinstance(schema.get("items"), list):
            schema |= {"prefixItems": schema["items"], "items": schema.get("additionalItems", True)}
        if "oneOf" in schema:
            also.append({"anyOf": schema["oneOf"]})
        if "contains" in schema and schema.get("minContains", 1):
            schema.setdefault("minItems", schema.get("minContains", 1))
        for name, needs in (pair for keyword in _DEPENDENCIES for pair in schema.get(keyword, {}).items()):
            present = {"required": [name, *needs]} if isinstance(needs, list) else {"allOf": [needs]}
            also.append({"anyOf": [{"properties": {name: False}}, present]})
        if "if" in schema:  # `then` may name further properties, so a tool's arguments must not be closed to them
            schema.setdefault("additionalProperties", True)
        elif "unevaluatedProperties" in schema and not (also or schema.keys() & COMBINING):
            schema.setdefault("additionalProperties", schema["unevaluatedProperties"])
        if "patternProperties" in schema and not schema.keys() & {"properties", "required", *COMBINING}:
            schema.setdefault("additionalProperties", False)  # Pydantic leaves this unsaid, and refuses other keys
        if "propertyNames" in schema and not schema.keys() & set(HOLD_NAMED):
            schema |= self._names_as_properties(schema, field)
        for rule in also:
            _add_rule(schema, rule)
        return schema

    def _names_as_properties(self, schema: Schema, field: str) -> Schema:
        names, values = schema["propertyNames"], schema.get("additionalProperties", True)
        if isinstance(names, dict) and "$ref" in names:
            names = self._target(names["$ref"], field)
        if not isinstance(names, dict):
            return {} if names else {"additionalProperties": False}
        if listed := listed_values(names):
            return {"properties": dict.fromkeys(map(str, listed), values), "additionalProperties": False}
        patterns = [rule.get("pattern") for rule in string_rules(names.get("format"), names.get("pattern"))]
        if names.keys() & {"minLength", "maxLength"}:
            patterns.append(f"^.{{{names.get('minLength', 0)},{names.get('maxLength', '')}}}$")
        pattern = next(filter(None, patterns), None)
        return {"patternProperties": {pattern: values}, "additionalProperties": False} if pattern else {}

    def _with_parts(self, schema: Schema, field: str) -> Schema:
        for name in schema.keys() & set(HOLD_ONE):
            schema[name] = self._part(schema[name], f"{field}[*]")
        for name in schema.keys() & set(HOLD_LIST):
            schema[name] = [self._part(part, field) for part in schema[name]]
        for name in schema.keys() & set(HOLD_NAMED):
            schema[name] = {key: self._part(part, f"{field}.{key}") for key, part in schema[name].items()}
        if "$ref" in schema:
            target = self._target(schema["$ref"], field)
            if id(target) not in self._numbers:
                self._numbers[id(target)] = len(self._targets)
                self._targets.append((target, field))
            schema["$ref"] = f"#/$defs/{self._numbers[id(target)]}"
        self._add_string_rules(schema, field)
        return schema

    def _add_string_rules(self, schema: Schema, field: str) -> None:
        """Each one that compiles beside the others. The pattern comes first, so it wins over a format."""
        pattern = schema.pop("pattern", None)
        if pattern is not None:
            self._check_pattern(pattern, field)
        lengths = {"type": "string"} | {name: schema[name] for name in ("minLength", "maxLength") if name in schema}
        held: list[Schema] = []
        for rule in string_rules(schema.pop("format", None), pattern):
            if not self._error(lengths | {"allOf": [*held, rule]}):
                held.append(rule)
                _add_rule(schema, rule)

    def _check_pattern(self, pattern: str, field: str) -> None:
        import regex

        if not self._error({"pattern": pattern}):
            return
        try:
            regex.compile(pattern, cache_pattern=False)
        except regex.error as error:
            reason = Message("its pattern is no regular expression ({cause}). Correct it", cause=str(error)[:100])
            raise self._refusal(field, reason) from error

    def _target(self, reference: str, field: str) -> Any:
        try:
            return resolve(self._given, reference)
        except LookupError as error:
            reason = Message("{target} is not in the schema. Put its definition under $defs", target=reference[:100])
            raise self._refusal(field, reason) from error

    def _note_tags(self, given: list[Any], reworded: Iterable[Any]) -> None:
        """A tag that has a default is not required, but a value without it would fit several branches."""
        targets = [_followed(self._given, branch) for branch in given]
        described: list[Schema] = [
            target.get("properties", {}) if isinstance(target, dict) else {} for target in targets
        ]

        def is_tag(name: str) -> bool:
            return all(isinstance(one.get(name), dict) and listed_values(one[name]) for one in described)

        if described and (tags := list(filter(is_tag, described[0]))):
            self._tagged += [(branch, tags) for branch in reworded]

    def _keyed(self, schema: Schema, field: str) -> Schema | bool:
        """An object with `patternProperties`."""
        _fold_spent_patterns(schema)
        if "patternProperties" in schema and self._error({"patternProperties": _outline(schema)["patternProperties"]}):
            del schema["patternProperties"]
            schema["additionalProperties"] = {}  # the keys that the patterns allowed are now among these
        return self._compilable(schema, field)

    def _compilable(self, schema: Schema, field: str) -> Schema | bool:
        """Less the keywords that llguidance refuses; False if no value fits."""
        outline = _outline(schema)
        if not (error := self._error(outline)):
            return schema
        if _IMPOSSIBLE in error:
            self._impossible = self._impossible or field
            return False
        if "type" in outline and self._error({"type": outline["type"]}):
            raise self._refusal(field, Message("its type is unknown. Use one of {types}", types=_TYPES))
        held: Schema = {}
        for name in sorted(outline, key=lambda name: name.startswith(("min", "max"))):
            if not self._error(held | {name: outline[name]}):
                held[name] = outline[name]
            elif isinstance(outline[name], int | float) and name not in ("required", "enum"):
                del schema[name]
            else:
                raise self._refusal(field, Message("the value of {keyword} is wrong. Correct it", keyword=name))
        return schema

    def _error(self, schema: Schema) -> str:
        if time.thread_time() > self._deadline:
            raise lark.TooLargeError
        grammar = f"start: {lark.json_value(schema)}"
        return (_remembered_error if len(grammar) < _LONGEST_REMEMBERED else _compile_error)(grammar)

    def _refusal(self, field: str, reason: Message) -> InvalidRequestError:
        if self._tool:
            return InvalidRequestError(
                "The tool {tool} cannot be offered because of {field}: {reason}.",
                name="tools",
                tool=self._tool,
                field=field[:200],
                reason=reason,
            )
        return InvalidRequestError(
            "{name} cannot be used because of {field}: {reason}.",
            name="response_format",
            field=field[:200],
            reason=reason,
        )


def _add_rule(schema: Schema, rule: Schema) -> None:
    schema |= {"allOf": [*schema.get("allOf", ()), rule]} if rule.keys() & schema.keys() else rule


def _followed(root: Schema, schema: Any) -> Any:
    try:
        return resolve(root, schema["$ref"]) if isinstance(schema, dict) and "$ref" in schema else schema
    except LookupError:  # reported where that part is read
        return None


def _outline(schema: Schema) -> Schema:
    """The schema's own rules. Of its parts there remains only whether any value fits them."""
    outline = {name: value for name, value in schema.items() if name not in ("$ref", DISTINCT)}
    outline |= {name: schema[name] is not False for name in HOLD_ONE if name in schema}
    outline |= {name: [part is not False for part in schema[name]] for name in HOLD_LIST if name in schema}
    for name in schema.keys() & set(HOLD_NAMED):
        outline[name] = {key: part is not False for key, part in schema[name].items()}
    return outline


def _keep_one_rule_each(root: Schema) -> None:
    """llguidance multiplies out the rules that stand side by side, which recursion or many branches prevent."""
    for schema in parts_of(root):
        if "$ref" in schema or ("properties" not in schema and schema.keys() & COMBINING):
            kept = next(name for name in ("$ref", "anyOf", "allOf") if name in schema)
            for name in keywords(schema) - {kept}:
                del schema[name]
            if kept == "allOf":
                del schema[kept][1:]
        elif schema.keys() & COMBINING:
            for name in schema.keys() & COMBINING:
                del schema[name]
            schema.setdefault("additionalProperties", {})


def parts_of(schema: Any) -> list[Schema]:
    """A schema that `for_grammar` made, and its parts at any depth."""
    if not isinstance(schema, dict):
        return []
    parts = [schema[name] for name in HOLD_ONE if name in schema]
    parts += [part for name in HOLD_LIST for part in schema.get(name, ())]
    parts += [part for name in (*HOLD_NAMED, "$defs") for part in schema.get(name, {}).values()]
    return [schema, *(inner for part in parts for inner in parts_of(part))]


def _fold_spent_patterns(schema: Schema) -> None:
    """A pattern that only the named properties match would let a reply begin a further key, with none to write."""
    import regex

    named = schema.get("properties", {})
    for pattern in [pattern for pattern in schema["patternProperties"] if _matches_only(pattern, named)]:
        part = schema["patternProperties"].pop(pattern)
        named |= {name: {"allOf": [own, part]} for name, own in named.items() if regex.search(pattern, name, timeout=1)}
    if not schema["patternProperties"]:
        del schema["patternProperties"]


def _matches_only(pattern: str, names: Iterable[str]) -> bool:
    from llguidance import LLMatcher

    if not (names and pattern.startswith("^") and pattern.endswith("$")):
        return False
    body = pattern[1:-1].replace("$|^", "|").replace(r"\/", "/").replace("/", r"\/")
    matcher = LLMatcher(_bytes(), f"start: KEY\nKEY: /{body}/ & ~({' | '.join(map(json.dumps, names))})", log_level=0)
    if matcher.is_error():
        return False
    matcher.compute_bitmask()
    return bool(matcher.is_error())


@cache
def _bytes() -> "LLTokenizer":
    from llguidance import LLTokenizer

    return LLTokenizer("byte")


def _compile_error(grammar: str) -> str:
    from llguidance import LLMatcher

    matcher = LLMatcher(_bytes(), grammar, log_level=0)
    return lark.reason(matcher.get_error()) if matcher.is_error() else ""


# A client sends the same tools with every message.
_remembered_error = lru_cache(maxsize=512)(_compile_error)
