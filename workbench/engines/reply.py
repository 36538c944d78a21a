"""One reply as it streams: an engine pushes events from its thread, and one reader takes them, sync or async."""

import threading
from array import array
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from workbench.engines.events import (
    Accepted,
    CallPart,
    Encoding,
    Event,
    Finished,
    Logprobs,
    Reasoning,
    Scores,
    Text,
    TextWasReasoning,
    TokenLogprob,
    Vectors,
    Verdict,
)
from workbench.errors import WorkbenchError
from workbench.prompts.messages import ToolCall


@dataclass
class Completion:
    """A reply's events, gathered."""

    text: str = ""
    reasoning: str = ""
    accepted: Accepted | None = None
    finished: Finished | None = None
    decode_rate: float | None = None
    encoding: Encoding | None = None
    verdict: Verdict | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[TokenLogprob] = field(default_factory=list)
    vectors: list["array[float]"] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)

    def add(self, event: Event) -> None:
        if isinstance(event, Text | Reasoning | Finished):
            self.decode_rate = event.decode_rate
        match event:
            case Text(text):
                self.text += text
            case Reasoning(text):
                self.reasoning += text
            case TextWasReasoning(marker):
                self.reasoning, self.text = self.text.rpartition(marker)[0], ""
            case CallPart(index, arguments) if index < len(self.tool_calls):
                call = self.tool_calls[index]
                self.tool_calls[index] = ToolCall(call.name, call.arguments + arguments, call.id)
            case CallPart():
                self.tool_calls.append(ToolCall(event.name, event.arguments, event.id))
            case Logprobs(tokens):
                self.logprobs += tokens
            case Vectors(rows):
                self.vectors += rows
            case Scores(values):
                self.scores += values
            case Encoding():
                self.encoding = event
            case Verdict():
                self.verdict = event
            case Accepted():
                self.accepted = event
            case Finished():
                self.finished = event


class Reply:
    """Iterate to the `Finished` event, or to a raised WorkbenchError. Leaving a `with` block cancels the rest."""

    def __init__(self, cancel: Callable[[], None]) -> None:
        self._cancel = cancel
        self._events: deque[Event | WorkbenchError] = deque()
        self._wake: Callable[[], object] = lambda: None
        self._ended = False
        self.completion = Completion()
        """The events that have been read so far, gathered."""
        self.check: Callable[[Completion], None] | None = None
        """Raises if the whole reply is not what was asked for. It runs before a reader is told of the end."""

    @property
    def ended(self) -> bool:
        """Whether the engine is done with it; events may still be waiting to be read."""
        return self._ended

    def push(self, *events: Event | WorkbenchError) -> None:
        """For engines. Whatever comes after the end is dropped."""
        for event in events:
            if not self._ended:
                self._events.append(event)
                self._ended = isinstance(event, Finished | WorkbenchError)
        if len(self._events) <= len(events):  # a reader with earlier ones to take is awake, and will come to these
            with suppress(RuntimeError):  # the reader's event loop has closed
                self._wake()

    def cancel(self) -> None:
        """Returns at once. The reply then ends with the reason "cancelled"."""
        if not self._ended:
            self._cancel()

    def collect(self) -> Completion:
        """The whole reply, with any part that was read before."""
        with self:
            for _ in self:
                pass
        return self.completion

    def __iter__(self) -> Iterator[Event]:
        arrived = threading.Event()
        self._wake = arrived.set
        while not self.completion.finished:
            while not self._events:
                arrived.wait()
                arrived.clear()
            if self.check and self._is_whole():
                self.check(self.completion)
            yield self._take()

    async def __aiter__(self) -> AsyncIterator[Event]:
        import asyncio  # an engine's process does without it, and saves 5 MB

        arrived, loop = asyncio.Event(), asyncio.get_running_loop()
        self._wake = lambda: loop.call_soon_threadsafe(arrived.set)
        while not self.completion.finished:
            while not self._events:
                await arrived.wait()
                arrived.clear()
            if self.check and self._is_whole():
                await asyncio.to_thread(self.check, self.completion)
            yield self._take()

    def _is_whole(self) -> bool:
        event = self._events[0]
        return isinstance(event, Finished) and event.finish_reason in ("stop", "tool_calls")

    def _take(self) -> Event:
        event = self._events[0]
        if isinstance(event, WorkbenchError):
            raise event  # it stays in line, so that a later reader gets it too
        self._events.popleft()
        self.completion.add(event)
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
