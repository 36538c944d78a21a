"""A load test of a running server's engine, from another process, so that measuring does not share its GIL."""

from contextlib import closing
from dataclasses import dataclass

import httpx
import msgspec

from workbench.chat.service import ChatService
from workbench.core.progress import OnProgress
from workbench.engines.contract import EngineInfo, EngineUnavailableError
from workbench.engines.remote import RemoteEngine, connect
from workbench.engines.reply import Reply
from workbench.prompts.request import ChatRequest
from workbench.quality.load_test.result import LoadPlan, LoadReport
from workbench.quality.load_test.sweep import run_load_test
from workbench.settings import Settings

# On a slow board, the last of many clients waits this long for its first token.
_PATIENCE_SECONDS = 3600.0


@dataclass(frozen=True)
class Loaded:
    """What a server has loaded, and the port on which it answers."""

    settings: Settings
    port: int
    ref: str
    info: EngineInfo
    pid: int | None

    @classmethod
    def of(cls, chat: ChatService, port: int) -> "Loaded":
        info = chat.check_ready()
        return cls(chat.settings_to_pass_on(), port, chat.ref or "", info, chat.pid)

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.settings.host, self.settings.host)
        return str(httpx.URL(scheme="http", host=host, port=self.port))


def measure_loaded(loaded: Loaded, plan: LoadPlan, progress: OnProgress) -> LoadReport:
    """A job's work. A remote server is tested directly; a local engine, through its server's routes."""
    if not loaded.info.has_step_log:
        with ChatService(loaded.settings) as chat:
            chat.load(loaded.ref, progress, remote_model=loaded.info.model)
            return run_load_test(chat, plan, progress)
    client_settings = msgspec.structs.replace(
        loaded.settings,
        remote_key=loaded.settings.api_key,
        remote_model=loaded.info.model,
        remote_timeout=_PATIENCE_SECONDS,
    )
    with closing(connect(f"{loaded.url}/v1", client_settings, direct=True)) as routes:
        return run_load_test(_OwnRoutes(loaded, routes), plan, progress)


@dataclass(frozen=True)
class _OwnRoutes:
    loaded: Loaded
    routes: RemoteEngine

    @property
    def pid(self) -> int | None:
        return self.loaded.pid

    def require_info(self) -> EngineInfo:
        return self.loaded.info

    def submit(self, request: ChatRequest) -> Reply:
        return self.routes.submit(request)

    def step_log(self) -> bytes:
        key = self.loaded.settings.api_key
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            response = httpx.get(f"{self.loaded.url}/trace", headers=headers, timeout=60, trust_env=False)
            return response.raise_for_status().content
        except httpx.HTTPError as error:
            raise EngineUnavailableError("The model was unloaded. Load one and try again.") from error
