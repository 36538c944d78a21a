"""A tokenizer and its chat template in a process of their own, where they can neither crash the page nor slow chat."""

import os
import resource
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from workbench.core.child import Child
from workbench.core.ledger import LEDGER
from workbench.core.progress import no_progress
from workbench.errors import LimitError, WorkbenchError
from workbench.prompts.markers import Markers
from workbench.prompts.tokenizers.contract import Facts, Piece, Span, Tokenizer, template_of

PATIENCE_SECONDS = 180
UNTRUSTED_BYTES = 2_000_000_000


class _Process:
    """It may be moved out to make room for other work. The next request starts it again."""

    def __init__(self, *arguments: object) -> None:
        self._arguments, self._lock = arguments, threading.Lock()
        self._child: Child | None = None

    @property
    def has_died(self) -> bool:
        return bool((child := self._child) and child.process.poll() is not None)

    def ask(self, request: tuple[str, object, dict[str, Any]] | None) -> Any:
        """With no request, the answer is the tokenizer's facts."""
        with self._lock:
            answer = self._start() if self._child is None else None
            return self._exchange(request) if request else answer

    def stop(self) -> None:
        if self._child:
            self._child.stop()
            LEDGER.release(self._share)

    def _start(self) -> Any:
        self._share = LEDGER.claim(no_progress)
        self._share.leave = self._leave
        self._child = Child(_serve, *self._arguments)
        LEDGER.watch(self._share, self._child.process.pid)
        return self._exchange(None)

    def _leave(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self.stop()
                self._child = None
            finally:
                self._lock.release()

    def _exchange(self, request: object) -> Any:
        assert self._child
        try:
            if request:
                self._child.connection.send(request)
            if not self._child.connection.poll(PATIENCE_SECONDS):
                self.stop()
                raise LimitError(
                    "The tokenizer took over {seconds} seconds. Try a shorter text.", seconds=PATIENCE_SECONDS
                )
            answer = self._child.connection.recv()
        except (EOFError, OSError) as error:
            self.stop()
            raise self._share.refusal or WorkbenchError(
                "The tokenizer stopped ({cause}). Check its file, or try a shorter text.",
                cause=self._child.cause_of_death(),
            ) from error
        if isinstance(answer, WorkbenchError):
            raise answer
        return answer


class Isolated:
    """`opener` is a class or a module-level function. The process ends when this object is dropped."""

    def __init__(self, opener: Callable[[Path], Tokenizer], path: Path, *, trusted: bool = True) -> None:
        self._process = _Process(opener, path, trusted)
        self._ask = self._process.ask
        self._stop = weakref.finalize(self, self._process.stop)
        try:
            self.facts: Facts = self._ask(None)
            self.markers = Markers(self.facts.markers)
        except BaseException:
            self._stop()
            raise

    @property
    def alive(self) -> bool:
        return not self._process.has_died

    def encode(self, text: str, *, add_special: bool = False) -> Sequence[int]:
        return self._ask(("encode", text, {"add_special": add_special}))

    def offsets(self, text: str, *, add_special: bool = False) -> Sequence[Span | None]:
        return self._ask(("offsets", text, {"add_special": add_special}))

    def describe(self, ids: Iterable[int]) -> list[Piece]:
        return self._ask(("describe", list(ids), {}))

    @property
    def source(self) -> str:
        return self.facts.chat_template or ""

    def render(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> str:
        """As `ChatTemplate.render`."""
        return self._ask(("render", messages, options))


def _serve(connection: Connection, opener: Callable[[Path], Tokenizer], path: Path, trusted: bool) -> None:
    os.nice(5)
    if not trusted:  # no sandbox can list all the ways in which a template asks for memory
        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (UNTRUSTED_BYTES, UNTRUSTED_BYTES))
    try:
        tokenizer = opener(path)
    except WorkbenchError as error:
        connection.send(error)
        return
    template = cache(lambda: template_of(tokenizer.facts))
    connection.send(tokenizer.facts)
    while True:
        method, argument, options = connection.recv()
        try:
            connection.send(getattr(template() if method == "render" else tokenizer, method)(argument, **options))
        except WorkbenchError as error:
            connection.send(error)
