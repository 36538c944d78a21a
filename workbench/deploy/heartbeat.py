"""The server's signs of life, for the bundle's server.sh, which starts it again when they stop."""

import asyncio
import os
import signal
from contextlib import suppress

import psutil

from workbench.chat.service import ChatService

WATCHER_VARIABLE = "KIOSK_WATCHER_PID"
_BEAT_SECONDS = 1


class Pulse:
    def __init__(self, chat: ChatService) -> None:
        self._chat = chat
        self._engine_seconds = 0.0

    def is_alive(self) -> bool:
        """False while the model cannot answer, or has work and has computed nothing since the last call.

        A slow board is never taken for a stuck one, since it does compute.
        """
        status = self._chat.status
        if status.error:
            return False
        if not (self._chat.busy and self._chat.pid):
            return True
        before, self._engine_seconds = self._engine_seconds, _seconds_of_children()
        return self._engine_seconds != before


async def beat(chat: ChatService) -> None:
    """Until the watcher is gone. A beat needs the event loop and a free thread, as a visitor's request does."""
    pulse, watcher = Pulse(chat), os.environ.get(WATCHER_VARIABLE)
    while watcher == str(os.getppid()):
        if await asyncio.to_thread(pulse.is_alive):
            os.kill(int(watcher), signal.SIGUSR1)
        await asyncio.sleep(_BEAT_SECONDS)


def _seconds_of_children() -> float:
    seconds = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:2])
    return seconds
