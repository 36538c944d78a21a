"""The pieces of llguidance's Lark grammars. Users' text goes through here, so that it cannot become syntax."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from workbench.prompts.grammar_schema import for_grammar

ANY_TEXT = "/(?s:.*)/"
# With the spacing fixed, about half of a typical reply is known beforehand, and need not be sampled.
_JSON_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_ESCAPED_OR_SPECIAL = re.compile(r"\\.|[/\n\r]|\\\Z", re.DOTALL)
_SPELLINGS = {"/": r"\/", "\n": r"\n", "\r": r"\r", "\\\n": r"\n", "\\\r": r"\r", "\\": "("}
# Left alone, \d takes the digits of every script, which few programs read as a number.
_SPELLINGS |= {r"\d": "[0-9]", r"\D": "[^0-9]"}


_PARAMETER_BITS = 64


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def pattern(regex: str) -> str:
    """A lone backslash at the end becomes an open bracket: still an error, but one inside the expression."""
    return "/" + _ESCAPED_OR_SPECIAL.sub(lambda found: _SPELLINGS.get(found[0], found[0]), regex or "()") + "/"


def json_value(schema: Mapping[str, Any]) -> str:
    """The schema's own options are replaced, since they can ask for keywords to be ignored."""
    return "%json " + json.dumps({**for_grammar(schema), "x-guidance": _JSON_OPTIONS})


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

    def text(self) -> str:
        return "\n".join(self._lines)

    def new_name(self) -> str:
        self._count += 1
        return f"rule_{self._count}"

    def define(self, name: str, expression: str) -> str:
        self._lines.append(f"{name}: {expression}")
        self._room -= len(self._lines[-1])
        if self._room < 0:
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

    def in_any_order(self, items: Sequence[tuple[str, bool]], separator: str, other: str | None = None) -> str:
        """Each item, paired with whether it is required, at most once. `other` may come any number of times.

        A rule's parameter has a bit for each item that was written. Items past its 64 bits are left to the check of the
        finished reply.
        """
        ordered = sorted(items, key=lambda item: not item[1])
        counted, uncounted = ordered[:_PARAMETER_BITS], [item for item, _ in ordered[_PARAMETER_BITS:]]
        required = sum(is_required for _, is_required in counted)
        first, rest = self.new_name(), self.new_name()
        steps = [
            f"{self.add(item)} {rest}::set_bit({bit}) %if bit_clear({bit})" for bit, (item, _) in enumerate(counted)
        ]
        steps += [f"{self.add(item)} {rest}::_" for item in filter(None, [*uncounted, other])]
        if not steps:
            return '""'
        end = f'"" %if is_ones([0:{required}])' if required else '""'
        self.define(f"{first}::_", " | ".join(steps))
        self.define(f"{rest}::_", " | ".join([end, *(f"{separator} {step}" for step in steps)]))
        return self.add(f"{first}::0x0" if required else f'"" | {first}::0x0')
