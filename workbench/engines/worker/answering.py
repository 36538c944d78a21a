"""What an engine's process runs for a model that does not generate tokens, or that uses other models."""

from collections import deque
from collections.abc import Generator
from contextlib import closing
from multiprocessing.connection import Connection
from typing import NoReturn, Protocol, runtime_checkable

import msgspec

from workbench.engines.contract import EngineInfo
from workbench.engines.events import Accepted, Event, Finished
from workbench.engines.worker.commands import Cancel, Launch, Submit
from workbench.errors import reported
from workbench.prompts.request import Request

_CANCELLED = Finished(finish_reason="cancelled", prompt_tokens=0, cached_tokens=0, completion_tokens=0)


@runtime_checkable
class Answerer(Protocol):
    """It may load other models into its own process, or start engines of its own for them."""

    info: EngineInfo

    def answer(self, request: Request) -> Generator[Event, None, None]:
        """`Accepted` first and `Finished` last, or else it raises. It is closed early if the request is cancelled."""

    def close(self) -> None:
        """As `Backend.close`."""


class AnsweringWorker:
    """One request at a time, in the order in which they came."""

    def __init__(self, connection: Connection, answerer: Answerer, launch: Launch) -> None:
        self._connection, self._answerer, self._launch = connection, answerer, launch
        self._waiting: deque[Submit] = deque()
        self._running: int | None = None

    def run(self) -> NoReturn:
        self._connection.send(msgspec.structs.replace(self._answerer.info, model=self._launch.name))
        while True:
            if self._waiting and not self._connection.poll():
                self._answer(self._waiting.popleft())
            else:
                self._receive()

    def _answer(self, submit: Submit) -> None:
        self._running = submit.number
        try:
            with closing(self._answerer.answer(submit.request)) as events:
                for event in events:
                    self._connection.send([(submit.number, event)])
                    while self._connection.poll():
                        self._receive()
                    if self._running is None:
                        self._connection.send([(submit.number, _CANCELLED)])
                        return
        except Exception as error:  # noqa: BLE001 - it fails this request, and the others go on
            self._connection.send([(submit.number, reported(error))])

    def _receive(self) -> None:
        command: Submit | Cancel = self._connection.recv()
        if isinstance(command, Submit):
            self._waiting.append(command)
        elif command.number == self._running:
            self._running = None
        elif waiting := next((one for one in self._waiting if one.number == command.number), None):
            self._waiting.remove(waiting)
            self._connection.send([(command.number, Accepted()), (command.number, _CANCELLED)])
