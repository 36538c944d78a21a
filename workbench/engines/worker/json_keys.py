"""Following the keys of a JSON text as it is written. No grammar can keep one from being written twice."""

from dataclasses import dataclass, field, replace


@dataclass
class JsonKeys:
    _open: list[frozenset[str] | None] = field(default_factory=list)
    """For each object that is open, its keys so far; None for an array."""
    _string: str | None = None
    """The string that is being written."""
    _escaped: bool = False
    _expects_key: bool = False
    repeated: bool = False

    def would_repeat(self, piece: bytes) -> bool:
        if b'"' not in piece or not self._open:
            return False
        trial = replace(self, _open=self._open[:], repeated=False)
        trial.add(piece.decode(errors="ignore"))
        return trial.repeated

    def add(self, text: str) -> None:
        for character in text:
            if self._string is not None:
                self._add_to_string(self._string, character)
            elif character == '"':
                self._string = ""
            elif character in "{[":
                self._open.append(frozenset() if character == "{" else None)
            elif character in "}]":
                del self._open[-1:]
            if self._string is None and character in "{,:":
                self._expects_key = character != ":"

    def _add_to_string(self, string: str, character: str) -> None:
        if character != '"' or self._escaped:
            self._string, self._escaped = string + character, character == "\\" and not self._escaped
            return
        self._string = None
        if self._expects_key and self._open and (keys := self._open[-1]) is not None:
            self.repeated |= string in keys
            self._open[-1] = keys | {string}
