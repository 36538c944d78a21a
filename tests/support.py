"""Helpers for tests of any area."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[1]


def wait_until(condition, seconds=120):
    """Poll until `condition()` is truthy, and return that value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_workbench(*arguments, **options):
    """The command as a process of its own. `workbench.cli.main.run` with capsys is quicker where that will do."""
    command = [sys.executable, "-m", "workbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **{"cwd": ROOT, "timeout": 600, **options})


@dataclass
class Server:
    url: str
    app: object

    @property
    def chat(self):
        return self.app.state.chat


@contextmanager
def running_app(tabs=None, **settings):
    """The real app on a free loopback port, in a thread. No model is loaded unless `model` names one."""
    import uvicorn

    from workbench.settings import Settings
    from workbench.web.app import create_app
    from workbench.web.interface import TABS

    with socket.create_server(("127.0.0.1", settings.pop("port", 0))) as listener:
        port = listener.getsockname()[1]
        usual = {"model": "", "port": port, "language": "en", "threads": 1, "tabs": tuple(tabs or TABS)}
        app = create_app(Settings(**usual | settings), TABS if tabs is None else tabs)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started or not thread.is_alive())
        try:
            yield Server(f"http://127.0.0.1:{port}", app)
        finally:
            server.should_exit = True
            thread.join(30)
