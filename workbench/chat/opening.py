"""From a served model to its engine, in two parts: what needs no room in memory, and then the start."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec

from workbench.chat.model_names import server_of
from workbench.chat.served_model import ServedModel
from workbench.core.jobs import Job
from workbench.core.policy import Policy
from workbench.core.progress import OnProgress, Progress
from workbench.engines.contract import Engine
from workbench.engines.launching import prepare_launch
from workbench.engines.local_engine import LocalEngine
from workbench.messages import Message
from workbench.models.locate import read_ref
from workbench.models.refs import RemoteRef, names_server
from workbench.settings import Settings


@dataclass(frozen=True)
class Prepared:
    start: Callable[[OnProgress], Engine]
    memory: int | None = None
    """The bytes that a local model is estimated to take."""
    connected: Engine | None = None
    """A remote server's engine, which is open already, and must be closed if it is not used."""


class Opener:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._key_server = next((server_of(ref) for ref in Policy(settings).listed_models if names_server(ref)), None)
        """The server that `remote_key` and `remote_model` are for: the first listed, or else the first connected."""

    def prepare(self, model: ServedModel, progress: OnProgress) -> Prepared:
        """Download and convert, or connect."""
        ref = read_ref(model.ref, self.settings)
        if isinstance(ref, RemoteRef):
            progress(Progress(Message("Connecting to the server")))
            engine = self._connect(ref.url, model.remote_model)
            return Prepared(lambda _: engine, connected=engine)
        launch = Job(partial(prepare_launch, ref, self.settings)).result(progress)
        return Prepared(partial(LocalEngine, launch._replace(name=model.label)), launch.memory)

    def settings_for(self, url: str) -> Settings:
        """The settings to connect to a server with: without the key and the model's name, if they are another's."""
        if self._key_server in (None, server_of(url)):
            return self.settings
        return msgspec.structs.replace(self.settings, remote_key=None, remote_model=None)

    def settings_with_key_server(self) -> Settings:
        """They list the key's server, so that another opener sends the key to no other."""
        known = (self._key_server,) if self._key_server else ()
        return msgspec.structs.replace(self.settings, models=(*known, *self.settings.models))

    def _connect(self, url: str, remote_model: str | None) -> Engine:
        settings = self.settings_for(url)
        if remote_model:
            settings = msgspec.structs.replace(settings, remote_model=remote_model)
        engine: Engine = importlib.import_module("workbench.engines.remote").connect(url, settings)
        self._key_server = self._key_server or server_of(url)
        return engine
