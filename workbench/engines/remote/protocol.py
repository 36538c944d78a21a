"""What OpenAI-compatible servers send: their list of models, and a reply's chunks."""

from typing import Any

from msgspec import Struct, field

from workbench.engines.events import TokenLogprob

# These hand `chat_template_kwargs` to the template.
_WITH_THINKING_SWITCH = ("vllm", "sglang", "llamacpp", "workbench")
_IMPOSSIBLE = float("-inf")


class ModelLimits(Struct):
    n_ctx: int | None = None


class ModelCard(Struct):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None
    meta: ModelLimits | None = None
    max_token_len: int | None = None
    """This and the next are from `axllm serve`."""
    thinking_mode: Any = None

    @property
    def context(self) -> int | None:
        return self.max_model_len or self.max_token_len or (self.meta.n_ctx if self.meta else None) or None

    @property
    def has_thinking_switch(self) -> bool:
        return self.owned_by in _WITH_THINKING_SWITCH or self.thinking_mode is not None

    @property
    def is_llama_server(self) -> bool:
        return self.owned_by == "llamacpp"


class ModelList(Struct):
    data: list[ModelCard] | None


class Part(Struct):
    """Mistral's models send their content as a list of these."""

    text: str | None = None
    thinking: "str | list[Part] | None" = None

    @property
    def reasoning(self) -> str:
        if isinstance(self.thinking, list):
            return "".join(part.text or "" for part in self.thinking)
        return self.thinking or ""


class FunctionDelta(Struct, frozen=True):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class CallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: FunctionDelta = FunctionDelta()


class Delta(Struct):
    content: str | list[Part] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[CallDelta] | None = None

    def reasoning_and_text(self) -> tuple[str, str]:
        parts = self.content if isinstance(self.content, list) else [Part(self.content)]
        reasoning = self.reasoning_content or self.reasoning or "".join(part.reasoning for part in parts)
        return reasoning, "".join(part.text or "" for part in parts)


class ScoredToken(Struct):
    token: str = ""
    logprob: float | None = None
    raw: list[int] | None = field(default=None, name="bytes")
    top_logprobs: "list[ScoredToken] | None" = None

    def read(self, alternatives: int) -> TokenLogprob:
        others = sorted((one.read(0) for one in self.top_logprobs or ()), key=lambda one: -one.logprob)
        return TokenLogprob(
            self.token.encode() if self.raw is None else bytes(self.raw),
            _IMPOSSIBLE if self.logprob is None else self.logprob,
            tuple(others[:alternatives]),
        )


class ChoiceLogprobs(Struct):
    content: list[ScoredToken] | None = None
    tokens: list[str] | None = None
    """A text completion has this and the next two lists in place of `content`."""
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None

    def read(self, alternatives: int) -> tuple[TokenLogprob, ...]:
        tokens = self.tokens or []
        scored = list(self.content or [])
        tops = self.top_logprobs or [None] * len(tokens)
        for token, logprob, top in zip(tokens, self.token_logprobs or (), tops, strict=False):
            others = [ScoredToken(text, score) for text, score in (top or {}).items()]
            scored.append(ScoredToken(token, logprob, top_logprobs=others))
        return tuple(token.read(alternatives) for token in scored)


class Choice(Struct):
    delta: Delta | None = None
    message: Delta | None = None
    """From a server that does not stream."""
    text: str | None = None
    logprobs: ChoiceLogprobs | None = None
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
