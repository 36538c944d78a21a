"""Sending a request's replies over HTTP. However the exchange ends, the replies are cancelled with it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, aclosing
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from workbench.chat.service import ChatService
from workbench.core.policy import Policy
from workbench.engines.events import Event
from workbench.engines.reply import Completion, Reply
from workbench.errors import WorkbenchError
from workbench.prompts.request import Request
from workbench.web.api.failures import describe, error_response

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
Payload = dict[str, Any]
# For /openapi.json.
STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


class Writer:
    """Puts the answer to one request into a protocol's shapes."""

    trailer = b""
    """What follows a stream's last event."""

    def whole(self, completions: Sequence[Completion]) -> Payload:
        raise NotImplementedError

    def response(self, completions: Sequence[Completion]) -> Response:
        return Response(msgspec.json.encode(self.whole(completions)), media_type="application/json")

    def chunks(self, index: int, event: Event) -> Iterable[Payload]:
        """`index` says which of the request's replies the event belongs to."""
        raise NotImplementedError

    def failure(self, body: Payload) -> Iterable[Payload]:
        """How a stream ends after an error, given the body that it would have had as an answer of its own."""
        return [body]

    def frame(self, payload: Payload) -> bytes:
        return b"data: %s\n\n" % msgspec.json.encode(payload)


class Answer(Response):
    """Submits the requests, and sends their replies as one JSON body or as server-sent events."""

    def __init__(
        self,
        chat: ChatService,
        requests: Sequence[Request],
        writer: Writer,
        *,
        stream: bool | None,
        model: str | None = None,
    ) -> None:
        super().__init__()
        self._chat, self._requests, self._writer, self._stream, self._model = chat, requests, writer, stream, model
        self._policy = Policy(chat.settings)
        self._replies: list[Reply] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with ExitStack() as running:
                for request in self._requests:
                    self._replies.append(running.enter_context(self._chat.submit(request, model=self._model)))
                # Listening, not waiting for a write to fail: nothing is written in the queue or during prefill.
                running.callback(asyncio.create_task(self._cancel_on_hang_up(receive)).cancel)
                streams = [aiter(reply) for reply in self._replies]
                # A refusal comes in place of a reply's first event: before the headers, so that it keeps its status.
                accepted = [await anext(stream) for stream in streams]
                async with aclosing(_interleaved(streams)) as events:
                    if self._stream:
                        await self._send_events(accepted, events, send)
                        return
                    async for _ in events:
                        pass
            response = self._writer.response([reply.completion for reply in self._replies])
        except WorkbenchError as error:
            response = error_response(error, self._policy.shown)
        await response(scope, receive, send)

    async def _cancel_on_hang_up(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        for reply in self._replies:
            reply.cancel()

    async def _send_events(self, accepted: list[Event], events: AsyncIterator[tuple[int, Event]], send: Send) -> None:
        writer = self._writer

        async def write(payloads: Iterable[Payload]) -> None:
            if body := b"".join(map(writer.frame, payloads)):
                await send({"type": "http.response.body", "body": body, "more_body": True})

        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            for index, event in enumerate(accepted):
                await write(writer.chunks(index, event))
            async for index, event in events:
                await write(writer.chunks(index, event))
        except WorkbenchError as error:
            await write(writer.failure(describe(error, self._policy.shown)[1]))
        await send({"type": "http.response.body", "body": writer.trailer})


async def _interleaved(streams: Sequence[AsyncIterator[Event]]) -> AsyncGenerator[tuple[int, Event]]:
    """Each stream's events as they come, with its index. The first error ends them all."""
    if len(streams) == 1:  # as nearly always, and a task and a queue cost more than a short request's own work
        async for event in streams[0]:
            yield 0, event
        return
    arrivals: asyncio.Queue[tuple[int, Event] | WorkbenchError | None] = asyncio.Queue()

    async def forward(index: int) -> None:
        try:
            async for event in streams[index]:
                arrivals.put_nowait((index, event))
        except WorkbenchError as error:
            arrivals.put_nowait(error)
        finally:
            arrivals.put_nowait(None)

    readers = [asyncio.create_task(forward(index)) for index in range(len(streams))]
    try:
        for _ in readers:  # each ends with one None
            while arrival := await arrivals.get():
                if isinstance(arrival, WorkbenchError):
                    raise arrival
                yield arrival
    finally:
        for reader in readers:
            reader.cancel()
