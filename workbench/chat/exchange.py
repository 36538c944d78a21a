"""One visitor's conversation while it is live: asking, following the reply at a pace a page can draw, stopping."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field

from workbench.chat.contract import ChatRequest
from workbench.chat.conversation import Conversation
from workbench.chat.reply import Completion, Reply
from workbench.chat.service import ChatService
from workbench.errors import CancelledError

# Drawing takes CPU from the model, so after its first text a reply is shown only this often; a long one, less often.
FRAME_SECONDS = 0.3
_CHARACTERS_PER_FRAME_SECOND = 15_000


@dataclass
class Visit:
    conversation: Conversation | None = None
    """None until the browser has sent what it stored."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while the conversation changes, so that a message sent right after Stop follows the stopped reply."""
    _reply: Reply | None = None
    _stopped: bool = False

    def stop(self) -> None:
        self._stopped = True
        if reply := self._reply:
            reply.cancel()

    async def ask(
        self, chat: ChatService, request: Callable[[], ChatRequest], into: Completion
    ) -> AsyncGenerator[None]:
        """Fill `into`, yielding whenever it is time to draw. Waits for a model that is still loading."""
        self._stopped = False
        while not chat.info and chat.status.loading:
            yield
            await asyncio.sleep(FRAME_SECONDS)
            if self._stopped:
                raise CancelledError("Cancelled.")
        self._reply = reply = chat.submit(request())
        urgent = asyncio.Event()
        reading = asyncio.create_task(_read(reply, into, urgent))
        try:
            while not reading.done():
                yield
                pause = max(FRAME_SECONDS, (len(into.text) + len(into.reasoning)) / _CHARACTERS_PER_FRAME_SECOND)
                timer = asyncio.get_running_loop().call_later(pause, urgent.set)
                await urgent.wait()
                timer.cancel()
                urgent.clear()
            reading.result()
        finally:
            reply.cancel()
            reading.cancel()
            self._reply = None


async def _read(reply: Reply, into: Completion, urgent: asyncio.Event) -> None:
    """The first text and the end do not wait for the next frame."""
    try:
        async for event in reply:
            blank = not (into.text or into.reasoning or into.tool_calls)
            into.add(event)
            if blank and (into.text or into.reasoning or into.tool_calls):
                urgent.set()
    finally:
        urgent.set()
