"""The models that are in memory: loading one when a request needs it, and moving the least recently used one out.

A reply under way is never cut to make room. Which model a request means is the service's business.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

import psutil

from workbench.chat.opening import Opener, Prepared
from workbench.chat.served_model import ServedModel, Start, WaitingRequest
from workbench.core.ledger import LEDGER, Share
from workbench.core.machine import available_memory
from workbench.core.memory import room_for_engines
from workbench.core.progress import OnProgress, Progress
from workbench.engines.contract import Engine, EngineInfo, EngineUnavailableError, QueueFullError
from workbench.engines.events import Finished
from workbench.engines.reply import Reply
from workbench.errors import CancelledError, WorkbenchError
from workbench.messages import Message
from workbench.settings import Settings

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_WAITING_FOR_ROOM = Progress(Message("Waiting for another model to finish its replies"))


class Pool:
    """Thread-safe. `load`, `unload` and `close` block; the rest is safe to call from an event loop."""

    def __init__(self, settings: Settings, free_memory: Callable[[], int] = available_memory) -> None:
        self._free_memory = free_memory
        self.opener = Opener(settings)
        self._models: set[ServedModel] = set()
        """Those that are loaded or waited for."""
        self._lock = threading.RLock()  # held only briefly
        self._one_at_a_time = threading.Lock()  # held while room is made and an engine starts
        self._closings = 0

    @property
    def settings(self) -> Settings:
        """Those that the next model starts with."""
        return self.opener.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self.opener.settings = settings

    @property
    def busy(self) -> bool:
        with self._lock:
            return any(model.busy or model.waiting for model in self._models)

    def open_replies(self) -> set[Reply]:
        with self._lock:
            return {reply for model in self._models for reply in model.open_replies()}

    def let_finish(self, model: ServedModel, progress: OnProgress, *, but: Collection[Reply] = ()) -> None:
        """Wait for the model's replies to end, but for those named."""
        while True:
            with self._lock:
                if not model.open_replies().difference(but):
                    return
            progress(_WAITING_FOR_ROOM)
            time.sleep(_POLL_SECONDS)

    def submit(self, model: ServedModel, start: Start) -> Reply:
        """Start a request now, or as soon as its model is in memory."""
        with self._lock:
            if model.engine and not model.leaving and not model.outdated:
                return model.start(start)
            return self._queue(model, start)

    def load(
        self,
        model: ServedModel,
        progress: OnProgress,
        *,
        before: Callable[[], None] = lambda: None,
        after: Callable[[], None] = lambda: None,
    ) -> EngineInfo:
        """Bring a model into memory.

        `before` is called once its files are on disk, and `after` once it answers. No other load comes between them.
        """
        closings = self._closings

        def report(update: Progress) -> None:
            if self._closings != closings:
                raise CancelledError("Cancelled.")
            progress(update)

        prepared = self.opener.prepare(model, report)
        try:
            with self._one_at_a_time:
                report(Progress(Message("Starting the engine")))  # it raises if the load was given up meanwhile
                before()
                if model.engine and model.outdated:
                    self.let_finish(model, report)  # new requests wait meanwhile
                    self.unload(model)
                if not (engine := model.engine):
                    engine = self._start(model, prepared, report)
                self.admit(model)
                model.share.leave = partial(self._move_out, model)
                after()
                return engine.info
        finally:
            if prepared.connected and prepared.connected is not model.engine:
                prepared.connected.close()

    def admit(self, model: ServedModel) -> None:
        """Count a model that has an engine as loaded, and hand it the requests that waited."""
        with self._lock:
            self._models.add(model)
            model.last_used, model.leaving = time.monotonic(), False
            while model.waiting and model.engine:  # other work may have just moved it out again
                request = model.waiting.pop(0)
                try:
                    request.follow(model.start(request.start))
                except WorkbenchError as error:
                    request.reply.push(error)

    def unload(self, model: ServedModel) -> None:
        """At once: its open replies end with an error."""
        with self._lock:
            finish = self._detach(model)
        finish()

    def close(self) -> None:
        """Unload everything, and give up the loads under way. The pool can be used again."""
        with self._lock:
            self._closings += 1
            for model in self._models:
                self._fail(model, EngineUnavailableError("The model was unloaded. Load one and try again."))
        with self._one_at_a_time:
            for model in list(self._models):
                self.unload(model)

    def _start(self, model: ServedModel, prepared: Prepared, progress: OnProgress) -> Engine:
        share = Share(0)
        if prepared.memory is not None:
            self._make_room(prepared.memory, progress)
            share = LEDGER.claim(progress, prepared.memory)
        try:
            engine = prepared.start(progress)
        except BaseException:
            LEDGER.release(share)
            raise
        with self._lock:
            model.share = share
            model.attach(engine)
        return engine

    def _detach(self, model: ServedModel) -> Callable[[], None]:
        """Under the lock. What it returns ends the engine, which takes too long for that."""
        engine, share = model.engine, model.share
        model.engine, model.leaving = None, False
        if not model.waiting:
            self._models.discard(model)

        def finish() -> None:
            if engine:
                engine.close()
                LEDGER.release(share)

        return finish

    def _move_out(self, model: ServedModel) -> bool:
        """If it is idle. Otherwise new requests wait from now on, so that it will be."""
        with self._lock:
            model.leaving = True
            if model.busy:
                return False
            finish = self._detach(model)
        logger.info("Unloading %s to make room", model.name)
        finish()
        return True

    def _queue(self, model: ServedModel, start: Start) -> Reply:
        limit = max(1, self.settings.limits.waiting_requests)
        if sum(len(other.waiting) for other in self._models) >= limit:
            raise QueueFullError("The queue is full: {limit} requests are waiting. Try again shortly.", limit=limit)
        request = WaitingRequest(start)
        request.reply = Reply(partial(self._cancel, model, request))
        model.waiting.append(request)
        self._models.add(model)
        if not model.loading:
            model.loading = True
            threading.Thread(target=self._load_on_demand, args=(model,), daemon=True).start()
        return request.reply

    def _cancel(self, model: ServedModel, request: WaitingRequest) -> None:
        with self._lock:
            if request.started:
                request.started.cancel()
            elif request in model.waiting:
                model.waiting.remove(request)
                nothing = Finished(finish_reason="cancelled", prompt_tokens=0, cached_tokens=0, completion_tokens=0)
                request.reply.push(nothing)

    def _load_on_demand(self, model: ServedModel) -> None:
        def give_up_if_unwanted(update: Progress) -> None:
            # A download or a start goes on without its requests: a client that timed out will soon ask again.
            if update is _WAITING_FOR_ROOM and not model.waiting:
                raise CancelledError("Cancelled.")

        while True:
            try:
                self.load(model, give_up_if_unwanted)
            except CancelledError:
                pass
            except Exception as error:  # whatever it is, the requests must not wait for ever
                logger.warning("%s", error, exc_info=not isinstance(error, WorkbenchError))
                reason = error.message if isinstance(error, WorkbenchError) else type(error).__name__
                with self._lock:
                    model.error = EngineUnavailableError(
                        "{model} could not be loaded. {reason}", model=model.name, reason=reason
                    )
                    self._fail(model, model.error)
            with self._lock:
                if not model.waiting:  # or else some came while this load was ending
                    model.loading = False
                    return

    def _fail(self, model: ServedModel, error: WorkbenchError) -> None:
        while model.waiting:
            model.waiting.pop().reply.push(error)

    def _make_room(self, memory: int, progress: OnProgress) -> None:
        """With nothing left to move out, the load is tried anyway: the size is only an estimate."""
        try:
            while (loaded := self._local_models()) and not self._has_room(loaded, memory):
                with self._lock:
                    oldest = min(loaded, key=lambda model: (model.busy, not model.leaving, model.last_used))
                if not self._move_out(oldest):
                    progress(_WAITING_FOR_ROOM)
                    time.sleep(_POLL_SECONDS)
        finally:
            with self._lock:
                for model in [model for model in self._models if model.leaving]:
                    model.leaving = False
                    if model.engine and model.waiting:
                        self.admit(model)

    def _local_models(self) -> list[ServedModel]:
        """A remote server's model takes no room here."""
        with self._lock:
            return [model for model in self._models if model.engine and model.engine.pid]

    def _has_room(self, loaded: list[ServedModel], memory: int) -> bool:
        if len(loaded) >= self.settings.max_loaded_models:
            return False
        if self.settings.memory:  # those estimates include caches that have yet to fill
            return memory + sum(model.share.bytes for model in loaded) <= room_for_engines(self.settings)
        # The system counts weights that are mapped from their file as free, though dropping them would stall a model.
        return memory <= self._free_memory() - sum(_mapped_bytes(model.engine) for model in loaded)


def _mapped_bytes(engine: Engine | None) -> int:
    with suppress(psutil.Error):  # it is restarting
        if engine:
            return int(getattr(psutil.Process(engine.pid).memory_info(), "shared", 0))  # only Linux reports it
    return 0
