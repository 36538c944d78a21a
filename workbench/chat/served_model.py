"""One model of the pool, in memory or not, and the requests that wait for it."""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from workbench.core.ledger import Share
from workbench.engines.contract import Engine, EngineInfo
from workbench.engines.reply import Reply
from workbench.errors import WorkbenchError, reported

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
            for event in started:  # which also checks the finished reply
                self.reply.push(event)
        except Exception as error:  # noqa: BLE001 - its reader would otherwise wait for ever
            self.reply.push(reported(error))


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
    share: Share = field(default_factory=lambda: Share(0))
    """The bytes that its engine was estimated to take."""
    _file_version: tuple[int, ...] | None = None
    _replies: weakref.WeakSet[Reply] = field(default_factory=weakref.WeakSet)  # weak, so that no text is kept

    @property
    def name(self) -> str:
        return self.info.model if self.info else self.label

    @property
    def busy(self) -> bool:
        return bool(self.open_replies())

    def open_replies(self) -> set[Reply]:
        return {reply for reply in self._replies if not reply.ended}

    @property
    def outdated(self) -> bool:
        """Whether its file was replaced since it was loaded, as when a variant is written again."""
        return self._file_version is not None and self._version_on_disk() not in (None, self._file_version)

    def attach(self, engine: Engine) -> None:
        self.engine, self.info, self.error = engine, engine.info, None
        self._file_version = self._version_on_disk()

    def _version_on_disk(self) -> tuple[int, ...] | None:
        """None if there is no file. A model whose file was removed goes on answering from memory."""
        with suppress(OSError):
            if self.info and self.info.path and (path := Path(self.info.path)).exists():
                status = path.stat()
                # A folder's time also changes when a note is left in it.
                return (status.st_ino,) if path.is_dir() else (status.st_ino, status.st_size, status.st_mtime_ns)
        return None

    def start(self, start: Start) -> Reply:
        assert self.engine
        reply = start(self.engine)
        self._replies.add(reply)
        self.last_used = time.monotonic()
        return reply
