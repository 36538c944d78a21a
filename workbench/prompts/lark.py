"""The pieces of llguidance's Lark grammars. Users' text goes through here, so that it cannot become syntax."""

import json
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

ANY_TEXT = "/(?s:.*)/"
# With the spacing fixed, about half of a typical reply is known beforehand, and need not be sampled.
_JSON_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_ESCAPED_OR_SPECIAL = re.compile(r"\\.|[/\n\r]|\\\Z", re.DOTALL)
_SPELLINGS = {"/": r"\/", "\n": r"\n", "\r": r"\r", "\\\n": r"\n", "\\\r": r"\r", "\\": "("}
# Left alone, \d takes the digits of every script, which few programs read as a number.
_SPELLINGS |= {r"\d": "[0-9]", r"\D": "[^0-9]"}


PARAMETER_BITS = 64
# Of the processor's time, for making one request's grammar.
MAX_SECONDS = 5
_Value = TypeVar("_Value")


class Member(NamedTuple, Generic[_Value]):
    """A property of an object, with its schema or with the expression that writes it."""

    name: str
    value: _Value
    required: bool


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def pattern(regex: str) -> str:
    """A lone backslash at the end becomes an open bracket: still an error, but one inside the expression."""
    return "/" + _ESCAPED_OR_SPECIAL.sub(lambda found: _SPELLINGS.get(found[0], found[0]), regex or "()") + "/"


def json_value(schema: Mapping[str, Any]) -> str:
    """For a schema that has been through `for_grammar`."""
    return "%json " + json.dumps({**schema, "x-guidance": _JSON_OPTIONS})


def reason(error: str) -> str:
    """llguidance's message, less the lines that quote the grammar."""
    lines = (line.strip() for line in error.splitlines())
    told = " ".join(line for line in lines if not line.lstrip("0123456789 ").startswith(("|", "^", "<")))
    return re.sub(r"^at \d+\(\d+\): ", "", told).strip()[:300]


def either(options: Iterable[str]) -> str:
    return "(" + " | ".join(options) + ")"


def text_without(marker: str, lengths: str = "*") -> str:
    """For a terminal: text that does not hold the marker. `lengths` is a regular expression's `{least,most}`."""
    return f"(/(?s:.{lengths})/ & ~({ANY_TEXT} {literal(marker)} {ANY_TEXT}))"


class TooLargeError(Exception):
    """A grammar has grown past its limit."""


class Rules:
    """A grammar in the making. Each method adds what it needs, and returns an expression to use in other rules."""

    def __init__(self, max_bytes: int, *, beside_json: bool = False) -> None:
        self.beside_json = beside_json
        """Whether the reply may be a JSON answer in place of a call."""
        self._room = max_bytes
        self._lines: list[str] = []
        self._count = 0
        self._deadline = time.thread_time() + MAX_SECONDS

    def text(self) -> str:
        return "\n".join(self._lines)

    def new_name(self) -> str:
        self._count += 1
        return f"rule_{self._count}"

    def define(self, name: str, expression: str) -> str:
        self._lines.append(f"{name}: {expression}")
        self._room -= len(self._lines[-1])
        if self._room < 0 or time.thread_time() > self._deadline:
            raise TooLargeError
        return name

    def add(self, expression: str) -> str:
        return self.define(self.new_name(), expression)

    def terminal(self, expression: str) -> str:
        """One piece for the lexer. Only here may an expression use `&` and `~`."""
        return self.define(self.new_name().upper(), expression)

    def up_to(self, marker: str, text: str = ANY_TEXT) -> str:
        """Text that ends with the marker's first occurrence."""
        name = self.new_name()
        self.define(f"{name}[lazy]", f"{text} {literal(marker)}")
        return name

    def repeated(self, item: str, separator: str, least: int, most: int | None) -> str:
        if most == 0:
            return '""'
        item = self.add(item)
        if most == 1:
            items = item
        else:
            items = f"{item} ({separator} {item}){{{max(0, int(least) - 1)},{'' if most is None else int(most) - 1}}}"
        return f"({items})" if least else f"({items})?"

    def in_order(self, items: Sequence[Member[str]], separator: str, other: str | None = None) -> str:
        """The items that are required and any of the rest, then `other` any number of times."""
        first = self.add(self.repeated(other, separator, 0, None) if other else '""')
        rest = self.add(f"({separator} {other})*" if other else '""')
        for item in reversed(items):
            written = self.add(f"{item.value} {rest}")
            first = self.add(written if item.required else f"{written} | {first}")
            rest = self.add(f"{separator} {written}" if item.required else f"{separator} {written} | {rest}")
        return first

    def in_any_order(
        self, items: Sequence[Member[str]], separator: str, other: str | None = None, *, within: Mapping[str, Any]
    ) -> str:
        """Each item at most once, and `other` any number of times. `within` is the schema that says which must come.

        A rule's parameter has a bit for each item that was written. Items past its 64 bits are left to the check of the
        finished reply.
        """
        ordered = sorted(items, key=lambda item: not item.required)
        counted, uncounted = ordered[:PARAMETER_BITS], [item.value for item in ordered[PARAMETER_BITS:]]
        first, rest = self.new_name(), self.new_name()
        room = f"bit_count_lt(_, {int(within['maxItems'])})" if within.get("maxItems", 64) < len(counted) else ""
        steps = [
            f"{self.add(item.value)} {rest}::set_bit({bit}) %if {_joined('and', [f'bit_clear({bit})', room])}"
            for bit, item in enumerate(counted)
        ]
        steps += [f"{self.add(item)} {rest}::_" for item in filter(None, [*uncounted, other])]
        if not steps:
            return '""'
        complete = _completeness(within, {item.name: bit for bit, item in enumerate(counted)})
        end = f'"" %if {complete}' if complete else '""'
        self.define(f"{first}::_", " | ".join([end, *steps]))
        self.define(f"{rest}::_", " | ".join([end, *(f"{separator} {step}" for step in steps)]))
        return self.add(f"{first}::0x0")


def _completeness(schema: Mapping[str, Any], bits: Mapping[str, int]) -> str:
    """The condition under which all that the schema requires has been written; nothing if that is always so."""
    conditions = [f"bit_set({bits[name]})" for name in schema.get("required", ()) if name in bits]
    # A property that is ruled out here stands for a dependency, which is met by leaving it out.
    absent = (name for name, part in schema.get("properties", {}).items() if part is False)
    conditions += [f"bit_clear({bits[name]})" for name in absent if name in bits]
    conditions += [_completeness(part, bits) for part in schema.get("allOf", ())]
    if schema.get("minItems"):
        conditions.append(f"bit_count_ge(_, {min(int(schema['minItems']), len(bits))})")
    options = [_completeness(part, bits) for part in schema.get("anyOf", ())]
    return _joined("and", [*conditions, _joined("or", options) if all(options) else ""])


def _joined(operator: str, conditions: Iterable[str]) -> str:
    """llguidance's operators take two conditions. Halving keeps a long list within its limit on nesting."""
    given = [condition for condition in conditions if condition]
    if len(given) < 2:
        return "".join(given)
    half = len(given) // 2
    return f"{operator}({_joined(operator, given[:half])}, {_joined(operator, given[half:])})"
