"""The server's handle on a local engine's process: it routes events to replies, and restarts it if it dies."""

import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from workbench.core.child import Child
from workbench.core.progress import OnProgress, Progress
from workbench.engines.contract import EngineInfo, EngineUnavailableError, QueueFullError
from workbench.engines.events import Accepted, Finished
from workbench.engines.reply import Reply
from workbench.engines.worker.commands import Cancel, Command, Count, Launch, SendLog, Submit
from workbench.errors import CancelledError, WorkbenchError, reported
from workbench.messages import Message
from workbench.prompts.messages import Turn
from workbench.prompts.request import Request

logger = logging.getLogger(__name__)

# An engine that dies again while it loads is tried after a pause, which doubles each time.
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30.0


@dataclass
class _Open:
    """A command that has not had its last answer yet."""

    command: Command
    deliver: Callable[[Any], None]
    may_resend: bool = True
    """A request that the engine had not accepted when it died is sent once more."""


def _run_worker(connection: Connection, launch: Launch) -> None:
    from workbench.engines.worker.process import run_worker  # it brings numpy, which the server does without

    run_worker(connection, launch)


class _Process:
    """One run of the worker. Commands are written by a thread, so that sending never blocks the caller."""

    def __init__(self, launch: Launch, deliver: Callable[[list[tuple[int, object]]], None]) -> None:
        self._deliver = deliver
        self.child = Child(_run_worker, launch, holds_device=launch.holds_device)
        self._commands: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self.send = self._commands.put
        threading.Thread(target=self._write, daemon=True).start()

    def _write(self) -> None:
        for command in iter(self._commands.get, None):
            try:
                self.child.connection.send(command)
            except OSError:  # the engine has died, which its supervisor sees too
                return
            except Exception as error:  # noqa: BLE001 - it could not be pickled, so nothing of it was written
                self._deliver([(command.number, reported(error))])

    def wait_until_loaded(self, progress: OnProgress) -> EngineInfo:
        """`progress` is called a few times a second, and may raise to give up."""
        received: object = Progress(Message("Starting the engine"))
        try:
            while isinstance(received, Progress):
                progress(received)
                if self.child.connection.poll(0.25):
                    received = self.child.connection.recv()
        except (EOFError, OSError):
            received = EngineUnavailableError(
                "The engine died while loading the model ({cause}). It may be damaged, or too large for this machine.",
                cause=self.child.cause_of_death(),
            )
        finally:
            if not isinstance(received, EngineInfo):
                self.stop()
        if isinstance(received, WorkbenchError):
            raise received
        assert isinstance(received, EngineInfo)
        return received

    def stop(self) -> None:
        self.send(None)
        self.child.stop()


class LocalEngine:
    def __init__(self, launch: Launch, progress: OnProgress) -> None:
        self._launch = launch
        self._numbers = itertools.count(1)
        self._open: dict[int, _Open] = {}
        self._lock = threading.Lock()
        self._ended: WorkbenchError | None = None
        self._process = _Process(launch, self._deliver)
        self.info = self._process.wait_until_loaded(progress)
        self.trouble: WorkbenchError | None = None
        threading.Thread(target=self._supervise, daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.child.process.pid

    def submit(self, request: Request) -> Reply:
        number = next(self._numbers)
        reply = Reply(partial(self._cancel, number))
        self._send(Submit(number, request, time.time()), reply.push)
        return reply

    def count_tokens(self, messages: Sequence[Turn]) -> int:
        return int(self._ask(Count(next(self._numbers), tuple(messages))))

    def step_log(self) -> bytes:
        return bytes(self._ask(SendLog(next(self._numbers))))

    def close(self) -> None:
        self._end(EngineUnavailableError("The model was unloaded. Load one and try again."))

    def _ask(self, command: Command) -> Any:
        answer: Future[Any] = Future()
        self._send(command, answer.set_result)
        if isinstance(result := answer.result(), WorkbenchError):
            raise result
        return result

    def _send(self, command: Command, deliver: Callable[[Any], None]) -> None:
        limit = self._launch.settings.limits.waiting_requests
        with self._lock:
            if self._ended:
                raise EngineUnavailableError.of(self._ended.message)
            replies = sum(isinstance(entry.command, Submit) for entry in self._open.values())
            if isinstance(command, Submit) and replies >= (self.info.slots or 0) + limit:
                raise QueueFullError("The queue is full: {limit} requests are waiting. Try again shortly.", limit=limit)
            self._open[command.number] = _Open(command, deliver)
            self._process.send(command)

    def _cancel(self, number: int) -> None:
        with self._lock:
            if entry := self._open.get(number):
                entry.may_resend = False
                self._process.send(Cancel(number))

    def _supervise(self) -> None:
        while True:
            try:
                while True:
                    self._deliver(self._process.child.connection.recv())
            except (EOFError, OSError):
                pass
            except Exception as error:  # noqa: BLE001 - events were lost, so the engine must start afresh
                reported(error)
            pause = 0.0
            while not self._restart(pause):
                if self._ended:
                    return
                pause = min(max(2 * pause, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)

    def _deliver(self, events: list[tuple[int, object]]) -> None:
        with self._lock:
            for number, event in events:
                if entry := self._open.get(number):
                    streams = isinstance(entry.command, Submit)
                    if isinstance(event, Accepted):
                        entry.may_resend = False
                    elif isinstance(event, Finished | WorkbenchError) or not streams:
                        del self._open[number]
                    entry.deliver(event)

    def _restart(self, pause: float) -> bool:
        """Returns whether the model answers again."""
        cause = self._process.child.cause_of_death()
        self._process.stop()
        died = EngineUnavailableError(
            "The engine stopped unexpectedly ({cause}) and is starting again. Try again in a moment.", cause=cause
        )
        with self._lock:
            if self._ended:
                return False
            logger.warning("The engine's process ended (%s); starting it again.", cause)
            self.trouble = self.trouble or died
            self._fail_unless_resendable(self.trouble)
        time.sleep(pause)
        with self._lock:
            if self._ended:
                return False
            self._fail_unless_resendable(died)  # those cancelled during the pause
            try:
                self._process = _Process(self._launch, self._deliver)
            except OSError as error:  # what killed the engine may have left no memory for a new process either
                logger.warning("The engine could not be started: %s", error)
                return False
            for entry in self._open.values():
                entry.may_resend = False
                self._process.send(entry.command)
        try:
            self._process.wait_until_loaded(self._give_up_if_ended)
        except Exception as error:  # noqa: BLE001
            with self._lock:
                self.trouble = self._ended or EngineUnavailableError.of(reported(error).message)
            return False
        self.trouble = None
        return True

    def _fail_unless_resendable(self, error: WorkbenchError) -> None:
        for number in [number for number, entry in self._open.items() if not entry.may_resend]:
            self._open.pop(number).deliver(error)

    def _give_up_if_ended(self, *_: Progress) -> None:
        if self._ended:
            raise CancelledError("Cancelled.")

    def _end(self, error: WorkbenchError) -> None:
        with self._lock:
            self.trouble = self._ended = self._ended or EngineUnavailableError.of(error.message)
            while self._open:
                self._open.popitem()[1].deliver(self._ended)
        self._process.stop()
