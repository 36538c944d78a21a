"""A reply's chunks as events, and the record that ends it."""

import json
import math
import secrets
import time
from collections.abc import Iterator

from workbench.chat.contract import (
    CallPart,
    ChatRequest,
    Event,
    Finished,
    FinishReason,
    Logprobs,
    Reasoning,
    Text,
    TextWasReasoning,
)
from workbench.chat.engines.remote.protocol import CallDelta, Chunk, Delta, PromptDetails, Timings, Usage
from workbench.chat.text_stream import ReasoningSplitter

_BYTES_PER_TOKEN = 4
_THINK, _END_THINK = "<think>", "</think>"


class Transcript:
    """Reads one reply's chunks, and keeps what its final record needs."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.finish_reason: str | None = None
        # Servers that run no reasoning parser leave <think> in the text.
        self._splitter = ReasoningSplitter() if request.prompt is None else None
        self._lone_close = _LoneClose()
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
            events += self._lone_close.add(piece) if self._splitter else [piece]
        return events + calls

    def held_back(self) -> list[Text | Reasoning]:
        return self._splitter.finish() if self._splitter else []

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


class _LoneClose:
    """Notices reasoning that the template opened, of which the reply shows only the end.

    The marker must end its line: in an answer about such markers, it stands in the middle of a sentence.
    """

    def __init__(self) -> None:
        self._watching = True
        self._recent = ""
        self._after_marker = False

    def add(self, event: Text | Reasoning) -> Iterator[Event]:
        text = event.text
        if isinstance(event, Reasoning):
            self._watching = False
            yield event
            return
        if self._watching:
            seen = self._recent + text
            before, closed, answer = seen.partition(f"{_END_THINK}\n")
            self._recent = seen[-len(_END_THINK) :]
            self._watching = not closed and _THINK not in before
            if closed and _THINK not in before:
                yield Text(text.removesuffix(answer))
                yield TextWasReasoning(_END_THINK)
                text, self._after_marker = answer, True
        if self._after_marker:
            text = text.lstrip("\r\n")
            self._after_marker = not text
        if text:
            yield Text(text)
