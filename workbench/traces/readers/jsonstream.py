"""Reading a long run of JSON objects a megabyte at a time, past damaged ones and up to a cut."""

import json
import re
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from workbench.traces.sources import Source

T = TypeVar("T")

_OPENER = re.compile(rb'\{\s*"\w+"')
_BETWEEN = re.compile(r"(?:[\s,\[]|\](?=[\s\]]*\[))*+")
_LONGEST_OBJECT = 64 << 20
_MOST_FAILURES = 200


class ObjectStream(Generic[T]):
    """The objects of an array, of several arrays or of one per line, from the first `{` after `after`.

    A stretch in which `needs` does not occur may be passed over.
    """

    def __init__(self, source: Source, kind: type[T], after: bytes = b"", needs: bytes = b"") -> None:
        self.unreadable = 0
        self._source, self._after, self._needs = source, after, needs
        self._one = msgspec.json.Decoder(kind, strict=False)
        self._many = msgspec.json.Decoder(list[kind], strict=False)  # type: ignore[valid-type]
        self._opener = b""
        self._closed = False

    def __iter__(self) -> Iterator[list[T]]:
        pending, in_array = b"", False
        for chunk in self._source.chunks():
            pending += chunk
            if not self._opener:
                if not (first := _OPENER.search(pending, max(0, pending.find(self._after)))):
                    return
                # Writers keep one order of keys, so the first object shows how the others begin.
                self._opener, in_array = first[0], b"[" in pending[: first.start()]
                pending = pending[first.start() :]
            if cut := self._last_boundary(pending):
                if pending.find(self._needs, 0, cut) >= 0:
                    yield self._decode(pending[:cut])
                pending = pending[cut:]
            elif len(pending) > _LONGEST_OBJECT:
                self.unreadable += 1
                pending = b""
            if self._closed:
                return
        yield self._decode_slowly(pending, last=True)
        self._source.cut_off |= in_array and not self._closed

    def _last_boundary(self, data: bytes) -> int:
        place = len(data)
        while (place := data.rfind(self._opener, 0, place)) > 0:
            if not data[max(0, place - 16) : place].rstrip().endswith(b":"):
                return place
        return 0

    def _decode(self, data: bytes) -> list[T]:
        try:
            return self._many.decode(b"[%b]" % data.rstrip(b", \t\r\n"))
        except (ValueError, RecursionError):
            return self._decode_slowly(data, last=False)

    def _decode_slowly(self, data: bytes, last: bool) -> list[T]:
        """The standard decoder takes what msgspec refuses: NaN, and raw control characters."""
        text, opener = data.decode(errors="replace"), self._opener.decode()
        lenient = json.JSONDecoder(strict=False)
        objects, place, failures = [], 0, 0
        while (place := _BETWEEN.match(text, place).end()) < len(text):  # type: ignore[union-attr]
            if text[place] == "]":
                if last or (self._after and text.find(opener, place) < 0):
                    self._closed = True
                    break
                place += 1
                continue
            try:
                value, place = lenient.raw_decode(text, place)
            except (ValueError, RecursionError):
                failures += 1
                place = text.find(opener, place + 1)
                if place < 0 and last:
                    self._source.cut_off = True
                    break
                self.unreadable += 1
                if place < 0:
                    break
                if failures > _MOST_FAILURES:  # each failure costs a pass over the text
                    self.unreadable += text.count(opener, place)
                    break
                continue
            try:
                objects.append(self._one.decode(msgspec.json.encode(value)))
            except (ValueError, OverflowError, RecursionError):
                self.unreadable += 1
        return objects
