"""Reasoning that a model's template opened, so that a server with no reasoning parser sends only its `</think>`.

Until that marker comes, the reasoning looks like any answer, and a stream cannot take back what it has sent.
So each model's habit is remembered, and its later replies are read as reasoning from their first word.

So are all replies of a model with DeepSeek-R1, QwQ or Thinking in its name. If such a reply ends with no marker, its
text is sent again as the answer. Any other model's first reply is held back for half a second.
"""

import re

from workbench.engines.events import Event, Reasoning, Text, TextWasReasoning
from workbench.engines.text_stream import ReasoningSplitter
from workbench.prompts.request import ChatRequest

_OPENING, _CLOSING = "<think>", "</think>"
# Families that reason before every reply, and whose templates open the reasoning.
_ALWAYS_REASONS = re.compile(r"deepseek-r1|qwq|thinking", re.IGNORECASE)


class Habits:
    """Whether one model's replies start inside their reasoning, for each position of the reasoning switch."""

    def __init__(self, model_name: str) -> None:
        self._usual = True if _ALWAYS_REASONS.search(model_name) else None
        self._seen: dict[bool | None, bool] = {}

    def starts_in_reasoning(self, request: ChatRequest) -> bool | None:
        """None until a reply has shown it."""
        if _is_held_by_server(request):
            return False
        switch = _switch(request)
        return self._seen.get(switch, False if switch is False else self._usual)

    def remember(self, request: ChatRequest, started_in_reasoning: bool) -> None:
        if not _is_held_by_server(request):
            self._seen[_switch(request)] = started_in_reasoning


class UnopenedReasoning:
    """Watches one reply. While the model's habit is unknown, the text is held back until `release`."""

    def __init__(self, expected: bool | None) -> None:
        self.found = bool(expected)
        """Whether the reply started inside its reasoning, as far as is known."""
        self.holding = expected is None
        self._splitter = ReasoningSplitter(_OPENING) if expected else None
        self._watching = True
        self._text = ""
        """All the text while it is watched, sent or not."""

    def add(self, event: Text | Reasoning) -> list[Event]:
        if not self._watching:
            return list(self._splitter.add(event.text)) if self._splitter and isinstance(event, Text) else [event]
        if isinstance(event, Reasoning):  # the server or the model marks the reasoning after all
            self._watching, self.found, self._splitter = False, False, None
            return [*self.release(), event]
        searched = max(0, len(self._text) - len(_CLOSING))
        self._text += event.text
        if self._splitter:
            self._watching = _CLOSING not in self._text[searched:]
            return list(self._splitter.add(event.text))
        # The marker must end its line: in an answer about such markers, it stands in the middle of a sentence.
        marker_at = self._text.find(f"{_CLOSING}\n", searched)
        self._watching = marker_at < 0
        if self._watching or _OPENING in self._text[:marker_at]:
            if not self.holding:
                return [event]
            return [] if self._watching else self.release()
        return self._close(marker_at, event.text)

    def release(self) -> list[Event]:
        was_holding, self.holding = self.holding, False
        return [Text(self._text)] if was_holding and self._text else []

    def finish(self, *, complete: bool) -> list[Event]:
        """`complete` is whether the model ended the reply itself. If not, its reasoning may just be unfinished."""
        if not self._splitter:
            return self.release()
        if self._watching and complete:  # no marker came, so what was sent as reasoning is the answer
            self.found = False
            return [Text(self._text)] if self._text else []
        return list(self._splitter.finish())

    def _close(self, marker_at: int, latest: str) -> list[Event]:
        self.found, self._splitter = True, ReasoningSplitter(_OPENING)
        if self.holding:
            self.holding = False
            return list(self._splitter.add(self._text))
        # The client already has the reasoning as text, and the marker is its only way to tell where the answer starts.
        answer = self._text[marker_at + len(_CLOSING) + 1 :]
        return [Text(latest.removesuffix(answer)), TextWasReasoning(_CLOSING), *self._splitter.add(_CLOSING + answer)]


def _switch(request: ChatRequest) -> bool | None:
    return False if request.reasoning_effort == "none" else request.thinking


def _is_held_by_server(request: ChatRequest) -> bool:
    """A server with no reasoning parser enforces a format or a call from the first token on."""
    return bool(request.format or request.required_tool or request.tool_choice == "required")
