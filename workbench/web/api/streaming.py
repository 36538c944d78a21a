"""Sending a reply over HTTP. However the exchange ends, the reply is cancelled with it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import msgspec
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from workbench.chat.contract import Event
from workbench.chat.reply import Completion, Reply
from workbench.core.policy import Policy
from workbench.errors import WorkbenchError
from workbench.web.api.failures import describe, error_response

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
Payload = dict[str, Any]
# For /openapi.json.
STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


class _ReplyResponse(Response):
    def __init__(self, reply: Reply, policy: Policy) -> None:
        super().__init__()
        self._policy = policy
        self._reply = reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Listening, not waiting for a write to fail: nothing is written while a request is queued or in prefill.
        hang_up = asyncio.create_task(self._cancel_on_hang_up(receive))
        with self._reply:
            try:
                await self._answer(aiter(self._reply), scope, receive, send)
            except WorkbenchError as error:
                await error_response(error, self._policy.shown)(scope, receive, send)
            finally:
                hang_up.cancel()

    async def _cancel_on_hang_up(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._reply.cancel()

    async def _answer(self, events: AsyncIterator[Event], scope: Scope, receive: Receive, send: Send) -> None:
        raise NotImplementedError


class WholeReply(_ReplyResponse):
    def __init__(self, reply: Reply, policy: Policy, render: Callable[[Completion], Payload]) -> None:
        super().__init__(reply, policy)
        self._render = render

    async def _answer(self, events: AsyncIterator[Event], scope: Scope, receive: Receive, send: Send) -> None:
        async for _ in events:
            pass
        await JSONResponse(self._render(self._reply.completion))(scope, receive, send)


class StreamedReply(_ReplyResponse):
    """Server-sent events. `with_error` is added to an error's event, and `trailer` follows the last event."""

    def __init__(
        self,
        reply: Reply,
        policy: Policy,
        render: Callable[[Event], Iterable[Payload]],
        *,
        with_error: Payload | None = None,
        trailer: bytes = b"",
    ) -> None:
        super().__init__(reply, policy)
        self._render = render
        self._with_error = with_error or {}
        self._trailer = trailer

    async def _answer(self, events: AsyncIterator[Event], scope: Scope, receive: Receive, send: Send) -> None:
        async def write(payloads: Iterable[Payload]) -> None:
            if body := b"".join(b"data: %s\n\n" % msgspec.json.encode(payload) for payload in payloads):
                await send({"type": "http.response.body", "body": body, "more_body": True})

        accepted = await anext(events)  # a refusal comes before the headers, and so keeps its status
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            await write(self._render(accepted))
            async for event in events:
                await write(self._render(event))
        except WorkbenchError as error:
            await write([self._with_error | describe(error, self._policy.shown)[1]])
        await send({"type": "http.response.body", "body": self._trailer})
