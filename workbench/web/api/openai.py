"""OpenAI's protocol: chat completions, text completions and the list of models."""

import secrets
import time
from collections.abc import Iterator

from fastapi import APIRouter
from starlette.responses import Response

from workbench.chat.contract import Accepted, Event, Finished, Reasoning, Text
from workbench.chat.reply import Completion
from workbench.chat.service import ChatService
from workbench.core.policy import Policy
from workbench.web.api.bodies import ChatBody, CompletionBody
from workbench.web.api.failures import UnknownModelError
from workbench.web.api.streaming import STREAMS, Payload, StreamedReply, WholeReply


def router(chat: ChatService) -> APIRouter:
    routes = APIRouter(prefix="/v1")
    policy = Policy(chat.settings)
    started = int(time.time())

    def loaded_model(asked: str | None) -> str:
        name = chat.require_info().model
        if asked and asked not in (name, chat.ref):
            raise UnknownModelError("There is no model called {asked}; {name} is loaded.", asked=asked[:200], name=name)
        return name

    def card(name: str) -> Payload:
        return {"id": name, "object": "model", "created": started, "owned_by": "workbench"}

    def answer(body: ChatBody | CompletionBody) -> Response:
        request = body.to_request()
        writer = _AnswerWriter(body, loaded_model(body.model))
        if body.stream:
            return StreamedReply(chat.submit(request), policy, writer.chunks, trailer=b"data: [DONE]\n\n")
        return WholeReply(chat.submit(request), policy, writer.whole)

    @routes.post("/chat/completions", responses=STREAMS)
    async def chat_completions(body: ChatBody) -> Response:
        return answer(body)

    @routes.post("/completions", responses=STREAMS)
    async def completions(body: CompletionBody) -> Response:
        return answer(body)

    @routes.get("/models")
    async def models() -> Payload:
        return {"object": "list", "data": [card(info.model)] if (info := chat.info) else []}

    @routes.get("/models/{name:path}")
    async def model(name: str) -> Payload:
        return card(loaded_model(name))

    return routes


class _AnswerWriter:
    """Writes one request's answer in OpenAI's shape, as a whole or as chunks."""

    def __init__(self, body: ChatBody | CompletionBody, model: str) -> None:
        self._is_chat = isinstance(body, ChatBody)
        self._usage_chunk = bool(body.stream_options and body.stream_options.include_usage)
        chat_kind = "chat.completion.chunk" if body.stream else "chat.completion"
        self._head = {
            "id": ("chatcmpl-" if self._is_chat else "cmpl-") + secrets.token_hex(12),
            "object": chat_kind if self._is_chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, completion: Completion) -> Payload:
        assert completion.finished
        message = {"role": "assistant", "content": completion.text}
        if completion.reasoning:
            message["reasoning_content"] = completion.reasoning
        return self._choice("message", message, completion.finished.finish_reason) | _usage(completion.finished)

    def chunks(self, event: Event) -> Iterator[Payload]:
        if isinstance(event, Text):
            yield self._choice("delta", {"content": event.text})
        elif isinstance(event, Finished):
            last = self._choice("delta", {}, event.finish_reason)
            if self._usage_chunk:
                yield last
                last = self._head | {"choices": []}
            yield last | _usage(event)
        elif self._is_chat and isinstance(event, Reasoning):
            yield self._choice("delta", {"reasoning_content": event.text})
        elif self._is_chat and isinstance(event, Accepted):
            yield self._choice("delta", {"role": "assistant", "content": ""})

    def _choice(self, key: str, message: dict[str, str], finish_reason: str | None = None) -> Payload:
        content = {key: message} if self._is_chat else {"text": message.get("content", "")}
        return self._head | {"choices": [{"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}]}


def _usage(finished: Finished) -> Payload:
    usage: Payload = {
        "prompt_tokens": finished.prompt_tokens,
        "completion_tokens": finished.completion_tokens,
        "total_tokens": finished.prompt_tokens + finished.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": finished.cached_tokens},
    }
    return {"usage": usage if finished.exact else usage | {"estimated": True}}
