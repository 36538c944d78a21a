"""Turning a reply's token bytes into whole characters, cut at a stop string and split into reasoning and text."""

import codecs
from collections.abc import Iterable, Sequence

from workbench.chat.contract import Reasoning, Text

# Opening marker to closing marker.
REASONING_TAGS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<seed:think>": "</seed:think>"}
REASONING_MARKERS = frozenset((*REASONING_TAGS, *REASONING_TAGS.values()))


def open_reasoning_tag(prompt: str) -> str | None:
    """The marker, if the template has already opened the reasoning so that the reply starts inside it."""
    return next((tag for tag in REASONING_TAGS if prompt.rstrip().endswith(tag)), None)


class TextStream:
    def __init__(self, stop: Sequence[str] = (), *, split_reasoning: bool = True, opened: str | None = None) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stop = stop
        self._held = ""
        self._splitter = ReasoningSplitter(opened) if split_reasoning else None
        self.stopped = False

    def add(self, piece: bytes) -> list[Text | Reasoning]:
        """What can be shown now. Text that may be the start of a stop string is held back."""
        text = self._held + self._decoder.decode(piece)
        if found := [position for stop in self._stop if (position := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return self._split(text[: min(found)])
        text, self._held = _hold_back(text, self._stop)
        return self._split(text)

    def finish(self) -> list[Text | Reasoning]:
        """Whatever was held back. The bytes of a character that was cut short are dropped."""
        held, self._held = self._held, ""
        return self._split(held) + (self._splitter.finish() if self._splitter else [])

    def _split(self, text: str) -> list[Text | Reasoning]:
        if not text:
            return []
        return self._splitter.add(text) if self._splitter else [Text(text)]


class ReasoningSplitter:
    """Reasoning counts only at the start of a reply: later on, `<think>` is just something that the model wrote."""

    def __init__(self, opened: str | None = None) -> None:
        self._closing = REASONING_TAGS[opened] if opened else None
        self._undecided = opened is None
        self._after_marker = opened is not None
        self._held = ""

    def add(self, text: str) -> list[Text | Reasoning]:
        text, self._held = self._held + text, ""
        if self._undecided:
            start = text.lstrip()
            if opening := next((tag for tag in REASONING_TAGS if start.startswith(tag)), None):
                text, self._closing, self._after_marker = start.removeprefix(opening), REASONING_TAGS[opening], True
            elif any(tag.startswith(start) for tag in REASONING_TAGS):
                self._held = text
                return []
            self._undecided = False
        if not self._closing:
            return self._emit(Text, text)
        reasoning, closed, answer = text.partition(self._closing)
        if not closed:
            reasoning, self._held = _hold_back(text, [self._closing])
            return self._emit(Reasoning, reasoning)
        events = self._emit(Reasoning, reasoning)
        self._closing, self._after_marker = None, True
        return events + self._emit(Text, answer)

    def finish(self) -> list[Text | Reasoning]:
        held, self._held = self._held, ""
        return self._emit(Reasoning if self._closing else Text, held)

    def _emit(self, kind: type[Text] | type[Reasoning], text: str) -> list[Text | Reasoning]:
        if self._after_marker:  # the line breaks after a marker belong to the marker
            text = text.lstrip("\r\n")
            self._after_marker = not text
        return [kind(text)] if text else []


def _hold_back(text: str, markers: Iterable[str]) -> tuple[str, str]:
    """Split off the longest ending that could grow into one of the markers."""
    cut = len(text)
    for marker in markers:
        starts = range(max(0, len(text) - len(marker) + 1), cut)
        cut = next((start for start in starts if marker.startswith(text[start:])), cut)
    return text[:cut], text[cut:]
