"""The typed events that stream out of every engine."""

from array import array
from typing import Literal

import msgspec

from workbench.messages import Message

FinishReason = Literal["stop", "length", "cancelled", "tool_calls"]


class Accepted(msgspec.Struct, frozen=True):
    """Always the first event: the request is valid and has a place in the queue."""

    dropped_messages: int = 0
    notice: Message | None = None


class Encoding(msgspec.Struct, frozen=True):
    """How many of the tiles of a prompt's pictures are ready. It comes only while some need encoding."""

    done: int
    total: int


class Text(msgspec.Struct, frozen=True):
    text: str
    decode_rate: float | None = None
    """Tokens per second so far, where the engine knows it."""


class Reasoning(msgspec.Struct, frozen=True):
    text: str
    decode_rate: float | None = None


class TextWasReasoning(msgspec.Struct, frozen=True):
    """The text so far ended with this closing marker and had no opening one, so it was reasoning.

    Only a remote server with no reasoning parser causes it, and only until its model is known to reason so.
    """

    marker: str


class CallPart(msgspec.Struct, frozen=True):
    """A piece of a tool call. A call's first piece has its id and name; `arguments` of all its pieces join to JSON."""

    index: int
    arguments: str = ""
    name: str = ""
    id: str = ""


class TokenLogprob(msgspec.Struct, frozen=True):
    token: bytes
    """Its bytes, which may be part of a character."""
    logprob: float
    """The natural logarithm of the model's own probability, before any sampling option or reply format."""
    alternatives: tuple["TokenLogprob", ...] = ()
    """The likeliest tokens at this place, likeliest first."""


class Logprobs(msgspec.Struct, frozen=True):
    """Only if asked for. It comes just before the text, reasoning or call that its tokens spell."""

    tokens: tuple[TokenLogprob, ...]


class Vectors(msgspec.Struct, frozen=True):
    """The embeddings of the next few texts, in float32, each of length 1."""

    rows: tuple["array[float]", ...]


class Scores(msgspec.Struct, frozen=True):
    """How well each of the next few texts answers a query. Higher is better."""

    values: tuple[float, ...]


class Source(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The passage of a document that an answer comes from."""

    file: str
    text: str
    page: int | None = None
    heading: str = ""
    quoted: tuple[int, int] | None = None
    """The characters of `text` that the answer quotes."""


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """What a model says of its own answer, if it can tell. It comes once, before `Finished`."""

    declined: bool
    """The input is off topic, or the model is unsure. Any answer is then only its best guess."""
    confidence: float | None = None
    sources: tuple[Source, ...] = ()
    suggestions: tuple[str, ...] = ()
    """What might be asked next."""

    def summary(self) -> dict[str, object]:
        """The keys that stand beside an answer in JSON."""
        return dict(msgspec.to_builtins(self))


class Finished(msgspec.Struct, frozen=True, kw_only=True):
    """Always the last event, unless an error is raised instead."""

    finish_reason: FinishReason
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    first_token_seconds: float | None = None
    """From arrival, so it includes any wait in the queue."""
    prefill_seconds: float | None = None
    decode_seconds: float | None = None
    """From the first token to the last."""
    forced_tokens: int = 0
    """Those of `completion_tokens` that a format left no choice about. They took no step, so they count in no rate."""
    exact: bool = True
    """False when the counts are estimates, as from a remote server that reports none."""

    @property
    def prefill_rate(self) -> float | None:
        return (self.prompt_tokens - self.cached_tokens) / self.prefill_seconds if self.prefill_seconds else None

    @property
    def decode_rate(self) -> float | None:
        return decode_rate(self.completion_tokens - self.forced_tokens, self.decode_seconds)

    def summary(self) -> dict[str, object]:
        """The fields and the two rates, as plain values."""
        return {**msgspec.structs.asdict(self), "prefill_rate": self.prefill_rate, "decode_rate": self.decode_rate}


def decode_rate(tokens: int, seconds: float | None) -> float | None:
    """The first token comes from the prefill, so it is not counted."""
    return (tokens - 1) / seconds if seconds and tokens > 1 else None


Event = (
    Accepted
    | Encoding
    | Text
    | Reasoning
    | TextWasReasoning
    | CallPart
    | Logprobs
    | Vectors
    | Scores
    | Verdict
    | Finished
)
