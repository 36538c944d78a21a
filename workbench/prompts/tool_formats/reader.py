"""Reading calls from text that arrives in pieces, and giving out their arguments as JSON while they arrive.

A format's parser is a generator, written as if all the text were there. It pauses wherever the text runs out.
"""

import json
import re
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple, TypeVar

_Result = TypeVar("_Result")
Reading = Generator[None, None, _Result]

PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_PUNCTUATION = {",": ", ", ":": ": ", "=": ": ", "{": "{", "[": "[", "(": "{", "}": "}", "]": "]", ")": "}", " ": ""}


class CallPiece(NamedTuple):
    name: str
    """Set only in the piece that begins a call."""
    arguments: str


class CallReader:
    def __init__(self, read_call: Callable[["CallReader"], Reading[None]]) -> None:
        self._unread = ""
        self._pieces: list[CallPiece] = []
        self._parser = self._read_all(read_call)

    def add(self, text: str) -> list[CallPiece]:
        self._unread += text
        next(self._parser)
        pieces, self._pieces = self._pieces, []
        return pieces

    def _read_all(self, read_call: Callable[["CallReader"], Reading[None]]) -> Reading[None]:
        while True:
            yield from read_call(self)

    def begin(self, name: str) -> None:
        self._pieces.append(CallPiece(name, ""))

    def write(self, arguments: str) -> None:
        if arguments:
            name, earlier = self._pieces.pop() if self._pieces else ("", "")
            self._pieces.append(CallPiece(name, earlier + arguments))

    def text_until(self, *markers: str) -> Reading[str]:
        """The text before the first of the markers. The marker is passed too."""
        parts: list[str] = []
        yield from self.find(markers, parts.append)
        return "".join(parts)

    def find(self, markers: Iterable[str], passed: Callable[[str], object] = len) -> Reading[str]:
        """Go to just after the first of the markers, and return it. `passed` gets the text on the way there."""
        markers = list(markers)
        any_marker = re.compile("|".join(map(re.escape, markers)))
        while True:
            settled, unsettled = hold_back(self._unread, markers)
            found = any_marker.search(self._unread)
            if found and found.start() <= len(settled):  # later, it may yet turn out to be part of a longer marker
                break
            self._unread = unsettled
            passed(settled)
            yield
        passed(self._unread[: found.start()])
        self._unread = self._unread[found.end() :]
        return found[0]

    def copy_raw_string(self, closing: str) -> Reading[None]:
        """Text with no escapes, up to a marker, becomes a JSON string."""
        self.write('"')
        yield from self.find([closing], self._write_escaped)
        self.write('"')

    def copy_arguments(self, raw_quote: str | None = None) -> Reading[None]:
        """A bracketed object becomes JSON, whether it is JSON already, Python's `(a='x')` or has bare keys.

        `raw_quote` is a marker that stands on both sides of a string with no escapes.
        """
        marks, depth = [*_PUNCTUATION, '"', "'", *([raw_quote] if raw_quote else [])], 0
        while True:
            parts: list[str] = []
            mark = yield from self.find(marks, parts.append)
            word = "".join(parts)
            self.write(json.dumps(word, ensure_ascii=False) if word and mark in ":=" else PYTHON_WORDS.get(word, word))
            if mark == raw_quote:
                yield from self.copy_raw_string(mark)
            elif mark not in _PUNCTUATION:
                yield from self._copy_quoted(mark)
            else:
                self.write(_PUNCTUATION[mark])
                depth += (mark in "{[(") - (mark in "}])")
                if not depth and mark != " ":
                    return

    def unread(self, text: str) -> None:
        """Put text back, for the next step to read."""
        self._unread = text + self._unread

    def _copy_quoted(self, quote: str) -> Reading[None]:
        self.write('"')
        while (yield from self.find([quote, "\\"], self._write_escaped)) != quote:
            while not self._unread:
                yield
            escaped, self._unread = self._unread[0], self._unread[1:]
            self.write("'" if escaped == "'" else "\\" + escaped)
        self.write('"')

    def _write_escaped(self, text: str) -> None:
        self.write(json.dumps(text, ensure_ascii=False)[1:-1])


def hold_back(text: str, markers: Iterable[str]) -> tuple[str, str]:
    """Split off the longest ending that could grow into one of the markers."""
    cut = len(text)
    for marker in markers:
        starts = range(max(0, len(text) - len(marker) + 1), cut)
        cut = next((start for start in starts if marker.startswith(text[start:])), cut)
    return text[:cut], text[cut:]
