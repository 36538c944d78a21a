"""The remote engine: choosing one of a server's models, and running its replies."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import httpx
import psutil

from workbench.engines.contract import EngineInfo, EngineUnavailableError, QueueFullError
from workbench.engines.remote import failures
from workbench.engines.remote.address import parse_address
from workbench.engines.remote.client import Client
from workbench.engines.remote.embedding import EmbeddingExchange
from workbench.engines.remote.exchange import Exchange
from workbench.engines.remote.protocol import ModelCard, ModelList
from workbench.engines.remote.unopened_reasoning import Habits
from workbench.engines.reply import Reply
from workbench.errors import WorkbenchError, reported
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, EmbeddingRequest, InvalidRequestError, Request
from workbench.settings import Settings, is_loopback

MAX_OPEN_REPLIES = 256
_LISTING_SECONDS = 20.0


def connect(url: str, settings: Settings, *, direct: bool = False) -> "RemoteEngine":
    """Blocks until the server has listed its models. With `direct`, no proxy is used."""
    client = Client(parse_address(url, settings.remote_key), direct=direct)
    _refuse_own_address(client.address.bases[0], settings)
    return RemoteEngine(client, settings)


class RemoteEngine:
    """Replies are tasks on one event loop, in a thread of its own, so that Stop can cut a read short."""

    pid = None
    trouble = None

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._timeout = client, settings.remote_timeout
        self._tasks: dict[Reply, asyncio.Task[None]] = {}
        self._lock = threading.Lock()
        self._closed = False
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run_loop, daemon=True).start()
        try:
            self._base, cards = asyncio.run_coroutine_threadsafe(self._list(settings.remote_model), self._loop).result()
            self._model = _choose_model(cards, settings.remote_model, client.address.name)
        except BaseException:
            self.close()
            raise
        self._habits = Habits(self._model.id)
        self.info = EngineInfo(
            engine="remote",
            model=self._model.id,
            context=self._model.context,
            embeds=True,
            sees=True,
            has_thinking_switch=self._model.has_thinking_switch,
            other_models=tuple(card.id for card in cards if card.id != self._model.id),
        )

    def submit(self, request: Request) -> Reply:
        assert isinstance(request, ChatRequest | EmbeddingRequest)  # its `info` offers nothing else
        reply: Reply = Reply(lambda: self._cancel(reply))
        with self._lock:
            if self._closed:
                raise _unloaded()
            self._loop.call_soon_threadsafe(self._start, request, reply)
        return reply

    def count_tokens(self, messages: Sequence[Turn]) -> int:
        raise InvalidRequestError("A server's address gives no tokenizer. Name its model's hub id instead.")

    def step_log(self) -> bytes:
        raise InvalidRequestError("A remote server keeps its own steps. Open its log in the Traces tab.")

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._loop.stop)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):  # on the way out, it cancels the tasks that are left
            self._loop.run_forever()
            for reply in self._tasks:
                reply.push(_unloaded())

    async def _list(self, wanted: str | None) -> tuple[httpx.URL, list[ModelCard]]:
        client, seconds = self._client, min(self._timeout, _LISTING_SECONDS)
        problems: list[WorkbenchError] = []
        for base in client.address.bases:
            try:
                async with asyncio.timeout(seconds), client.open(base, "models") as response:
                    listing = await client.read(response)
            except TimeoutError:
                raise failures.stalled(client.address, seconds) from None
            except failures.RouteMissingError as error:
                problems.append(error)
                continue
            try:
                return base, client.decode(listing, ModelList).data or []
            except WorkbenchError as error:  # a web page that answers every path
                problems.append(error)
        if wanted and isinstance(problems[0], failures.RouteMissingError):  # a small server may list nothing
            return client.address.bases[0], [ModelCard(wanted)]
        raise problems[0]

    def _start(self, request: ChatRequest | EmbeddingRequest, reply: Reply) -> None:
        if len(self._tasks) >= MAX_OPEN_REPLIES:
            reply.push(
                QueueFullError(
                    "The queue is full: {limit} requests are waiting. Try again shortly.", limit=MAX_OPEN_REPLIES
                )
            )
            return
        exchange: Exchange | EmbeddingExchange
        try:
            if isinstance(request, ChatRequest):
                exchange = Exchange(self._client, self._base, self._model, request, reply, self._habits)
            else:
                exchange = EmbeddingExchange(self._client, self._base, self._model, request, reply)
        except Exception as error:  # noqa: BLE001
            reply.push(reported(error))
            return
        self._tasks[reply] = task = self._loop.create_task(exchange.run(self._timeout))
        task.add_done_callback(partial(self._end, reply, exchange))

    def _end(self, reply: Reply, exchange: Exchange | EmbeddingExchange, task: asyncio.Task[None]) -> None:
        del self._tasks[reply]
        try:
            exchange.end(cancelled=task.cancelled(), error=None if task.cancelled() else task.exception())
        except Exception as error:  # noqa: BLE001 - its reader would otherwise wait for ever
            reply.push(reported(error))

    def _cancel(self, reply: Reply) -> None:
        def cancel() -> None:
            if task := self._tasks.get(reply):
                task.cancel()

        with suppress(RuntimeError):  # the loop has closed, and with it the reply
            self._loop.call_soon_threadsafe(cancel)


def _choose_model(cards: list[ModelCard], wanted: str | None, server: str) -> ModelCard:
    if not cards:
        raise EngineUnavailableError("{server} lists no models. Load one there, and connect again.", server=server)
    # Ollama lists "name:latest" for what its users call "name".
    if found := next((card for card in cards if not wanted or card.id in (wanted, f"{wanted}:latest")), None):
        return found
    raise EngineUnavailableError(
        "{server} has no model called {wanted}. Set remote_model in the settings to one of: {names}.",
        flags="--remote-model",
        server=server,
        wanted=wanted,
        names=", ".join(card.id for card in cards[:20]),
    )


def _refuse_own_address(url: httpx.URL, settings: Settings) -> None:
    """A workbench that is its own engine would pass each request to itself without end."""
    if url.port == settings.port and (is_loopback(url.host) or url.host == settings.host):
        sockets = psutil.Process().net_connections("tcp")
        if any(one.status == psutil.CONN_LISTEN and one.laddr.port == url.port for one in sockets):
            raise WorkbenchError("That is this workbench's own address. Name another server, or a model.")


def _unloaded() -> EngineUnavailableError:
    return EngineUnavailableError("The model was unloaded. Load one and try again.")
