"""OpenAI's chat completions and text completions, which answer in the same envelope of choices."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from fastapi import APIRouter
from msgspec.structs import replace
from pydantic import Field
from starlette.responses import Response

from workbench.chat.service import ChatService
from workbench.engines.events import (
    Accepted,
    CallPart,
    Event,
    Finished,
    Logprobs,
    Reasoning,
    Text,
    TokenLogprob,
    Verdict,
)
from workbench.engines.reply import Completion
from workbench.prompts.request import ChatRequest, InvalidRequestError
from workbench.web.api.bodies import ChatMessage, OpenAiBody, TemplateOptions, read_turns
from workbench.web.api.logprobs import TokenColumns, token_entries
from workbench.web.api.streaming import STREAMS, Answer, Payload, Writer
from workbench.web.api.tool_options import ToolOptions

MAX_REPLIES = 32


class ChoicesBody(OpenAiBody):
    n: int | None = Field(None, ge=1, strict=False)

    def _repeated(self, requests: Sequence[ChatRequest]) -> list[ChatRequest]:
        """Each request `n` times. With one seed for all, the replies would be the same."""
        if (self.n or 1) == 1:
            return list(requests)
        key, copies = secrets.token_hex(16), []  # with one key, the copies read their prompt once
        for request in requests:
            for copy in range(self.n or 1):
                seed = request.sampling.seed
                sampling = replace(
                    request.sampling, seed=None if seed is None else seed + (-copy if seed < 0 else copy)
                )
                copies.append(replace(request, sampling=sampling, cache_key=request.cache_key or key))
        return copies


class CompletionBody(ChoicesBody):
    prompt: str | list[Any]
    logprobs: int | bool | None = None

    @property
    def prompts(self) -> list[Any]:
        return [self.prompt] if isinstance(self.prompt, str) else self.prompt

    def to_requests(self) -> list[ChatRequest]:
        if not self.prompts or not all(isinstance(prompt, str) for prompt in self.prompts):
            raise InvalidRequestError("{name} takes one text or a list of texts, not token ids.", name="prompt")
        alternatives = None if self.logprobs is None or self.logprobs is False else int(self.logprobs)
        return self._repeated([self._request(prompt=prompt, logprobs=alternatives) for prompt in self.prompts])


class ChatBody(ChoicesBody, ToolOptions):
    messages: list[ChatMessage] = Field(min_length=1)
    max_completion_tokens: int | None = None
    chat_template_kwargs: TemplateOptions | None = None
    reasoning_effort: str | None = None
    logprobs: bool | None = Field(None, strict=False)  # some clients send 0
    top_logprobs: int | None = None

    def to_requests(self) -> list[ChatRequest]:
        request = self._request(
            messages=read_turns([message.checked() for message in self.messages]),
            max_tokens=self.max_completion_tokens,
            thinking=self.chat_template_kwargs.enable_thinking if self.chat_template_kwargs else None,
            reasoning_effort=self.reasoning_effort,
            logprobs=self.top_logprobs or (0 if self.logprobs else None),
            **self.tool_fields(),
        )
        return self._repeated([request])


def router(chat: ChatService) -> APIRouter:
    routes, settings = APIRouter(prefix="/v1"), chat.settings
    # More than the queue holds would be told to try again, and fail every time.
    most_replies = min(MAX_REPLIES, settings.slots + settings.limits.waiting_requests)

    def answer(body: ChatBody | CompletionBody, prompts: int, kind: type["_ChoicesWriter"]) -> Response:
        if prompts * (body.n or 1) > most_replies:
            raise InvalidRequestError(
                "{name} asks for more than {limit} replies in all. Split them over several requests.",
                name="n" if prompts == 1 else "prompt",
                limit=most_replies,
            )
        requests = body.to_requests()
        writer = kind(body, requests, chat.model_name(body.model))
        return Answer(chat, requests, writer, stream=body.stream, model=body.model)

    @routes.post("/chat/completions", responses=STREAMS)
    async def chat_completions(body: ChatBody) -> Response:
        return answer(body, 1, _ChatWriter)

    @routes.post("/completions", responses=STREAMS)
    async def completions(body: CompletionBody) -> Response:
        return answer(body, len(body.prompts), _TextWriter)

    return routes


class _ChoicesWriter(Writer):
    trailer = b"data: [DONE]\n\n"
    id_prefix: str
    whole_kind: str
    chunk_kind: str

    def __init__(self, body: ChoicesBody, requests: Sequence[ChatRequest], model: str) -> None:
        self._requests = requests
        self._copies = body.n or 1
        self._usage_chunk = bool(body.stream_options and body.stream_options.include_usage)
        self._unsent_tokens: defaultdict[int, list[TokenLogprob]] = defaultdict(list)
        self._finished: dict[int, Finished] = {}
        self._verdict: Payload = {}
        """That of the first reply. It stands at the top of the whole answer, or of that reply's last chunk."""
        self._head = {
            "id": self.id_prefix + secrets.token_hex(12),
            "object": self.chunk_kind if body.stream else self.whole_kind,
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, completions: Sequence[Completion]) -> Payload:
        choices = []
        for index, completion in enumerate(completions):
            assert completion.finished
            self._finished[index] = completion.finished
            choices.append(self._choice(index, self._whole_content(completion), completion.logprobs))
        verdict = completions[0].verdict.summary() if completions[0].verdict else {}
        return self._head | {"choices": choices, "usage": self._usage()} | verdict

    def chunks(self, index: int, event: Event) -> Iterator[Payload]:
        if isinstance(event, Logprobs):  # they go out with the text that they spell, which comes next
            self._unsent_tokens[index] += event.tokens
            return
        if isinstance(event, Verdict) and index == 0:
            self._verdict = event.summary()
        if isinstance(event, Finished):
            self._finished[index] = event
        if (content := self._chunk_content(event)) is None:
            return
        chunk = self._head | {"choices": [self._choice(index, content, self._unsent_tokens.pop(index, []))]}
        if isinstance(event, Finished) and index == 0:
            chunk |= self._verdict
        if len(self._finished) < len(self._requests):
            yield chunk
        elif self._usage_chunk:
            yield chunk
            yield self._head | {"choices": [], "usage": self._usage()}
        else:
            yield chunk | {"usage": self._usage()}

    def _choice(self, index: int, content: Payload, tokens: Sequence[TokenLogprob]) -> Payload:
        finished = self._finished.get(index)
        return {
            "index": index,
            **content,
            "logprobs": self._logprobs(index, tokens) if tokens else None,
            "finish_reason": finished.finish_reason if finished else None,
        }

    def _usage(self) -> Payload:
        """A prompt counts once, however many replies it has."""
        firsts = [finished for index, finished in self._finished.items() if index % self._copies == 0]
        prompt_tokens = sum(finished.prompt_tokens for finished in firsts)
        completion_tokens = sum(finished.completion_tokens for finished in self._finished.values())
        usage: Payload = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(finished.cached_tokens for finished in firsts)},
        }
        return usage if all(finished.exact for finished in self._finished.values()) else usage | {"estimated": True}

    def _whole_content(self, completion: Completion) -> Payload:
        raise NotImplementedError

    def _chunk_content(self, event: Event) -> Payload | None:
        """None for an event that the protocol has no place for."""
        raise NotImplementedError

    def _logprobs(self, index: int, tokens: Sequence[TokenLogprob]) -> Payload:
        raise NotImplementedError


class _ChatWriter(_ChoicesWriter):
    id_prefix, whole_kind, chunk_kind = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def _whole_content(self, completion: Completion) -> Payload:
        message: Payload = {"role": "assistant", "content": completion.text}
        if completion.reasoning:
            message["reasoning_content"] = completion.reasoning
        if completion.tool_calls:
            message["content"] = completion.text or None
            message["tool_calls"] = [call.to_message() for call in completion.tool_calls]
        return {"message": message}

    def _chunk_content(self, event: Event) -> Payload | None:
        match event:
            case Accepted():
                return {"delta": {"role": "assistant", "content": ""}}
            case Text(text):
                return {"delta": {"content": text}}
            case Reasoning(text):
                return {"delta": {"reasoning_content": text}}
            case CallPart():
                call: Payload = {"index": event.index, "function": {"arguments": event.arguments}}
                if event.name:  # only once: clients join whatever is repeated
                    call |= {"id": event.id, "type": "function"}
                    call["function"]["name"] = event.name
                return {"delta": {"tool_calls": [call]}}
            case Finished():
                return {"delta": {}}
        return None

    def _logprobs(self, index: int, tokens: Sequence[TokenLogprob]) -> Payload:
        return {"content": token_entries(tokens)}


class _TextWriter(_ChoicesWriter):
    id_prefix, whole_kind, chunk_kind = "cmpl-", "text_completion", "text_completion"

    def __init__(self, body: ChoicesBody, requests: Sequence[ChatRequest], model: str) -> None:
        super().__init__(body, requests, model)
        self._columns = [TokenColumns(request.prompt or "") for request in requests]

    def _whole_content(self, completion: Completion) -> Payload:
        return {"text": completion.text}

    def _chunk_content(self, event: Event) -> Payload | None:
        if isinstance(event, Text):
            return {"text": event.text}
        return {"text": ""} if isinstance(event, Finished) else None

    def _logprobs(self, index: int, tokens: Sequence[TokenLogprob]) -> Payload:
        return self._columns[index](tokens)
