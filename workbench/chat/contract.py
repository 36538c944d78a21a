"""What every front end sees of every engine: a request goes in, and typed events stream out."""

import math
from array import array
from typing import Any, Literal

import msgspec

from workbench.core.nesting import check_nesting
from workbench.core.text import clean_text
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.tokens.messages import Picture as Picture
from workbench.tokens.messages import Tool as Tool
from workbench.tokens.messages import ToolCall as ToolCall
from workbench.tokens.messages import Turn as Turn
from workbench.tokens.messages import check_tools

MAX_STOP_STRINGS = 16
MAX_STOP_LENGTH = 256
MAX_ALTERNATIVES = 20
MAX_BIASED_TOKENS = 1024
MAX_EMBEDDED_TEXTS = 2048
FinishReason = Literal["stop", "length", "cancelled", "tool_calls"]


class InvalidRequestError(WorkbenchError):
    """An option is out of range or not supported. `values["name"]`, where present, is the option."""


class InvalidReplyError(WorkbenchError):
    """The finished reply breaks its format or a tool's schema. `values["name"]`, where present, is the field."""


class NoRoomError(WorkbenchError):
    """The settings leave no room in the context to answer anyone."""


class ContextOverflowError(LimitError):
    """The prompt does not fit in the model's context."""


class QueueFullError(LimitError):
    """Too many requests are waiting."""


class EngineUnavailableError(WorkbenchError):
    """No model is ready, or the engine failed while it worked on the request."""


def _check_range(name: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:  # NaN fails both comparisons
        if high == math.inf:
            raise InvalidRequestError("{name} must be at least {low}, not {value}.", name=name, low=low, value=value)
        raise InvalidRequestError(
            "{name} must be between {low} and {high}, not {value}.", name=name, low=low, high=high, value=value
        )


class Sampling(msgspec.Struct, frozen=True, kw_only=True):
    """How the next token is picked. None leaves an option to the engine's default."""

    temperature: float | None = None
    top_k: int | None = None
    """0 keeps every token."""
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    repeat_window: int | None = None
    seed: int | None = None
    """-1 is no seed, as for llama.cpp and vLLM."""
    presence_penalty: float | None = None
    """Taken off the logit of each token that the reply already holds."""
    frequency_penalty: float | None = None
    """Taken off once for each time that it does."""
    penalty_window: int | None = None
    """How many of the reply's latest tokens those two look at; 0 is all of them."""

    def __post_init__(self) -> None:
        if self.seed == -1:
            msgspec.structs.force_setattr(self, "seed", None)
        _check_range("temperature", self.temperature, 0, 5)
        _check_range("top_k", self.top_k, 0, math.inf)
        _check_range("top_p", self.top_p, 0, 1)
        _check_range("min_p", self.min_p, 0, 1)
        _check_range("repeat_penalty", self.repeat_penalty, 0.1, 5)
        _check_range("repeat_window", self.repeat_window, 0, 4096)
        _check_range("presence_penalty", self.presence_penalty, -2, 2)
        _check_range("frequency_penalty", self.frequency_penalty, -2, 2)
        _check_range("penalty_window", self.penalty_window, 0, math.inf)

    def given(self) -> dict[str, float]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}

    def over(self, defaults: "Sampling") -> "Sampling":
        return msgspec.structs.replace(defaults, **self.given())


DEFAULT_SAMPLING = Sampling(
    temperature=0.6,
    top_k=0,
    top_p=0.9,
    min_p=0.0,
    repeat_penalty=1.0,
    repeat_window=64,
    presence_penalty=0.0,
    frequency_penalty=0.0,
    penalty_window=0,
)


class ReplyFormat(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The form that a reply is held to, token by token. A reply that ends with "stop" always has it."""

    schema: dict[str, Any] | None = None
    """A JSON schema. `{"type": "object"}` allows any JSON object."""
    regex: str | None = None
    """A regular expression that the whole reply matches."""
    choices: tuple[str, ...] = ()
    """The reply is exactly one of these."""

    def __post_init__(self) -> None:
        check_nesting(self.schema)
        if (self.schema is not None) + (self.regex is not None) + bool(self.choices) != 1:
            raise InvalidRequestError(
                "{name} takes one of a schema, a regular expression or a list of choices.", name="response_format"
            )


class ChatRequest(msgspec.Struct, frozen=True, kw_only=True):
    messages: tuple[Turn, ...] = ()
    prompt: str | None = None
    """Text to continue as it is, in place of `messages` and the chat template."""
    sampling: Sampling = Sampling()
    max_tokens: int | None = None
    """Lowered to the room left in the context."""
    stop: tuple[str, ...] = ()
    thinking: bool | None = None
    """The template's reasoning switch; None leaves it alone."""
    drop_old_turns: bool = False
    """Make a long conversation fit by leaving out its oldest turns, instead of refusing it."""
    ignore_end: bool = False
    """Generate `max_tokens` whatever the model says, for measuring speed."""
    format: ReplyFormat | None = None
    """With tools as well, the reply is either calls or an answer in this form. Stop strings do not cut it."""
    free_text: bool = False
    """With no `format`, do without the one that the settings give by default."""
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "required", "none"] = "auto"
    required_tool: str | None = None
    """The name of the one tool that must be called."""
    parallel_tool_calls: bool = True
    logprobs: int | None = None
    """Ask for `Logprobs` events, with this many alternatives for each token."""
    logit_bias: dict[int, float] = {}
    """Added to the logits of these token ids. -100 rules a token out."""
    reasoning_effort: str | None = None
    """For templates that take one, such as "low" or "high"."""
    one_off: bool = False
    """Nobody will continue this conversation, so a local engine spends no memory on it once it leaves the cache."""
    private: bool = False
    """It reuses only the operator's system prompt, a conversation that it continues, and requests with its `cache_key`.

    The service sets this outside the local profile, since what was reused shows in the counts and in the timing.
    """
    cache_key: str = ""

    def __post_init__(self) -> None:
        if (self.prompt is None) == (not self.messages):
            raise InvalidRequestError("Give either messages or a prompt.")
        if self.prompt is not None:
            msgspec.structs.force_setattr(self, "prompt", clean_text(self.prompt))
        msgspec.structs.force_setattr(self, "stop", tuple(map(clean_text, self.stop)))
        _check_range("top_logprobs", self.logprobs, 0, MAX_ALTERNATIVES)
        if len(self.logit_bias) > MAX_BIASED_TOKENS:
            raise InvalidRequestError(
                "{name} takes at most {count:,} tokens.", name="logit_bias", count=MAX_BIASED_TOKENS
            )
        for bias in self.logit_bias.values():
            _check_range("logit_bias", bias, -100, 100)
        _check_range("max_tokens", self.max_tokens, 1, math.inf)
        if len(self.stop) > MAX_STOP_STRINGS or not all(0 < len(text) <= MAX_STOP_LENGTH for text in self.stop):
            raise InvalidRequestError(
                "{name} takes at most {count} strings of 1 to {length} characters.",
                name="stop",
                count=MAX_STOP_STRINGS,
                length=MAX_STOP_LENGTH,
            )
        self._check_tools()

    def _check_tools(self) -> None:
        try:
            check_tools(self.tools)
        except WorkbenchError as error:
            raise InvalidRequestError.of(error.message) from error
        if self.tools and self.prompt is not None:
            raise InvalidRequestError("{name} go with messages, not with a plain prompt.", name="tools")
        if self.tool_choice == "required" and not self.tools:
            raise InvalidRequestError("{name} asks for a call, but there are no tools. Add some.", name="tool_choice")
        if self.required_tool not in (None, *(tool.name for tool in self.tools)):
            raise InvalidRequestError(
                "{name} names '{tool}', which is not among the tools.",
                name="tool_choice",
                tool=clean_text(str(self.required_tool)[:128]),
            )


class EmbeddingRequest(msgspec.Struct, frozen=True):
    """Its reply is `Accepted`, then `Vectors`, then `Finished`."""

    texts: tuple[str, ...]
    dimensions: int | None = None
    """How many values a vector must have. A local model has one size only."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.texts) <= MAX_EMBEDDED_TEXTS:
            raise InvalidRequestError("{name} takes 1 to {count:,} texts.", name="input", count=MAX_EMBEDDED_TEXTS)
        if "" in self.texts:
            number = self.texts.index("") + 1
            raise InvalidRequestError("Text {number:,} is empty. Leave it out.", number=number, name="input")
        _check_range("dimensions", self.dimensions, 1, math.inf)
        msgspec.structs.force_setattr(self, "texts", tuple(map(clean_text, self.texts)))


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
    exact: bool = True
    """False when the counts are estimates, as from a remote server that reports none."""

    @property
    def prefill_rate(self) -> float | None:
        return (self.prompt_tokens - self.cached_tokens) / self.prefill_seconds if self.prefill_seconds else None

    @property
    def decode_rate(self) -> float | None:
        return decode_rate(self.completion_tokens, self.decode_seconds)

    def summary(self) -> dict[str, object]:
        """The fields and the two rates, as plain values."""
        return {**msgspec.structs.asdict(self), "prefill_rate": self.prefill_rate, "decode_rate": self.decode_rate}


def decode_rate(tokens: int, seconds: float | None) -> float | None:
    """The first token comes from the prefill, so it is not counted."""
    return (tokens - 1) / seconds if seconds and tokens > 1 else None


Event = Accepted | Encoding | Text | Reasoning | TextWasReasoning | CallPart | Logprobs | Vectors | Finished


class EngineInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What a loaded engine is and can do. Front ends ask this, never the engine's class."""

    engine: str
    model: str
    """The name that /v1/models lists."""
    context: int | None = None
    slots: int | None = None
    """How many replies are generated at once."""
    sampling: Sampling = DEFAULT_SAMPLING
    chats: bool = True
    embeds: bool = False
    """A remote server's model has both, since only asking it shows which it does."""
    sees: bool = False
    """Whether turns may hold pictures. A remote server is given them, and may refuse."""
    image_tokens: int | None = None
    """The budget for one picture, on a local model that sees."""
    has_thinking_switch: bool = False
    has_step_log: bool = False
    path: str | None = None
    """The file or folder that was loaded, for the Inspect tab."""
    tokenizer_path: str | None = None
    """Where its tokenizer and template are, for the Tokens tab."""
    other_models: tuple[str, ...] = ()
    """Further names that a remote server offers."""
    settings: dict[str, int | bool | str] = {}
    """The engine settings that it runs with, if it takes any."""
