"""One request to a remote server, from its first attempt to its last event."""

import asyncio
from collections.abc import Iterator

import httpx
import msgspec

from workbench.engines.contract import ContextOverflowError, EngineUnavailableError
from workbench.engines.events import Accepted
from workbench.engines.remote import failures
from workbench.engines.remote.client import Client
from workbench.engines.remote.protocol import Chunk, ModelCard
from workbench.engines.remote.request_body import request_body
from workbench.engines.remote.transcript import Transcript
from workbench.engines.remote.unopened_reasoning import Habits
from workbench.engines.reply import Reply
from workbench.errors import WorkbenchError
from workbench.prompts.request import ChatRequest, InvalidRequestError

# How long a model's first reply is held back, in case a lone </think> shows that its start is reasoning.
_HOLD_SECONDS = 0.5


class Exchange:
    def __init__(
        self, client: Client, base: httpx.URL, model: ModelCard, request: ChatRequest, reply: Reply, habits: Habits
    ) -> None:
        self._client, self._base, self._model, self._request, self._reply = client, base, model, request, reply
        self._transcript = Transcript(request, habits)
        self._accepted = False

    async def run(self, timeout: float) -> None:
        *earlier, last = _attempts(self._request)
        try:
            for attempt in earlier:
                try:
                    return await self._ask(attempt, timeout)
                except ContextOverflowError:
                    if self._accepted:
                        raise
            await self._ask(last, timeout)
        except TimeoutError:
            raise failures.stalled(self._client.address, timeout) from None

    def end(self, *, cancelled: bool, error: BaseException | None) -> None:
        if not self._accepted and not error:
            self._reply.push(Accepted())
        self._reply.push(*self._transcript.held_back())
        # After the finish reason only the counts can be lost, and those are then estimated.
        if error is None or self._transcript.finish_reason in ("stop", "length", "tool_calls"):
            self._reply.push(self._transcript.finished(cancelled=cancelled))
        elif isinstance(error, WorkbenchError):
            self._reply.push(error)
        else:
            self._reply.push(
                EngineUnavailableError(
                    "The request could not be sent: {reason}.", reason=self._client.address.hide(repr(error))
                )
            )

    async def _ask(self, request: ChatRequest, timeout: float, *, with_usage: bool = True) -> None:
        body = request_body(request, self._model)
        if not with_usage:
            del body["stream_options"]
        route = "chat/completions" if request.prompt is None else "completions"
        try:
            async with asyncio.timeout(timeout) as deadline, self._client.open(self._base, route, body) as response:
                self._transcript.request = request

                def handle(data: bytes) -> None:
                    # Only data counts as a sign of life: a proxy goes on sending comments for a server that hangs.
                    deadline.reschedule(asyncio.get_running_loop().time() + timeout)
                    self._take(data, len(self._request.messages) - len(request.messages))

                if "json" in response.headers.get("content-type", ""):
                    handle(await self._client.read(response))
                elif not await self._client.each_event(response, handle) and not self._transcript.finish_reason:
                    is_page = "html" in response.headers.get("content-type", "")
                    raise (failures.wrong_protocol if is_page else failures.connection_cut)(self._client.address)
        except InvalidRequestError as error:
            if not with_usage or "stream_options" not in str(error):
                raise
            await self._ask(request, timeout, with_usage=False)

    def _take(self, data: bytes, dropped_messages: int) -> None:
        chunk: Chunk = self._client.decode(data, Chunk)
        if chunk.error:
            raise failures.refusal(self._client.address, 200, data)
        if not self._accepted:
            self._accepted = True
            self._reply.push(Accepted(dropped_messages))
        had_begun = self._transcript.has_begun
        self._reply.push(*self._transcript.add(chunk))
        if self._transcript.has_begun and not had_begun:
            asyncio.get_running_loop().call_later(_HOLD_SECONDS, lambda: self._reply.push(*self._transcript.release()))
        if self._transcript.finish_reason in ("abort", "error"):
            raise failures.connection_cut(self._client.address)


def _attempts(request: ChatRequest) -> Iterator[ChatRequest]:
    """The request, then ever shorter ones. Without the server's tokenizer, only trying shows which of them fits."""
    messages = request.messages
    system = next((index for index, turn in enumerate(messages) if turn.role != "system"), 0)
    starts = [system, *(index for index in range(system + 1, len(messages)) if messages[index].role == "user")]
    while starts:
        shorter = msgspec.structs.replace(request, messages=messages[:system] + messages[starts[0] :])
        yield shorter
        if request.max_tokens:  # vLLM refuses a max_tokens past the room left; without one it fills that room
            yield msgspec.structs.replace(shorter, max_tokens=None)
        starts = starts[max(1, len(starts) // 4) :] if request.drop_old_turns else []
