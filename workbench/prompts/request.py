"""What is asked of a model. Each request checks itself as it is made."""

import math
from typing import Any, Literal

import msgspec

from workbench.core.nesting import check_nesting
from workbench.core.text import clean_text
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Tool, Turn, check_tools
from workbench.settings import SAMPLING_SETTINGS

MAX_STOP_STRINGS = 16
MAX_STOP_LENGTH = 256
MAX_ALTERNATIVES = 20
MAX_BIASED_TOKENS = 1024
MAX_EMBEDDED_TEXTS = 2048
MAX_SOUND_SECONDS = 300
MAX_SPEECH_PROMPT = 2000


class InvalidRequestError(WorkbenchError):
    """An option is out of range or not supported. `values["name"]`, where present, is the option."""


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
        for name, allowed in SAMPLING_SETTINGS.items():
            _check_range(name, getattr(self, name), allowed.ge or 0, allowed.le or math.inf)
        _check_range("repeat_window", self.repeat_window, 0, 4096)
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
    truncate: bool = False
    """Cut a long text where sentence-transformers would, instead of refusing it."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.texts) <= MAX_EMBEDDED_TEXTS:
            raise InvalidRequestError("{name} takes 1 to {count:,} texts.", name="input", count=MAX_EMBEDDED_TEXTS)
        if "" in self.texts:
            number = self.texts.index("") + 1
            raise InvalidRequestError("Text {number:,} is empty. Leave it out.", number=number, name="input")
        _check_range("dimensions", self.dimensions, 1, math.inf)
        msgspec.structs.force_setattr(self, "texts", tuple(map(clean_text, self.texts)))


class RerankRequest(msgspec.Struct, frozen=True):
    """Its reply is `Accepted`, then `Scores`, then `Finished`."""

    query: str
    texts: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.query.strip():
            raise InvalidRequestError("{name} is empty. Give the question to rank the texts by.", name="query")
        if not 1 <= len(self.texts) <= MAX_EMBEDDED_TEXTS:
            raise InvalidRequestError("{name} takes 1 to {count:,} texts.", name="documents", count=MAX_EMBEDDED_TEXTS)
        msgspec.structs.force_setattr(self, "query", clean_text(self.query))
        msgspec.structs.force_setattr(self, "texts", tuple(map(clean_text, self.texts)))


class TranscriptionRequest(msgspec.Struct, frozen=True):
    """Its reply is `Accepted`, then a `Text` for each stretch of speech, then `Finished`."""

    recording: bytes
    """A sound file's contents."""
    language: str | None = None
    prompt: str = ""
    """Names to listen for, or the text that came before."""

    def __post_init__(self) -> None:
        if not self.recording:
            raise InvalidRequestError("The {name} is empty. Send a recording of speech.", name="file")
        if len(self.prompt) > MAX_SPEECH_PROMPT:
            raise InvalidRequestError(
                "{name} takes at most {count:,} characters.", name="prompt", count=MAX_SPEECH_PROMPT
            )
        msgspec.structs.force_setattr(self, "prompt", clean_text(self.prompt).strip())


Request = ChatRequest | EmbeddingRequest | RerankRequest | TranscriptionRequest
