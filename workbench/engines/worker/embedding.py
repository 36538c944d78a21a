"""What an engine's process runs for a back end that embeds: the contract, and the loop that batches texts.

A back end tokenizes texts and gives a vector for each. Limits, batching and normalizing are not its job.
"""

import os
import threading
import time
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import NoReturn, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from workbench.engines.contract import ContextOverflowError, EngineInfo, EngineUnavailableError
from workbench.engines.events import Accepted, Finished, FinishReason, Vectors
from workbench.engines.worker.commands import Cancel, Launch, Submit
from workbench.errors import WorkbenchError, reported
from workbench.prompts.request import EmbeddingRequest, InvalidRequestError

# No text of this many characters for each token of the context can fit, so it is refused without being tokenized.
_CHARACTERS_PER_TOKEN = 100
Embed = Callable[[Sequence[Sequence[int]]], NDArray[np.float32]]


@dataclass(frozen=True, kw_only=True)
class EmbedderCapabilities:
    engine: str
    context: int
    """The most tokens in one text."""
    truncation: int | None = None
    """Where a text is cut if that is asked for, as the model's makers do. None is the context."""
    dimensions: int
    batch_tokens: int
    """Texts share a call up to this many tokens. A longer text has a call to itself."""
    batch_texts: int = 1
    lanes: Sequence[Embed] = ()
    """Each takes its share of `batch_tokens` and of the cores. They may run side by side, but not beside `embed`."""
    tokenizer_path: str | None = None


@runtime_checkable
class Embedder(Protocol):
    capabilities: EmbedderCapabilities

    def encode(self, text: str) -> list[int]:
        """With the markers that the model expects around a text, and never truncated."""

    def embed(self, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        """A row for each text, not yet normalized."""

    def close(self) -> None:
        """As `Backend.close`."""


@dataclass
class _Request:
    number: int
    texts: deque[list[int]]
    """Those that have no vector yet."""
    tokens: int
    started: float

    def finished(self, reason: FinishReason) -> Finished:
        return Finished(
            finish_reason=reason,
            prompt_tokens=self.tokens,
            cached_tokens=0,
            completion_tokens=0,
            prefill_seconds=time.perf_counter() - self.started,
        )


Batch = list[tuple[_Request, list[int]]]


class EmbeddingWorker:
    def __init__(self, connection: Connection, embedder: Embedder, launch: Launch) -> None:
        self._connection, self._embedder, self._launch = connection, embedder, launch
        self._requests: deque[_Request] = deque()
        self._unsent: list[tuple[int, object]] = []
        """They go with the next message. Waking the server for them would take a core from the model."""
        self._sending = threading.Lock()
        self._threads = ThreadPoolExecutor(max(1, len(embedder.capabilities.lanes)))
        self._busy_lanes: dict[Embed, Future[None]] = {}

    def run(self) -> NoReturn:
        limits = self._embedder.capabilities
        self._connection.send(
            EngineInfo(
                engine=limits.engine,
                model=self._launch.name,
                context=limits.context,
                slots=limits.batch_texts,
                chats=False,
                embeds=True,
                path=os.fspath(self._launch.prepared),
                tokenizer_path=limits.tokenizer_path,
            )
        )
        while True:
            if self._requests and not self._connection.poll():
                self._step()
            else:
                self._handle(self._connection.recv())

    def _handle(self, command: Submit | Cancel) -> None:
        if isinstance(command, Cancel):
            for request in [request for request in self._requests if request.number == command.number]:
                self._requests.remove(request)
                self._send([(request.number, request.finished("cancelled"))])
            return
        assert isinstance(command.request, EmbeddingRequest)
        started = time.perf_counter()
        try:
            texts = self._encode(command.request)
        except WorkbenchError as error:
            self._send([(command.number, error)])
            return
        self._requests.append(_Request(command.number, deque(texts), sum(map(len, texts)), started))
        with self._sending:
            self._unsent.append((command.number, Accepted()))

    def _send(self, events: list[tuple[int, object]]) -> None:
        with self._sending:
            self._connection.send([*self._unsent, *events])
            self._unsent.clear()

    def _encode(self, request: EmbeddingRequest) -> list[list[int]]:
        limits = self._embedder.capabilities
        if request.dimensions not in (None, limits.dimensions):
            raise InvalidRequestError(
                "This model's vectors have {size:,} values. Leave {name} out.",
                size=limits.dimensions,
                name="dimensions",
            )
        texts = []
        for number, text in enumerate(request.texts, 1):
            longest = _CHARACTERS_PER_TOKEN * limits.context
            hopeless = len(text) > longest and not request.truncate
            ids = [] if hopeless else self._embedder.encode(text[:longest])
            if request.truncate:
                ids = truncated(self._embedder, ids)
            if hopeless or len(ids) > limits.context:
                raise ContextOverflowError(
                    "Text {number:,} is longer than the {limit:,} tokens that this model takes. Split it into parts.",
                    number=number,
                    limit=limits.context,
                )
            if not ids:
                raise InvalidRequestError("Text {number:,} is empty. Leave it out.", number=number, name="input")
            texts.append(ids)
        return texts

    def _step(self) -> None:
        """Several clients' queries go to lanes that do not wait for each other. Anything else gets all the cores."""
        limits = self._embedder.capabilities
        self._busy_lanes = {lane: work for lane, work in self._busy_lanes.items() if not work.done()}
        free = [lane for lane in limits.lanes if lane not in self._busy_lanes]
        has_company = self._busy_lanes or len(self._requests) > 1
        if not (limits.lanes and has_company and self._fits_a_lane([self._requests[0]])):
            wait(self._busy_lanes.values())
            self._run(self._fill_batch(), self._embedder.embed)
        elif free:
            batch = self._take_queries(-(-len(self._requests) // len(free)))
            self._busy_lanes[free[0]] = self._threads.submit(self._run, batch, free[0])
        else:
            wait(self._busy_lanes.values(), return_when=FIRST_COMPLETED)

    def _fits_a_lane(self, requests: Sequence[_Request]) -> bool:
        limits, texts = self._embedder.capabilities, [text for request in requests for text in request.texts]
        return len(texts) <= limits.batch_texts and sum(map(len, texts)) <= limits.batch_tokens // len(limits.lanes)

    def _take_queries(self, most: int) -> Batch:
        """Whole requests only, so that none comes back into the line from another thread."""
        taken: list[_Request] = []
        while self._requests and len(taken) < most and self._fits_a_lane([*taken, self._requests[0]]):
            taken.append(self._requests.popleft())
        return [(request, request.texts.popleft()) for request in taken for _ in range(len(request.texts))]

    def _run(self, batch: Batch, embed: Embed) -> None:
        served = list({request.number: request for request, _ in batch}.values())
        events: list[tuple[int, object]] = []
        try:
            rows = normalized(embed([text for _, text in batch]))
        except Exception as error:  # noqa: BLE001 - in a lane's thread, nobody else would tell the callers
            failure = EngineUnavailableError.of(reported(error).message)
            events += [(request.number, failure) for request in served]
        else:
            for request in served:
                own = (row for (owner, _), row in zip(batch, rows, strict=True) if owner is request)
                events.append((request.number, Vectors(tuple(array("f", row.tobytes()) for row in own))))
                if request.texts:
                    self._requests.append(request)  # to the back, so that a long list cannot hold up a short query
                else:
                    events.append((request.number, request.finished("stop")))
        self._send(events)

    def _fill_batch(self) -> Batch:
        """Takes the requests that it draws on out of the line."""
        limits = self._embedder.capabilities
        batch: Batch = []
        room = limits.batch_tokens

        def fits(request: _Request) -> bool:
            if not request.texts or len(batch) == limits.batch_texts:
                return False
            return not batch or len(request.texts[0]) <= room

        while self._requests and fits(self._requests[0]):
            request = self._requests.popleft()
            while fits(request):
                room -= len(request.texts[0])
                batch.append((request, request.texts.popleft()))
        return batch


def normalized(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    if not (np.isfinite(lengths).all() and lengths.all()):
        raise WorkbenchError("The model gave a vector that is zero or not a number. Check its file in Inspect.")
    return np.asarray(rows / lengths, np.float32)


def truncated(embedder: Embedder, ids: list[int]) -> list[int]:
    """The markers that close every text stay, since a model may read its vector from them."""
    length = embedder.capabilities.truncation or embedder.capabilities.context
    if len(ids) <= length:
        return ids
    markers = embedder.encode("")
    while markers and ids[-len(markers) :] != markers:
        markers = markers[1:]
    return ids[: length - len(markers)] + markers
