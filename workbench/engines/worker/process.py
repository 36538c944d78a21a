"""The engine's own process: it loads a back end, then runs the scheduler on what its parent sends."""

import importlib
import os
import pickle
import queue
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import cast

from workbench.core.jobs import throttled
from workbench.core.memory import release_freed_memory
from workbench.core.steplog import Header, StepLog
from workbench.engines.contract import EngineInfo
from workbench.engines.events import Accepted, CallPart, Encoding, Logprobs, Reasoning, Text
from workbench.engines.worker.answering import Answerer, AnsweringWorker
from workbench.engines.worker.backend import Backend
from workbench.engines.worker.commands import Cancel, Command, Count, Launch, SendLog, Submit
from workbench.engines.worker.constraint import ConstraintCompiler
from workbench.engines.worker.drafting import EarlierReplies
from workbench.engines.worker.embedding import Embedder, EmbeddingWorker
from workbench.engines.worker.generation import Generation
from workbench.engines.worker.prompt import build_prompt, count_tokens
from workbench.engines.worker.scheduler import Scheduler
from workbench.engines.worker.system_prefix import warm_system_prompt
from workbench.errors import WorkbenchError, reported
from workbench.messages import Message
from workbench.prompts.request import ChatRequest, InvalidRequestError

# Each message wakes the server, which then takes a core from the model's threads; so text is gathered this long.
GATHER_SECONDS = 0.06
_QUICK_BYTES = 20_000
_LARGE_GRAMMAR_BYTES = 4_000


def run_worker(connection: Connection, launch: Launch) -> None:
    with ExitStack() as loaded:
        try:
            backend = importlib.import_module(launch.module).load(
                launch.prepared, launch.settings, throttled(connection.send)
            )
            loaded.callback(backend.close)
            if isinstance(backend, Embedder):
                EmbeddingWorker(connection, backend, launch).run()
            if isinstance(backend, Answerer):
                AnsweringWorker(connection, backend, launch).run()
            worker = _Worker(connection, backend, launch)
            worker.warm_up()
            info = _describe(backend, launch)
        except WorkbenchError as error:
            connection.send(error)
            return
        connection.send(info)
        worker.run()


def _describe(backend: Backend, launch: Launch) -> EngineInfo:
    limits, template = backend.capabilities, backend.vocabulary.template
    return EngineInfo(
        engine=limits.engine,
        model=launch.name,
        context=limits.context,
        slots=limits.slots,
        sampling=limits.sampling,
        task=backend.own_task.task if backend.own_task else None,
        names=backend.own_task.names if backend.own_task else (),
        has_thinking_switch=bool(template and template.has_thinking_switch),
        sees=backend.vision is not None,
        image_tokens=limits.image_tokens,
        has_step_log=True,
        counts_tokens=True,
        path=os.fspath(launch.prepared),
        tokenizer_path=limits.tokenizer_path,
        settings=limits.settings,
    )


class Outbox:
    """Gathers the scheduler's events. A reply's first text, and its end, leave at once."""

    def __init__(self, send: Callable[[list[tuple[int, object]]], None]) -> None:
        self._send = send
        self._events: dict[int, list[object]] = {}
        self._streaming: set[int] = set()
        self._due = 0.0

    def add(self, number: int, event: object) -> None:
        events = self._events.setdefault(number, [])
        if not isinstance(event, Text | Reasoning | CallPart | Logprobs):
            self._streaming.discard(number)
            self._due = 0
        elif number not in self._streaming and not isinstance(event, Logprobs):
            self._streaming.add(number)
            self._due = 0
        elif isinstance(event, Text | Reasoning) and events and type(events[-1]) is type(event):
            earlier = cast(Text | Reasoning, events.pop())
            event = type(event)(earlier.text + event.text, event.decode_rate)
        events.append(event)
        if isinstance(event, Encoding):  # the step that it announces may take many seconds
            self.send_if_due()

    def send_if_due(self) -> None:
        if self._events and (now := time.monotonic()) >= self._due:
            self._send([(number, event) for number, events in self._events.items() for event in events])
            self._events, self._due = {}, now + GATHER_SECONDS


class _Worker:
    def __init__(self, connection: Connection, backend: Backend, launch: Launch) -> None:
        limits, settings = backend.capabilities, launch.settings
        self._connection = connection
        self._backend = backend
        self._constraints = ConstraintCompiler(backend.vocabulary)
        self._sending = threading.Lock()
        self._inbox: queue.SimpleQueue[Generation | Cancel] = queue.SimpleQueue()
        self._outbox = Outbox(self._send)
        self._log = StepLog(
            Header(engine=limits.engine, model=launch.name, slots=limits.slots, cache_capacity=limits.context)
        )
        self._scheduler = Scheduler(
            backend,
            self._outbox.add,
            self._log,
            prefill_chunk=settings.prefill_chunk,
            draft_tokens=settings.draft_tokens,
            memory_bytes=settings.prefix_memory,
        )
        self._settings = settings
        self._used_grammar = False
        """Whether a large one has been compiled since the engine was last idle."""
        self._earlier_replies = EarlierReplies()
        if backend.vision and settings.active_profile != "local":
            backend.vision.kept_pictures = 0  # a picture that needs no encoding is one that somebody has sent
        # Templates, tokenizers and grammars run beside the decode loop. Large inputs have a line of their own.
        self._quick_line, self._slow_line = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._preparing: dict[int, Future[None]] = {}

    def warm_up(self) -> None:
        warm_system_prompt(self._backend, self._scheduler.slots, self._settings, throttled(self._connection.send))

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        order: Generation | Cancel | None
        while True:
            if self._scheduler.busy and self._inbox.empty():
                self._scheduler.step()
            elif isinstance(order := self._inbox.get(), Cancel):
                self._scheduler.cancel(order.number)
            else:
                self._scheduler.add(order)
            self._outbox.send_if_due()
            if self._used_grammar and not self._scheduler.busy:
                self._used_grammar, order = False, None
                release_freed_memory()

    def _listen(self) -> None:
        try:
            while True:
                data = self._connection.recv_bytes()
                command = pickle.loads(data)
                if isinstance(command, Cancel):
                    self._cancel(command)
                else:
                    line = self._quick_line if len(data) <= _QUICK_BYTES else self._slow_line
                    self._preparing = {number: work for number, work in self._preparing.items() if not work.done()}
                    self._preparing[command.number] = line.submit(self._answer, command)
        except (EOFError, OSError):
            pass  # the parent has gone
        finally:
            os.kill(os.getpid(), signal.SIGTERM)  # a worker that cannot listen must not linger

    def _cancel(self, command: Cancel) -> None:
        self._scheduler.interrupt(command.number)
        if preparing := self._preparing.get(command.number):
            preparing.add_done_callback(lambda _: self._inbox.put(command))
        else:
            self._inbox.put(command)

    def _answer(self, command: Command) -> None:
        backend = self._backend
        try:
            match command:
                case Submit():
                    self._accept(command)
                case Count(number, messages):
                    length = count_tokens(messages, backend.vocabulary, backend.capabilities.context, backend.vision)
                    self._send([(number, length)])
                case SendLog(number):
                    self._send([(number, self._log.dump())])
        except BaseException as error:  # noqa: BLE001 - a panic in Rust is no Exception, and the caller would wait for ever
            self._send([(command.number, reported(error))])

    def _accept(self, submit: Submit) -> None:
        number, request, arrived = submit
        assert isinstance(request, ChatRequest)
        if self._backend.why_blind and any(turn.pictures for turn in request.messages):
            raise InvalidRequestError.of(self._backend.why_blind)
        if self._backend.own_task:
            request = self._backend.own_task.narrowed(request)
        prompt = build_prompt(
            request, self._backend.vocabulary, self._backend.capabilities.context, self._backend.vision
        )
        self._used_grammar |= len(prompt.grammar or "") > _LARGE_GRAMMAR_BYTES
        constraint = self._constraints.compile(prompt.grammar) if prompt.grammar else None
        earlier = None
        # With strangers, the speed of one's reply would hint at what another was told.
        if not request.private and request.messages and request.messages[0].role == "system":
            earlier = self._earlier_replies.to(request.messages[0].content)
        generation = Generation(number, request, prompt, self._backend, arrived, constraint, earlier)
        self._send([(number, Accepted(prompt.dropped_messages, self._slow_prompt_notice(len(prompt.ids))))])
        self._inbox.put(generation)

    def _slow_prompt_notice(self, length: int) -> Message | None:
        limit = self._backend.capabilities.fast_prefill_limit
        if limit is None or length <= limit:
            return None
        return Message("This build prefills at most {limit:,} tokens. The rest go in one by one, slowly.", limit=limit)

    def _send(self, events: list[tuple[int, object]]) -> None:
        with self._sending:
            self._connection.send(events)
