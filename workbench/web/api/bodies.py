"""What the routes' request bodies share: sampling options, messages, and the refusal of anything else."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from workbench.core.nesting import check_nesting
from workbench.messages import Message
from workbench.prompts.messages import Turn, read_messages
from workbench.prompts.request import ChatRequest, InvalidRequestError, Sampling
from workbench.settings import SAMPLING_SETTINGS
from workbench.web.api.reply_formats import FormatOptions

# Options that a route may not take, each with the values that ask for nothing. Clients often send those.
_HARMLESS: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "echo": (False,),
    "suffix": ("",),
    "tools": ([],),
    "functions": ([],),
    "tool_calls": ([],),
    "annotations": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "parallel_tool_calls": (True, False),
    "modalities": (["text"],),
    "store": (False,),
    "background": (False,),
}
# Labels for the caller's own records, which by definition do not change a reply.
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key", "name", "client_metadata")
# Wishes about cost, speed and style that a hosted service may heed or not.
_HINTS = (
    *("verbosity", "service_tier", "prompt_cache_retention", "prompt_cache_options", "storage_routing"),
    *("prediction", "include_obfuscation", "generate_summary", "max_tool_calls"),  # the last counts only hosted tools
)
_ON_CHAT_ROUTE = Message("Send the request to /v1/chat/completions, which takes it.")
_AS_TOOLS = Message("Use tools, tool_choice and messages with the role tool.")
_NOT_KEPT_HERE = Message("Send the whole conversation each time, or previous_response_id to /v1/responses.")
_REMEDIES = {
    **dict.fromkeys(("n", "logprobs", "top_logprobs", "tools", "tool_choice", "reasoning_effort"), _ON_CHAT_ROUTE),
    **dict.fromkeys(("functions", "function_call", "role=function"), _AS_TOOLS),
    **dict.fromkeys(("store", "previous_response_id", "conversation"), _NOT_KEPT_HERE),
    "best_of": Message("Ask for several replies with n, and choose among them."),
    "grammar": Message("Use response_format with a JSON schema or a regular expression."),
}


def unsupported(name: str, remedy: Message | None = None) -> InvalidRequestError:
    remedy = remedy or _REMEDIES.get(name) or Message("Leave it out; /openapi.json lists the options that work.")
    return InvalidRequestError("{name} is not supported here. {remedy}", name=name[:100], remedy=remedy)


class Body(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _within_nesting_limit(cls, given: Any) -> Any:
        check_nesting(given)
        return given

    def refuse_unsupported(self) -> None:
        for name, value in (self.model_extra or {}).items():
            if value is not None and name not in _LABELS + _HINTS and value not in _HARMLESS.get(name, ()):
                raise unsupported(name)
        for _, value in self:
            if isinstance(value, Body):
                value.refuse_unsupported()


class Options(Body, FormatOptions):
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    repetition_penalty: float | None = None
    repeat_last_n: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: dict[str, float] | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    ignore_eos: bool = False
    prompt_cache_key: str | None = None
    cache_salt: str | None = None
    """vLLM's name for the same. It also keeps the request apart from others in the local profile."""

    def _request(self, *, max_tokens: int | None = None, **fields: Any) -> ChatRequest:
        """`max_tokens` is for a protocol's own name for that option, which goes first."""
        self.refuse_unsupported()
        given = {name: getattr(self, name) for name in SAMPLING_SETTINGS}
        if self.top_k == -1:  # vLLM's way to say "all"
            given["top_k"] = 0
        if self.repeat_penalty is None:
            given["repeat_penalty"] = self.repetition_penalty
        sampling = Sampling(repeat_window=self.repeat_last_n, seed=self.seed, **given)
        limit = self.max_tokens if max_tokens is None else max_tokens
        return ChatRequest(
            sampling=sampling,
            max_tokens=None if limit == -1 else limit,  # llama-server's way to say "no limit"
            stop=(self.stop,) if isinstance(self.stop, str) and self.stop else tuple(self.stop or ()),
            ignore_end=self.ignore_eos,
            logit_bias=self._biases(),
            format=self.reply_format(),
            free_text=self.asks_for_text(),
            private=bool(self.cache_salt),
            cache_key=self.cache_salt or self.prompt_cache_key or "",
            **fields,
        )

    def _biases(self) -> dict[int, float]:
        try:
            return {int(token): bias for token, bias in (self.logit_bias or {}).items()}
        except ValueError:
            raise InvalidRequestError(
                "{name} takes token ids as its keys. The Tokens tab shows a text's ids.", name="logit_bias"
            ) from None


class StreamOptions(Body):
    include_usage: bool | None = None


class OpenAiBody(Options):
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None


class TemplateOptions(Body):
    enable_thinking: bool | None = None


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Any]] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    """The same, by the name that vLLM and Ollama give it."""
    parsed: Any = None
    """The openai package's own copy of `content`, which a stored reply from `parse` still holds."""
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None

    def checked(self) -> dict[str, Any]:
        self.refuse_unsupported()
        if self.role == "function":
            raise unsupported("role=function")
        return self.model_dump()


def read_turns(messages: list[dict[str, Any]]) -> tuple[Turn, ...]:
    """Every protocol's messages, and so every content part, pass through here in the shape of chat completions."""
    for message in messages:
        for part in message["content"] if isinstance(message["content"], list) else ():
            if part.get("type") not in ("text", "image_url"):
                raise unsupported(str(part.get("type")), Message("Send parts of the type text or image_url."))
            if part["type"] == "text":
                part.setdefault("text", "")  # some clients leave out whatever is empty
    return read_messages(messages)
