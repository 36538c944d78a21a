"""A reply's chunks as events, and the record that ends it."""

import json
import math
import secrets
import time

from workbench.engines.events import CallPart, Event, Finished, FinishReason, Logprobs, Reasoning, Text
from workbench.engines.remote.protocol import CallDelta, Chunk, Delta, PromptDetails, Timings, Usage
from workbench.engines.remote.unopened_reasoning import Habits, UnopenedReasoning
from workbench.engines.text_stream import ReasoningSplitter
from workbench.prompts.request import ChatRequest

_BYTES_PER_TOKEN = 4


class Transcript:
    """Reads one reply's chunks, and keeps what its final record needs."""

    def __init__(self, request: ChatRequest, habits: Habits) -> None:
        self.request, self._habits = request, habits
        self.finish_reason: str | None = None
        # Servers that run no reasoning parser leave <think> in the text.
        self._splitter = ReasoningSplitter() if request.prompt is None else None
        self._unopened = UnopenedReasoning(habits.starts_in_reasoning(request))
        self._calls = _Calls()
        self._usage, self._timings = Usage(), Timings()
        self._pieces = self._bytes = 0
        self._arrived = time.monotonic()
        self._first: float | None = None
        self._last = self._arrived

    def add(self, chunk: Chunk) -> list[Event]:
        self._usage, self._timings = chunk.usage or self._usage, chunk.timings or self._timings
        if not chunk.choices:
            return []
        choice = chunk.choices[0]
        self.finish_reason = choice.finish_reason or self.finish_reason
        delta = choice.delta or choice.message or Delta(choice.text)
        reasoning, text = delta.reasoning_and_text()
        calls = [self._calls.read(call) for call in delta.tool_calls or ()]
        if written := reasoning + text + "".join(call.name + call.arguments for call in calls):
            self._last = time.monotonic()
            self._first = self._first or self._last
            self._pieces += 1
            self._bytes += len(written.encode())

        events: list[Event] = []
        alternatives = self.request.logprobs
        if alternatives is not None and choice.logprobs and (tokens := choice.logprobs.read(alternatives)):
            events.append(Logprobs(tokens))
        pieces: list[Text | Reasoning] = [Reasoning(reasoning)] if reasoning else []
        if text:
            pieces += self._splitter.add(text) if self._splitter else [Text(text)]
        for piece in pieces:
            events += self._unopened.add(piece) if self._splitter else [piece]
        return [*events, *self.release(), *calls] if calls else events

    @property
    def has_begun(self) -> bool:
        return self._first is not None

    def release(self) -> list[Event]:
        """Stop waiting to see whether the reply's start is reasoning."""
        return self._unopened.release()

    def held_back(self) -> list[Event]:
        """The last events, once no more chunks will come."""
        if not (self._splitter and self.has_begun):
            return []
        events = [event for piece in self._splitter.finish() for event in self._unopened.add(piece)]
        events += self._unopened.finish(complete=self.finish_reason in ("stop", "tool_calls"))
        self._habits.remember(self.request, self._unopened.found)
        return events

    def finished(self, *, cancelled: bool) -> Finished:
        usage, timings, first = self._usage, self._timings, self._first
        prompt, completion = usage.prompt_tokens, usage.completion_tokens
        # Some servers fill `usage` with zeros. A real prompt has at least one token.
        reported = bool(prompt) and completion is not None
        if not (prompt and completion is not None):
            asked = self.request.prompt or "".join(turn.content for turn in self.request.messages)
            prompt = math.ceil(len(asked.encode()) / _BYTES_PER_TOKEN)
            completion = max(self._pieces, self._bytes // (_BYTES_PER_TOKEN + 1))  # most chunks hold one token
        details = usage.prompt_tokens_details or PromptDetails()
        reason: FinishReason = "tool_calls" if self._calls.ids else "stop"
        if self.finish_reason == "length":
            reason = "length"
        return Finished(
            finish_reason="cancelled" if cancelled else reason,
            prompt_tokens=prompt,
            cached_tokens=(details.cached_tokens or timings.cache_n or 0) if reported else 0,
            completion_tokens=completion,
            first_token_seconds=first - self._arrived if first else None,
            # The time to the first token also holds the network and the queue, so it gives no prefill rate.
            prefill_seconds=timings.prompt_ms / 1000 if reported and timings.prompt_ms else None,
            decode_seconds=self._last - first if first and self._pieces > 1 else None,
            exact=reported and not usage.estimated,
        )


class _Calls:
    """Numbers a reply's calls from 0. Servers differ: some give no index or no id, and some give every call index 0."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self._by_index: dict[int | None, int] = {}

    def read(self, delta: CallDelta) -> CallPart:
        name, given = delta.function.name or "", delta.function.arguments
        arguments = json.dumps(given, ensure_ascii=False) if isinstance(given, dict) else given or ""
        known = self._by_index.get(delta.index)
        starts_another = name and (delta.id not in self.ids if delta.id else delta.index is None)
        if known is not None and not starts_another:
            return CallPart(known, arguments)
        self._by_index[delta.index] = len(self.ids)
        self.ids.append(delta.id or f"call_{secrets.token_hex(12)}")
        return CallPart(len(self.ids) - 1, arguments, name, self.ids[-1])
