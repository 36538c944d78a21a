"""One model of the pool, in memory or not, and the requests that wait for it."""

import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field

from workbench.chat.contract import EngineInfo
from workbench.chat.engine import Engine
from workbench.chat.reply import Reply
from workbench.errors import WorkbenchError

Start = Callable[[Engine], Reply]
"""Hands a request to an engine, without blocking."""


@dataclass(eq=False)
class WaitingRequest:
    """Its caller already reads `reply`, which repeats the engine's own once there is one."""

    start: Start
    reply: Reply = field(init=False)
    started: Reply | None = None

    def follow(self, started: Reply) -> None:
        self.started = started
        threading.Thread(target=self._repeat, args=(started,), daemon=True).start()

    def _repeat(self, started: Reply) -> None:
        try:
            for event in started:
                self.reply.push(event)
        except WorkbenchError as error:
            self.reply.push(error)


@dataclass(eq=False)
class ServedModel:
    """Only the pool changes it, under the pool's lock."""

    ref: str = field(repr=False)
    label: str
    """Its name until it has been loaded, and a local model's afterwards too."""
    remote_model: str | None = None
    engine: Engine | None = None
    info: EngineInfo | None = None
    """From its latest load. It is kept while the model is out of memory."""
    error: WorkbenchError | None = None
    """Why its latest load on demand failed."""
    waiting: list[WaitingRequest] = field(default_factory=list)
    loading: bool = False
    """Whether a thread is bringing it in for the waiting requests."""
    leaving: bool = False
    """It must make room, so new requests wait instead of keeping it busy for ever."""
    last_used: float = 0.0
    _replies: weakref.WeakSet[Reply] = field(default_factory=weakref.WeakSet)  # weak, so that no text is kept

    @property
    def name(self) -> str:
        return self.info.model if self.info else self.label

    @property
    def busy(self) -> bool:
        return not all(reply.ended for reply in self._replies)

    def start(self, start: Start) -> Reply:
        assert self.engine
        reply = start(self.engine)
        self._replies.add(reply)
        self.last_used = time.monotonic()
        return reply
