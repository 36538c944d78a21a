"""However the engine ends, the NPU gets all of its memory back. The double keeps a file for each allocation."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import psutil
import pytest

from tests.engines.axera.builds import DOUBLE, write_build
from tests.engines.axera.test_opening import LAYER, load, refusal
from tests.support import ROOT, free_port, wait_until
from workbench.chat.service import ChatService
from workbench.errors import CancelledError, WorkbenchError
from workbench.prompts.request import ChatRequest

pytestmark = pytest.mark.slow

# Two layers of a model, five inputs and three outputs each, and the post model with one input and one output.
BLOCKS = 2 * 9 + 3


@pytest.fixture
def memory(tmp_path, monkeypatch, double):
    folder = tmp_path / "npu"
    folder.mkdir()
    monkeypatch.setenv("AXENGINE_DOUBLE_MEMORY", str(folder))
    yield folder
    assert not (folder / "misuse").exists(), (folder / "misuse").read_text()


@pytest.fixture
def build(tmp_path, random_llama):
    return write_build(tmp_path / "build", random_llama, [(1, 4095), (128, 0)], layout="flat")


def held(memory, pid="*"):
    return len(list(memory.glob(f"{pid}-*.block")))


def test_closing_frees_everything_once(memory, build):
    backend = load(build)
    assert held(memory) == BLOCKS
    backend.close()
    backend.close()
    assert held(memory) == 0


def test_memory_that_fills_up_at_any_point_of_the_load_is_given_back(memory, build, monkeypatch):
    for blocks in range(BLOCKS):
        monkeypatch.setenv("AXENGINE_DOUBLE_BLOCKS", str(blocks))
        assert "did not load" in refusal(build)
        assert held(memory) == 0


def test_a_model_change_and_a_failed_load(memory, build, tmp_path, random_llama):
    broken = write_build(tmp_path / "broken", random_llama, layout="flat")
    (broken / LAYER.format(1)).write_text("garbage")
    with ChatService() as chat:
        chat.load(str(build))
        pid = chat.pid
        assert held(memory) == held(memory, pid) == BLOCKS
        with pytest.raises(WorkbenchError, match="did not load"):
            chat.load(str(broken))  # the first model leaves before this one is tried
        assert held(memory) == 0 and not psutil.pid_exists(pid)


def test_signals_in_the_middle_of_a_reply_and_an_unload(memory, build):
    with ChatService() as chat:
        chat.load(str(build))
        for number in (signal.SIGTERM, signal.SIGHUP):  # after each, the engine starts again by itself
            pid = chat.pid
            next(iter(chat.submit(ChatRequest(prompt="Go", max_tokens=4000, ignore_end=True))))
            os.kill(pid, number)
            wait_until(lambda ended=pid: chat.pid != ended and not chat.status.error)
            assert held(memory) == held(memory, chat.pid) == BLOCKS
    assert held(memory) == 0


def test_cancelling_while_a_file_is_being_opened(memory, build):
    def cancel_once_allocating(_):
        if (memory / "slow load.reached").exists():
            threading.Timer(0.5, (memory / "slow load").unlink).start()
            raise CancelledError("Cancelled.")

    (memory / "slow load").touch()
    with ChatService() as chat, pytest.raises(CancelledError):
        chat.load(str(build), progress=cancel_once_allocating)
    assert held(memory) == 0


def test_a_slow_unload_is_not_cut_short_when_the_server_stops_or_dies(memory, build):
    """One server for each way of ending, so that they share the wait."""
    environment = {**os.environ, "PYTHONPATH": f"{DOUBLE}{os.pathsep}{ROOT}"}
    with ExitStack() as running:
        servers = {}
        for number in (signal.SIGTERM, signal.SIGKILL):
            command = [sys.executable, "-m", "workbench", "--no-page", f"--port={free_port()}", f"--model={build}"]
            server = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
            servers[number] = running.enter_context(server)
            running.callback(server.terminate)
        for server in servers.values():
            assert any(line.startswith("Loaded") for line in server.stderr)
        engines = [engine for server in servers.values() for engine in psutil.Process(server.pid).children()]
        (memory / "slow unload").touch()
        running.callback((memory / "slow unload").unlink)
        for number, server in servers.items():
            server.send_signal(number)
        wait_until((memory / "slow unload.reached").exists)
        time.sleep(3.5)  # any other child is killed after two seconds, and the server leaves after three
        assert [held(memory, engine.pid) for engine in engines] == [BLOCKS, BLOCKS]
        assert psutil.STATUS_ZOMBIE not in [engine.status() for engine in engines]
    wait_until(lambda: held(memory) == 0)
