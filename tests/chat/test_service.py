"""The service over a real worker process: queueing, crashes, and models that cannot be loaded."""

import os
import signal
import subprocess

import psutil
import pytest

from tests.engines.scripted_engine import plug_in
from tests.support import wait_until
from workbench.chat.service import ChatService
from workbench.engines.contract import EngineUnavailableError, QueueFullError
from workbench.engines.events import Text
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest
from workbench.settings import Settings


def asking(text, **options):
    return ChatRequest(messages=(Turn("user", text),), **options)


def under_way(chat):
    reply = chat.submit(asking("count"))
    next(event for event in reply if isinstance(event, Text))
    return reply


@pytest.fixture(scope="module")
def chat():
    with ChatService(Settings(slots=2, max_waiting_requests=1, context=100_000)) as service:
        yield plug_in(service)


def test_a_full_queue_refuses_at_once_and_recovers(chat):
    replies = [chat.submit(asking("count")) for _ in range(3)]
    with pytest.raises(QueueFullError, match="queue is full"):
        chat.submit(asking("say:late"))
    for reply in replies:
        reply.cancel()
    assert {reply.collect().finished.finish_reason for reply in replies} == {"cancelled"}
    assert chat.submit(asking("say:room")).collect().text == "room"


def test_stop_then_send_at_once(chat):
    for number in range(10):
        under_way(chat).cancel()
        assert chat.submit(asking(f"say:{number}")).collect().text == str(number)
    wait_until(lambda: not chat.busy)


@pytest.mark.parametrize("cause", [signal.SIGKILL, signal.SIGSEGV])
def test_a_dead_engine_fails_open_replies_and_the_next_request_works(chat, cause):
    replies, pid = [under_way(chat), under_way(chat)], chat.pid
    os.kill(pid, cause)
    for reply in replies:
        with pytest.raises(EngineUnavailableError, match=cause.name):
            reply.collect()
    assert chat.submit(asking("say:back")).collect().text == "back"
    assert not psutil.pid_exists(pid)
    assert chat.check_ready().model == "scripted"


@pytest.mark.slow
def test_an_engine_that_dies_again_while_it_loads_still_comes_back(chat):
    os.kill(first := chat.pid, signal.SIGKILL)
    wait_until(lambda: chat.pid != first)
    os.kill(chat.pid, signal.SIGKILL)
    wait_until(lambda: "died while loading" in str(chat.status.error))
    assert chat.submit(asking("say:back")).collect().text == "back"
    assert chat.check_ready().model == "scripted"


@pytest.mark.slow
def test_an_engine_that_cannot_start_or_dies_at_birth_still_comes_back(chat, monkeypatch):
    popen, starts = subprocess.Popen, []

    def start_badly(*arguments, **options):
        starts.append(arguments)
        if len(starts) == 1:
            raise OSError("Cannot allocate memory")
        process = popen(*arguments, **options)
        if len(starts) == 2:
            process.kill()
            process.wait()
        return process

    monkeypatch.setattr(subprocess, "Popen", start_badly)
    os.kill(chat.pid, signal.SIGKILL)
    wait_until(lambda: len(starts) == 3)
    assert chat.submit(asking("say:back")).collect().text == "back"


def test_a_failed_load_leaves_the_loaded_model_serving(chat, tmp_path):
    with pytest.raises(WorkbenchError, match="no file or folder"):
        chat.load(str(tmp_path / "missing.gguf"))
    assert "missing.gguf" in str(chat.status.error)
    assert chat.submit(asking("say:still here")).collect().text == "still here"


def test_unloading_ends_the_process_and_tells_open_replies():
    chat = plug_in(ChatService())
    reply, pid = under_way(chat), chat.pid
    chat.close()
    with pytest.raises(EngineUnavailableError, match="unloaded"):
        reply.collect()
    assert not psutil.pid_exists(pid)
    with pytest.raises(EngineUnavailableError, match="No model is loaded"):
        chat.submit(asking("hello"))


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "LFS"),
        (b"Dear diary, this is no model. " * 9, "not a"),
        (None, "cut|truncated"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, small_gguf, content, named):
    path = tmp_path / "model.gguf"
    with small_gguf.open("rb") as whole:
        path.write_bytes(content or whole.read(5_000_000))
    with ChatService() as chat, pytest.raises(WorkbenchError, match=named):
        chat.load(str(path))


def test_a_service_with_no_settings_follows_the_variables(monkeypatch):
    monkeypatch.setenv("WORKBENCH_CONTEXT", "512")
    assert ChatService().settings.context == 512
