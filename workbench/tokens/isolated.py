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
from workbench.errors import LimitError, WorkbenchError
from workbench.prompts.markers import Markers
from workbench.prompts.tokenizers.contract import Facts, Piece, Span, Tokenizer, template_of

PATIENCE_SECONDS = 180
UNTRUSTED_BYTES = 2_000_000_000


class Isolated:
    """`opener` is a class or a module-level function. The process ends when this object is dropped."""

    def __init__(self, opener: Callable[[Path], Tokenizer], path: Path, *, trusted: bool = True) -> None:
        self._lock = threading.Lock()
        self._child = Child(_serve, opener, path, trusted)
        self._stop = weakref.finalize(self, self._child.stop)
        try:
            self.facts: Facts = self._ask(None)
            self.markers = Markers(self.facts.markers)
        except BaseException:
            self._stop()
            raise

    @property
    def alive(self) -> bool:
        return self._child.process.poll() is None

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

    def _ask(self, request: tuple[str, object, dict[str, Any]] | None) -> Any:
        with self._lock:
            try:
                if request:
                    self._child.connection.send(request)
                if not self._child.connection.poll(PATIENCE_SECONDS):
                    self._stop()
                    raise LimitError(
                        "The tokenizer took over {seconds} seconds. Try a shorter text.", seconds=PATIENCE_SECONDS
                    )
                answer = self._child.connection.recv()
            except (EOFError, OSError) as error:
                raise WorkbenchError(
                    "The tokenizer stopped ({cause}). Check its file, or try a shorter text.",
                    cause=self._child.cause_of_death(),
                ) from error
        if isinstance(answer, WorkbenchError):
            raise answer
        return answer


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
