"""The one model that a server or a program chats with: loading it, swapping it, and saying how that is going."""

import importlib
import logging
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import msgspec

from workbench.chat.contract import ChatRequest, EngineInfo, EngineUnavailableError, InvalidRequestError, Turn
from workbench.chat.engine import Engine
from workbench.chat.loading import prepare_launch
from workbench.chat.local_engine import LocalEngine
from workbench.chat.reply import Reply
from workbench.core.jobs import Job
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import CancelledError, WorkbenchError
from workbench.messages import Message
from workbench.models.locate import read_ref
from workbench.models.refs import RemoteRef
from workbench.settings import Settings, load_settings

logger = logging.getLogger(__name__)


@dataclass
class _Attempt:
    """The latest request to load a model. An earlier one that finds itself replaced gives up."""

    progress: Progress | None
    error: WorkbenchError | None = None


@dataclass(frozen=True)
class Status:
    """A model may be serving while the next one downloads, or after the next one failed."""

    info: EngineInfo | None
    loading: Progress | None
    error: WorkbenchError | None


class ChatService:
    """Thread-safe. As a context manager, it unloads the model on the way out."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or load_settings()
        self.ref: str | None = None
        """The reference that the loaded model was given by."""
        self._engine: Engine | None = None
        self._attempt = _Attempt(None)
        self._swapping = threading.Lock()
        self._replies: weakref.WeakSet[Reply] = weakref.WeakSet()  # weak, so that no text is kept

    @property
    def info(self) -> EngineInfo | None:
        return engine.info if (engine := self._engine) else None

    @property
    def pid(self) -> int | None:
        return engine.pid if (engine := self._engine) else None

    @property
    def busy(self) -> bool:
        return not all(reply.ended for reply in list(self._replies))

    @property
    def status(self) -> Status:
        attempt = self._attempt
        return Status(self.info, attempt.progress, attempt.error or self._trouble())

    def load(
        self, ref: str | None = None, progress: OnProgress = no_progress, *, remote_model: str | None = None
    ) -> EngineInfo:
        """Load a model, by default that of the settings. The current one serves until the new one is on disk."""
        return self._load(self._begin(), ref or self.settings.model, progress, remote_model)

    def start_loading(self, ref: str, *, remote_model: str | None = None) -> None:
        """`load` in the background; `status` follows it."""
        attempt = self._begin()

        def load() -> None:
            try:
                logger.info("Loaded %s", self._load(attempt, ref, no_progress, remote_model).model)
            except CancelledError:
                pass
            except WorkbenchError as error:
                logger.warning("%s", error)

        threading.Thread(target=load, daemon=True).start()

    def close(self) -> None:
        """Unload the model, and give up any load under way. Another can be loaded afterwards."""
        self._attempt = _Attempt(None)
        with self._swapping:
            self._drop_engine()

    def check_ready(self) -> EngineInfo:
        """The model that answers now, or an EngineUnavailableError that says why none does."""
        if trouble := self._trouble():
            raise EngineUnavailableError.of(trouble.message)
        return self._require_engine().info

    def require_info(self) -> EngineInfo:
        """Like `check_ready`, but content with an engine that is restarting, since requests wait for that."""
        return self._require_engine().info

    def submit(self, request: ChatRequest) -> Reply:
        """Start a reply. The operator's system prompt is added to a conversation that has none."""
        request = msgspec.structs.replace(request, messages=self.with_system_prompt(request.messages))
        reply = self._require_engine().submit(request)
        self._replies.add(reply)
        return reply

    def with_system_prompt(self, messages: Sequence[Turn]) -> tuple[Turn, ...]:
        if self.settings.system_prompt and messages and messages[0].role != "system":
            return (Turn("system", self.settings.system_prompt), *messages)
        return tuple(messages)

    def count_tokens(self, messages: Sequence[Turn]) -> int | None:
        """A conversation's length in the loaded model's tokens; None where the engine cannot tell."""
        engine = self._engine
        return engine.count_tokens(self.with_system_prompt(messages)) if engine else None

    def check_step_log(self) -> None:
        if not self.require_info().has_step_log:
            raise InvalidRequestError("A remote server keeps its own steps. Open its log in the Traces tab.")

    def step_log(self) -> bytes:
        self.check_step_log()
        return self._require_engine().step_log()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin(self) -> _Attempt:
        self._attempt = attempt = _Attempt(Progress(Message("Starting")))
        return attempt

    def _load(self, attempt: _Attempt, ref: str, listener: OnProgress, remote_model: str | None) -> EngineInfo:
        def report(progress: Progress) -> None:
            if self._attempt is not attempt:
                raise CancelledError("Cancelled.")
            attempt.progress = progress
            listener(progress)

        try:
            parsed = read_ref(ref, self.settings)
            if isinstance(parsed, RemoteRef):
                return self._connect(ref, parsed, remote_model, report)
            launch = Job(partial(prepare_launch, parsed, self.settings)).result(report)
            with self._swapping:
                report(Progress(Message("Starting the engine")))
                self._drop_engine()  # first, since the memory may not hold two models
                self._engine, self.ref = LocalEngine(launch, report), ref
                return self._engine.info
        except WorkbenchError as error:
            attempt.error = error
            raise
        finally:
            attempt.progress = None

    def _connect(self, ref: str, remote: RemoteRef, model: str | None, report: OnProgress) -> EngineInfo:
        settings = self.settings
        if settings.model.startswith(("http://", "https://")) and ref not in (settings.model, *settings.models):
            settings = msgspec.structs.replace(settings, remote_key=None, remote_model=None)  # they are another's
        if model:
            settings = msgspec.structs.replace(settings, remote_model=model)
        report(Progress(Message("Connecting to the server")))
        engine: Engine = importlib.import_module("workbench.chat.engines.remote").connect(remote.url, settings)
        with self._swapping:
            try:
                report(Progress(Message("Connecting to the server")))
            except CancelledError:
                engine.close()
                raise
            self._drop_engine()
            self._engine, self.ref = engine, ref
        return engine.info

    def _drop_engine(self) -> None:
        engine, self._engine, self.ref = self._engine, None, None
        if engine:
            engine.close()

    def _trouble(self) -> WorkbenchError | None:
        return engine.trouble if (engine := self._engine) else None

    def _require_engine(self) -> Engine:
        if engine := self._engine:
            return engine
        attempt = self._attempt
        if progress := attempt.progress:
            raise EngineUnavailableError("The model is not ready yet. {stage}.", stage=progress.stage)
        if attempt.error:
            raise EngineUnavailableError("No model is loaded. {reason}", reason=attempt.error.message)
        raise EngineUnavailableError("No model is loaded. Load one in the Chat tab.")
