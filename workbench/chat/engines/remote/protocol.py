"""OpenAI's wire format: the body for a request, and a reply's chunks as events."""

import math
import time
from typing import Any

from msgspec import Struct

from workbench.chat.contract import ChatRequest, Finished, FinishReason, Reasoning, Text
from workbench.chat.text_stream import ReasoningSplitter

_BYTES_PER_TOKEN = 4


class ModelLimits(Struct):
    n_ctx: int | None = None


class ModelCard(Struct):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None
    meta: ModelLimits | None = None

    @property
    def context(self) -> int | None:
        return self.max_model_len or (self.meta.n_ctx if self.meta else None) or None


class ModelList(Struct):
    data: list[ModelCard] | None


class Delta(Struct):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None


class Choice(Struct):
    delta: Delta | None = None
    message: Delta | None = None
    """From a server that does not stream."""
    text: str | None = None
    finish_reason: str | None = None


class PromptDetails(Struct):
    cached_tokens: int | None = None


class Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None
    estimated: bool = False
    """Set by another workbench that is itself in front of a server."""


class Timings(Struct):
    """llama-server's own measurements."""

    cache_n: int | None = None
    prompt_ms: float | None = None


class Chunk(Struct):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    timings: Timings | None = None
    error: Any = None


def request_body(request: ChatRequest, model: ModelCard) -> dict[str, Any]:
    """Only what the request sets is sent, so the server's defaults hold and a strict one finds nothing to refuse."""
    body: dict[str, Any] = {"model": model.id, "stream": True, "stream_options": {"include_usage": True}}
    if request.prompt is None:
        body["messages"] = [{"role": turn.role, "content": turn.content} for turn in request.messages]
    else:
        # An explicit null, because the protocol's default for this route is 16 tokens.
        body |= {"prompt": request.prompt, "max_tokens": None}
    is_llama_server = model.owned_by == "llamacpp"
    names = {"repeat_window": "repeat_last_n"} | ({} if is_llama_server else {"repeat_penalty": "repetition_penalty"})
    body |= {names.get(name, name): value for name, value in request.sampling.given().items()}
    if body.get("top_k") == 0 and not is_llama_server:
        body["top_k"] = -1  # "all" for vLLM and SGLang
    optional = {
        "max_tokens": request.max_tokens,
        "stop": list(request.stop),
        "ignore_eos": request.ignore_end,
        "chat_template_kwargs": None if request.thinking is None else {"enable_thinking": request.thinking},
    }
    return body | {name: value for name, value in optional.items() if value}


class Transcript:
    """Reads one reply's chunks, and keeps what its final record needs."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.finish_reason: str | None = None
        # Servers that run no reasoning parser leave <think> in the text.
        self._splitter = ReasoningSplitter() if request.prompt is None else None
        self._usage, self._timings = Usage(), Timings()
        self._pieces = self._bytes = 0
        self._arrived = time.monotonic()
        self._first: float | None = None
        self._last = self._arrived

    def add(self, chunk: Chunk) -> list[Text | Reasoning]:
        self._usage, self._timings = chunk.usage or self._usage, chunk.timings or self._timings
        if not chunk.choices:
            return []
        choice = chunk.choices[0]
        self.finish_reason = choice.finish_reason or self.finish_reason
        delta = choice.delta or choice.message or Delta(choice.text)
        reasoning, text = delta.reasoning_content or delta.reasoning or "", delta.content or ""
        if reasoning or text:
            self._last = time.monotonic()
            self._first = self._first or self._last
            self._pieces += 1
            self._bytes += len((reasoning + text).encode())
        events: list[Text | Reasoning] = [Reasoning(reasoning)] if reasoning else []
        if text:
            events += self._splitter.add(text) if self._splitter else [Text(text)]
        return events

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
        reason: FinishReason = "length" if self.finish_reason == "length" else "stop"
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
