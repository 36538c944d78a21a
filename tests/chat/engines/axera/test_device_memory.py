"""However the engine ends, the NPU gets all of its memory back. The double keeps a file for each allocation."""

import os
import signal
import subprocess
import sys
import threading
import time

import httpx
import psutil
import pytest

from tests.chat.engines.axera.builds import DOUBLE, write_build
from tests.chat.engines.axera.test_opening import LAYER, load, refusal
from tests.support import ROOT, free_port, wait_until
from workbench.chat.contract import ChatRequest
from workbench.chat.service import ChatService
from workbench.errors import CancelledError, WorkbenchError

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


def test_a_model_change_a_failed_load_and_an_unload(memory, build, tmp_path, random_llama):
    other, broken = (write_build(tmp_path / name, random_llama, layout="flat") for name in ("other", "broken"))
    (broken / LAYER.format(1)).write_text("garbage")
    with ChatService() as chat:
        chat.load(str(build))
        chat.load(str(other))
        assert held(memory) == held(memory, chat.pid) == BLOCKS
        with pytest.raises(WorkbenchError, match="did not load"):
            chat.load(str(broken))
        assert held(memory) == (held(memory, chat.pid) if chat.pid else 0)
    assert held(memory) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_in_the_middle_of_a_reply(number, memory, build):
    with ChatService() as chat:
        chat.load(str(build))
        pid = chat.pid
        next(iter(chat.submit(ChatRequest(prompt="Go", max_tokens=4000, ignore_end=True))))
        os.kill(pid, number)
        wait_until(lambda: not psutil.pid_exists(pid))
        assert held(memory, pid) == 0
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


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_slow_unload_is_not_cut_short_when_the_server_stops_or_dies(number, memory, build):
    port = free_port()

    def is_ready():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success
        except httpx.TransportError:
            return False

    command = [sys.executable, "-m", "workbench", "--no-page", "--port", str(port), "--model", str(build)]
    with subprocess.Popen(command, env={**os.environ, "PYTHONPATH": f"{DOUBLE}{os.pathsep}{ROOT}"}) as server:
        try:
            wait_until(is_ready)
            (engine,) = psutil.Process(server.pid).children()
            (memory / "slow unload").touch()
            server.send_signal(number)
            wait_until((memory / "slow unload.reached").exists)
            time.sleep(3.5)  # any other child is killed after two seconds, and the server leaves after three
            assert held(memory) == BLOCKS and engine.status() != psutil.STATUS_ZOMBIE
        finally:
            (memory / "slow unload").unlink(missing_ok=True)
            server.terminate()
    wait_until(lambda: held(memory) == 0)
