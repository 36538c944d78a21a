"""The routes' request bodies, and the chat request that each stands for."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from workbench.chat.contract import ChatRequest, InvalidRequestError, Sampling, Turn
from workbench.tokens.messages import read_messages

# Options that we do not implement, each with the values that ask for nothing. Clients often send those.
_HARMLESS: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "echo": (False,),
    "suffix": ("",),
    "tools": ([],),
    "functions": ([],),
    "tool_calls": ([],),
    "annotations": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "parallel_tool_calls": (True, False),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "store": (False,),
    "service_tier": ("auto", "default"),
    "include_obfuscation": (False,),
}
# Labels for the caller's own records, which by definition do not change a reply.
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key", "name")


def _unsupported(name: str) -> InvalidRequestError:
    return InvalidRequestError("{name} is not supported by this server. Leave it out.", name=name[:100])


class Body(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True)

    def refuse_unsupported(self) -> None:
        for name, value in (self.model_extra or {}).items():
            if value is not None and name not in _LABELS and value not in _HARMLESS.get(name, ()):
                raise _unsupported(name)
        for _, value in self:
            if isinstance(value, Body):
                value.refuse_unsupported()


class Options(Body):
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    ignore_eos: bool = False

    def _request(self, **fields: Any) -> ChatRequest:
        self.refuse_unsupported()
        sampling = Sampling(
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=0 if self.top_k == -1 else self.top_k,  # vLLM's way to say "all"
            min_p=self.min_p,
            repeat_penalty=self.repetition_penalty if self.repeat_penalty is None else self.repeat_penalty,
            seed=self.seed,
        )
        stop = (self.stop,) if isinstance(self.stop, str) and self.stop else tuple(self.stop or ())
        fields.setdefault("max_tokens", self.max_tokens)
        return ChatRequest(sampling=sampling, stop=stop, ignore_end=self.ignore_eos, **fields)


class GenerateBody(Options):
    prompt: str
    max_tokens: int | None = 1024
    temperature: float | None = 0.6
    top_p: float | None = 0.9

    def to_request(self) -> ChatRequest:
        if not self.prompt.strip():
            raise InvalidRequestError("The prompt is empty. Write something for the model to continue.")
        return self._request(messages=(Turn("user", self.prompt),))


class StreamOptions(Body):
    include_usage: bool | None = None


class OpenAiBody(Options):
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None


class CompletionBody(OpenAiBody):
    prompt: str | list[str]

    def to_request(self) -> ChatRequest:
        prompts = [self.prompt] if isinstance(self.prompt, str) else self.prompt
        if len(prompts) != 1:
            raise InvalidRequestError("{name} must be one text. Send a request for each.", name="prompt")
        return self._request(prompt=prompts[0])


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Any]] | None = None
    reasoning_content: str | None = None
    """Accepted, since clients send our replies back whole. Templates leave earlier reasoning out of the prompt."""

    def checked(self) -> dict[str, Any]:
        self.refuse_unsupported()
        if self.role in ("tool", "function"):
            raise _unsupported(f"role={self.role}")
        for part in self.content if isinstance(self.content, list) else ():
            if part.get("type") != "text":
                raise _unsupported(str(part.get("type")))
        return self.model_dump()


class TemplateOptions(Body):
    enable_thinking: bool | None = None


class ChatBody(OpenAiBody):
    messages: list[ChatMessage] = Field(min_length=1)
    max_completion_tokens: int | None = None
    chat_template_kwargs: TemplateOptions | None = None

    def to_request(self) -> ChatRequest:
        return self._request(
            messages=read_messages([message.checked() for message in self.messages]),
            max_tokens=self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens,
            thinking=self.chat_template_kwargs.enable_thinking if self.chat_template_kwargs else None,
        )
