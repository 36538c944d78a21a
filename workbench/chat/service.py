"""The models that a server or a program talks to: which one a request means, and how loading is going.

One of them is the current model: the one that `load` or the page chose, which answers requests that name none.
"""

import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import msgspec

from workbench.cases.task import Task
from workbench.chat.model_names import UnknownModelError, is_path_as_written, public_name, same_model
from workbench.chat.model_steps import ModelSteps, steps_of
from workbench.chat.pool import Pool
from workbench.chat.served_model import ServedModel
from workbench.core.memory import peak_memory_with_children
from workbench.core.policy import Policy
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.engines.contract import Engine, EngineInfo, EngineUnavailableError
from workbench.engines.reply import Reply
from workbench.engines.reply_check import check_reply
from workbench.errors import CancelledError, WorkbenchError, reported
from workbench.messages import Message
from workbench.prompts.messages import Turn
from workbench.prompts.request import (
    ChatRequest,
    EmbeddingRequest,
    InvalidRequestError,
    Request,
    RerankRequest,
    Sampling,
    TranscriptionRequest,
)
from workbench.settings import Settings, load_settings, with_changes

logger = logging.getLogger(__name__)

# An engine that hangs must still give way to the next.
_LOG_PATIENCE_SECONDS = 10


@dataclass
class LoadAttempt:
    """The latest request to load a model. An earlier one that finds itself replaced gives up."""

    progress: Progress | None
    ref: str = ""
    error: WorkbenchError | None = None
    private: bool = False
    """One visitor asked for it. Its error may quote what they typed, so nobody else is shown it."""

    may_cut: set[Reply] = field(default_factory=set)
    """The replies that were under way when it was asked for. Later ones are waited for."""

    @property
    def shared_error(self) -> WorkbenchError | None:
        return None if self.private else self.error


@dataclass(frozen=True)
class Status:
    """A model may be serving while the next one downloads, or after the next one failed."""

    info: EngineInfo | None
    loading: Progress | None
    error: WorkbenchError | None


class ChatService:
    """Thread-safe. As a context manager, it unloads the models on the way out."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or load_settings()
        self.task = Task.of_settings(self.settings)
        """The operator's, which fills each request where it says nothing itself."""
        self.ref: str | None = None
        """The reference that the current model was given by."""
        self._pool = Pool(self.settings)
        self._listed: list[ServedModel] = []
        for ref in Policy(self.settings).listed_models:
            taken = [model.label for model in self._listed]
            self._listed.append(ServedModel(ref, public_name(ref, self.settings, taken)))
        self._current: ServedModel | None = None
        self._attempt = LoadAttempt(None)
        self.previous_steps: ModelSteps | None = None
        """Of the latest model that did any work and was then replaced or unloaded."""

    @property
    def info(self) -> EngineInfo | None:
        """Of the current model, also while it is moved out to make room for another."""
        return model.info if (model := self._current) else None

    @property
    def pid(self) -> int | None:
        return engine.pid if (engine := self._engine) else None

    @property
    def peak_memory(self) -> int | None:
        """The most bytes that the current model's process has held so far. None for a model on another machine."""
        return peak_memory_with_children(pid) if (pid := self.pid) else None

    @property
    def busy(self) -> bool:
        return self._pool.busy

    @property
    def status(self) -> Status:
        attempt = self._attempt
        return Status(self.info, attempt.progress, attempt.shared_error or self._trouble())

    def loading_of(self, ref: str) -> LoadAttempt | None:
        """The load of this model, if one is under way."""
        attempt = self._attempt
        return attempt if attempt.progress and attempt.ref == ref else None

    @property
    def _engine(self) -> Engine | None:
        return model.engine if (model := self._current) else None

    def load(
        self, ref: str | None = None, progress: OnProgress = no_progress, *, remote_model: str | None = None
    ) -> EngineInfo:
        """Load a model, by default that of the settings. The current one serves until the new one is on disk."""
        return self._load(self._begin(ref or self.settings.model), progress, remote_model)

    def start_loading(self, ref: str, *, remote_model: str | None = None, private: bool = False) -> LoadAttempt:
        """`load` in the background; `status` follows it."""
        attempt = self._begin(ref)
        attempt.private = private

        def load() -> None:
            try:
                info = self._load(attempt, no_progress, remote_model)
                is_sized = self.settings.memory and info.context and info.settings
                logger.info("Loaded %s%s", info.model, f", with a context of {info.context}" if is_sized else "")
            except CancelledError:
                pass
            except WorkbenchError as error:
                logger.warning("%s", error)

        threading.Thread(target=load, daemon=True).start()
        return attempt

    def change_settings(self, changes: Mapping[str, object], progress: OnProgress = no_progress) -> None:
        """Restart the current model with other engine settings. If it cannot start so, the earlier ones come back."""
        earlier, wanted = self.settings, with_changes(self.settings, changes)
        if self.busy or self.status.loading:
            raise WorkbenchError("The model is in use. Change its settings when it is idle.")
        self.settings = self._pool.settings = wanted
        if not (self.ref and self.info and self.info.settings):
            return
        ref = self.ref
        try:
            self.load(ref, progress)
        except BaseException:  # cancelling too must not leave the server without its model
            self.settings = self._pool.settings = earlier
            if not (self._current or self.status.loading):
                self.start_loading(ref)
            raise

    def unload(self) -> None:
        """`close`, but the step log is kept."""
        self._keep_steps()
        self.close()

    def close(self) -> None:
        """Unload every model, and give up any load under way. Another can be loaded afterwards."""
        self._attempt = LoadAttempt(None)
        self._pool.close()
        self._current = self.ref = None

    def check_ready(self) -> EngineInfo:
        """The model that answers now, or an EngineUnavailableError that says why none does."""
        if trouble := self._trouble():
            raise EngineUnavailableError.of(trouble.message)
        return self.require_info()

    def require_info(self) -> EngineInfo:
        """Like `check_ready`, but content with an engine that is restarting, since requests wait for that."""
        info = self._require_current().info
        assert info
        return info

    def settings_to_pass_on(self) -> Settings:
        """For another process that will open the current model: without a remote key that is not for its server."""
        return self._pool.opener.settings_for(self.ref or "")

    def settings_for_any_model(self) -> Settings:
        """For another service that will open other models. A remote key stays with the server that it is for."""
        return self._pool.opener.settings_with_key_server()

    def model_names(self) -> list[str]:
        """The models that a request may name, loaded or not, the current one first."""
        return list(dict.fromkeys(model.name for model in self._offered()))

    def model_infos(self) -> dict[str, EngineInfo | None]:
        """Those models by their references. One that has never been loaded has no description yet."""
        return {model.ref: model.info for model in self._offered()}

    def model_name(self, asked: str | None) -> str:
        """The listed name of the model that a request's `model` picks."""
        return self._pick(asked).name

    def submit(self, request: Request, model: str | None = None) -> Reply:
        """Start a reply, without blocking. If its model is not in memory, the reply waits while it is loaded.

        The model's task and the operator's fill the request wherever it says nothing itself.
        """
        check_kind = _KIND_CHECKS[type(request)]

        def start(engine: Engine) -> Reply:
            check_kind(engine.info)
            if not isinstance(request, ChatRequest):
                return engine.submit(request)
            filled = self.fill(request, engine.info)
            reply = engine.submit(filled)
            if filled.format or filled.tools:
                reply.check = partial(check_reply, filled)
            return reply

        picked = self._pick(model)
        check_kind(picked.info)  # so that nothing is moved out for a model that is known to refuse
        return self._pool.submit(picked, start)

    def sampling_for(self, info: EngineInfo | None) -> Sampling:
        """What `fill` gives a request that names no sampling options."""
        return info.task.sampling.over(self.task.sampling) if info and info.task else self.task.sampling

    def fill(self, request: ChatRequest, info: EngineInfo) -> ChatRequest:
        """The request as this model gets it: with its own task, and then with the operator's."""
        filled = self.task.fill(info.task.fill(request) if info.task else request)
        return msgspec.structs.replace(filled, private=request.private or self.settings.active_profile != "local")

    def embed(
        self, texts: str | Sequence[str], model: str | None = None, *, truncate: bool = False
    ) -> list[list[float]]:
        """One vector of length 1 for each text."""
        request = EmbeddingRequest((texts,) if isinstance(texts, str) else tuple(texts), truncate=truncate)
        return [vector.tolist() for vector in self.submit(request, model).collect().vectors]

    def rerank(self, query: str, texts: Sequence[str], model: str | None = None) -> list[float]:
        """A score for each text, in their own order. The higher, the better it answers the query."""
        return self.submit(RerankRequest(query, tuple(texts)), model).collect().scores

    def count_tokens(self, messages: Sequence[Turn]) -> int | None:
        """A conversation's length in the loaded model's tokens; None where the engine cannot tell."""
        engine = self._engine
        if not (engine and engine.info.counts_tokens):
            return None
        return engine.count_tokens(
            self.fill(ChatRequest(messages=tuple(messages)), engine.info).messages if messages else ()
        )

    def check_step_log(self) -> None:
        _check_chats(info := self.require_info())
        if not info.has_step_log:
            raise InvalidRequestError("A remote server keeps its own steps. Open its log in the Traces tab.")

    def step_log(self) -> bytes:
        self.check_step_log()
        if not (engine := self._engine):
            raise EngineUnavailableError("The model was moved out for another, and its step log with it. Chat again.")
        return engine.step_log()

    def latest_steps(self) -> ModelSteps:
        """The current model's step log or, until it has done any work, that of the model before it."""
        current = steps_of(engine) if (engine := self._engine) else None
        if current and current.has_steps:
            return current
        return self.previous_steps or ModelSteps(self.require_info().model, self.step_log())

    def require_previous_steps(self) -> ModelSteps:
        if not self.previous_steps:
            raise InvalidRequestError("No earlier model has left a step log. One is kept when you load another.")
        return self.previous_steps

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep_steps(self) -> None:
        if (engine := self._engine) and (steps := steps_of(engine, _LOG_PATIENCE_SECONDS)) and steps.has_steps:
            self.previous_steps = steps

    def _begin(self, ref: str) -> LoadAttempt:
        self._attempt = attempt = LoadAttempt(Progress(Message("Starting")), ref, may_cut=self._pool.open_replies())
        return attempt

    def _load(self, attempt: LoadAttempt, listener: OnProgress, remote_model: str | None) -> EngineInfo:
        def report(progress: Progress) -> None:
            if self._attempt is not attempt:
                raise CancelledError("Cancelled.")
            attempt.progress = progress
            listener(progress)

        def let_go_of_current() -> None:
            self._keep_steps()
            previous, self._current, self.ref = self._current, None, None
            # With several listed, clients may be asking for it by name, so it stays until its room is needed.
            stays = len(self._listed) > 1 and previous in self._listed and previous is not model
            if previous and not stays:
                try:
                    self._pool.let_finish(previous, report, but=attempt.may_cut)
                finally:
                    self._pool.unload(previous)  # first, since the memory may not hold two models

        def make_current() -> None:
            if self._attempt is attempt:
                self._current, self.ref = model, attempt.ref

        try:
            model = self._model_for(attempt.ref, remote_model)
            return self._pool.load(model, report, before=let_go_of_current, after=make_current)
        except Exception as error:
            attempt.error = reported(error)
            if attempt.error is error:
                raise
            raise attempt.error from error
        finally:
            attempt.may_cut = set()
            attempt.progress = None

    def _model_for(self, ref: str, remote_model: str | None) -> ServedModel:
        listed = next((model for model in self._listed if same_model(model.ref, ref, self.settings)), None)
        if listed and not remote_model:
            return listed
        return ServedModel(ref, public_name(ref, self.settings), remote_model)

    def _offered(self) -> list[ServedModel]:
        return list(dict.fromkeys(filter(None, (self._current, *self._listed))))

    def _pick(self, asked: str | None) -> ServedModel:
        if not asked or asked == self.ref:
            return self._require_current()
        offered = self._offered()
        matches = [model for model in offered if asked == model.ref]
        matches += [model for model in offered if asked in (model.name, model.label)]
        matches += [model for model in offered if is_path_as_written(asked, model.ref)]
        attempt = self._attempt
        if attempt.progress and not self._current and (not matches or matches[0].ref == attempt.ref):
            return self._require_current()  # it may be downloading for minutes, and its name may not be known yet
        if not matches:
            raise UnknownModelError(
                "There is no model called {asked}. This server has: {names}",
                asked=asked[:200],
                names=", ".join(self.model_names()),
            )
        return matches[0]

    def _trouble(self) -> WorkbenchError | None:
        if not (model := self._current):
            return None
        return engine.trouble if (engine := model.engine) else model.error

    def _require_current(self) -> ServedModel:
        if model := self._current:
            return model
        attempt = self._attempt
        if progress := attempt.progress:
            raise EngineUnavailableError("The model is not ready yet. {stage}.", stage=progress.stage)
        if error := attempt.shared_error:
            raise EngineUnavailableError("No model is loaded. {reason}", reason=error.message)
        raise EngineUnavailableError("No model is loaded. Load one in the Chat tab.")


def _check_chats(info: EngineInfo | None) -> None:
    if info and info.reranks and not info.chats:
        raise InvalidRequestError(
            "{model} is a reranker and cannot chat. Pick a chat model.", model=info.model, name="model"
        )
    if info and info.hears:
        raise InvalidRequestError(
            "{model} turns speech into text and cannot chat. Pick a chat model.", model=info.model, name="model"
        )
    if info and not info.chats:
        raise InvalidRequestError(
            "{model} makes embeddings and cannot chat. Pick a chat model.", model=info.model, name="model"
        )


def _check_embeds(info: EngineInfo | None) -> None:
    if info and (info.reranks or info.hears) and not info.embeds:
        raise InvalidRequestError(
            "{model} makes no embeddings. Name an embedding model.", model=info.model, name="model"
        )
    if info and not info.embeds:
        raise InvalidRequestError(
            "{model} is a chat model and makes no embeddings. "
            "Name an embedding model, such as sentence-transformers/all-MiniLM-L6-v2.",
            model=info.model,
            name="model",
        )


def _check_reranks(info: EngineInfo | None) -> None:
    if info and not info.reranks:
        raise InvalidRequestError(
            "{model} does not rerank. Name a reranker, such as cross-encoder/ms-marco-MiniLM-L6-v2.",
            model=info.model,
            name="model",
        )


def _check_hears(info: EngineInfo | None) -> None:
    if info and not info.hears:
        raise InvalidRequestError(
            "{model} does not take speech. Name a speech model, such as openai/whisper-tiny.",
            model=info.model,
            name="model",
        )


_KIND_CHECKS = {
    ChatRequest: _check_chats,
    EmbeddingRequest: _check_embeds,
    RerankRequest: _check_reranks,
    TranscriptionRequest: _check_hears,
}
