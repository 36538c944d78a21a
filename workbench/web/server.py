"""Opening the port and running the application until it is told to stop."""

import asyncio
import atexit
import errno
import logging
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
from types import FrameType

import uvicorn
from fastapi import FastAPI

from workbench.chat.service import ChatService, LoadAttempt
from workbench.core.child import kill_children, signal_children
from workbench.core.data_folder import move_out_of_cache
from workbench.core.ledger import LEDGER
from workbench.core.memory import release_large_blocks_at_once
from workbench.core.staging import remove_leftovers
from workbench.deploy.heartbeat import beat
from workbench.engines.contract import NoRoomError
from workbench.errors import WorkbenchError
from workbench.settings import Settings
from workbench.web.cors import ListedOrigins
from workbench.web.gradio_compat.importing import import_gradio
from workbench.web.routes_only import create_routes_app

logger = logging.getLogger(__name__)
_STOP_SECONDS = 3


def serve(settings: Settings) -> None:
    if settings.active_profile == "local" and not settings.on_loopback and not settings.api_key:
        raise WorkbenchError(
            "The local profile opens this machine's files, so on {host} it needs a key. Add --api-key.",
            host=settings.host,
        )
    if settings.require_key and not settings.api_key:
        raise WorkbenchError("These settings require a key. Set WORKBENCH_API_KEY, or remove require_key from them.")
    ListedOrigins(settings)  # a mistyped origin is reported now, in one line
    _log_to_standard_error()
    release_large_blocks_at_once()
    # uvicorn raises the signal again once it has shut down; being asked to stop is not a failure.
    signal.signal(signal.SIGTERM, _exit_cleanly)
    with (
        _listen(settings) as listener,
        tempfile.TemporaryDirectory(
            prefix="workbench-", dir=os.environ.get("GRADIO_TEMP_DIR"), ignore_cleanup_errors=True
        ) as scratch,
        LEDGER.keeping_within(settings),
        ChatService(settings) as chat,
    ):
        if settings.active_profile == "local":
            remove_leftovers(settings)
            move_out_of_cache(settings)
        first_load = chat.start_loading(settings.model)  # while Gradio, which takes seconds, is imported
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=scratch)
        tempfile.tempdir = scratch  # so that every visitor's folder goes with this one
        app = _app_with_page(chat) if settings.page else create_routes_app(chat)
        # No access log: an address can hold a download's token.
        config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=1)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        logger.info("Serving http://%s:%d in the %s profile", host, listener.getsockname()[1], settings.active_profile)
        _Server(config, chat, scratch, first_load).run([listener])


def _app_with_page(chat: ChatService) -> FastAPI:
    import_gradio()
    from workbench.web.app import create_app

    return create_app(chat.settings, chat=chat)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, chat: ChatService, scratch: str, first_load: LoadAttempt) -> None:
        super().__init__(config)
        self._chat = chat
        self._scratch = scratch
        self._first_load = first_load

    @property
    def _was_refused(self) -> bool:
        """Only the loaded model can tell that the settings leave no room to answer. The reason has been logged."""
        return isinstance(self._first_load.error, NoRoomError)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._heartbeat = asyncio.create_task(beat(self._chat))

    async def on_tick(self, counter: int) -> bool:
        return self._was_refused or await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Open replies are told first, so that they end with a message and not a cut connection."""
        deadline = threading.Timer(_STOP_SECONDS, self._leave)
        deadline.daemon = True
        deadline.start()
        atexit.register(self._leave)
        await asyncio.to_thread(self._chat.close)
        signal_children(signal.SIGTERM)  # jobs unwind while the connections close
        logging.getLogger("uvicorn.error").disabled = True  # open pages never hang up, and each would log a traceback
        await super().shutdown(sockets)

    def _leave(self) -> None:
        """Python would wait for every thread, even one in a long download, and then free its modules slowly."""
        kill_children()
        shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(2 if self._was_refused else 0)


def _exit_cleanly(number: int, frame: FrameType | None) -> None:
    sys.exit(0)


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise WorkbenchError(
                "Port {port} is already in use. Stop what is using it, or choose another with --port.",
                port=settings.port,
            ) from error
        raise WorkbenchError(
            "Cannot listen on {host}:{port}: {reason}. Check --host and --port.",
            host=settings.host,
            port=settings.port,
            reason=error.strerror,
        ) from error
    # Connections inherit this. Without it, small writes such as tokens wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _log_to_standard_error() -> None:
    ours = logging.getLogger("workbench")
    ours.addHandler(logging.StreamHandler())
    ours.setLevel(logging.INFO)
