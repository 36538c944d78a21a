"""Following a JSON text as it is written. No grammar can keep a key, or a free item of a set, from coming twice."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from workbench.prompts.grammar_schema import DISTINCT
from workbench.prompts.schema_parts import Schema, branches


class _Open(NamedTuple):
    """An object or an array that has not been closed yet."""

    is_object: bool
    schemas: list[Schema]
    """Those that it may have."""
    seen: frozenset[str] = frozenset()
    """Its keys or its items so far."""
    key: str = ""


@dataclass
class JsonRepeats:
    schema: Schema = field(default_factory=dict)
    """As `for_grammar` gives it."""
    _open: list[_Open] = field(default_factory=list)
    _string: str | None = None
    """The string that is being written."""
    _number: str = ""
    _escaped: bool = False
    _expects_key: bool = False
    repeated: bool = False

    def would_repeat(self, piece: bytes) -> bool:
        if not self._open or not any(mark in piece for mark in b'",]'):
            return False
        trial = replace(self, _open=self._open[:], repeated=False)
        trial.add(piece.decode(errors="ignore"))
        return trial.repeated

    def add(self, text: str) -> None:
        for character in text:
            if self._string is not None:
                self._add_to_string(self._string, character)
            elif character in "+-.0123456789":
                self._number += character
            else:
                self._add_mark(character)

    def _add_mark(self, character: str) -> None:
        if self._number and character in ",]}":
            number, self._number = self._number, ""
            self._end_item(number)
        if character == '"':
            self._string = ""
        elif character in "{[":
            inner = [branch for part in self._inner_schemas() for branch in branches(self.schema, part)]
            self._open.append(_Open(character == "{", inner))
        elif character in "}]":
            del self._open[-1:]
        if character in "{,:":
            self._expects_key = character != ":"

    def _inner_schemas(self) -> list[Any]:
        if not self._open:
            return [self.schema]
        is_object, schemas, _, key = self._open[-1]
        if not is_object:
            return [schema.get("items") for schema in schemas]
        return [schema.get("properties", {}).get(key, schema.get("additionalProperties")) for schema in schemas]

    def _add_to_string(self, string: str, character: str) -> None:
        if character != '"' or self._escaped:
            self._string, self._escaped = string + character, character == "\\" and not self._escaped
            return
        self._string = None
        if self._expects_key and self._open and self._open[-1].is_object:
            self._note(string)
        else:
            self._end_item(f'"{string}"')

    def _end_item(self, item: str) -> None:
        if self._open and not self._open[-1].is_object and any(DISTINCT in one for one in self._open[-1].schemas):
            self._note(item)

    def _note(self, entry: str) -> None:
        last = self._open[-1]
        self.repeated |= entry in last.seen
        self._open[-1] = last._replace(seen=last.seen | {entry}, key=entry)
