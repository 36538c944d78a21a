"""Several models in one service, each a scripted engine in a real worker process."""

from pathlib import Path
from types import SimpleNamespace

import msgspec
import psutil
import pytest

from tests.chat.test_service import asking
from tests.engines import scripted_engine
from tests.support import wait_until
from workbench.chat import opening
from workbench.chat.model_names import UnknownModelError
from workbench.chat.service import ChatService
from workbench.core.machine import available_memory
from workbench.engines.contract import EngineInfo, EngineUnavailableError, QueueFullError
from workbench.engines.events import Text
from workbench.engines.worker.commands import Launch
from workbench.errors import WorkbenchError
from workbench.settings import GB, MB, Settings, load_settings

A, B, C = "acme/a", "acme/b", "acme/c"


@pytest.fixture
def prepared(monkeypatch):
    """Every model is the scripted engine, and needs 1 GB. Lists the references that were prepared."""
    refs = []

    def job(work):
        ref, settings = work.args
        refs.append(str(ref))
        if str(ref) == "acme/broken":
            raise WorkbenchError("The file is damaged.")
        return SimpleNamespace(result=lambda _: Launch(scripted_engine.__name__, Path(__file__), "", settings, GB))

    monkeypatch.setattr(opening, "Job", job)
    return refs


def serving(**options):
    chat = ChatService(Settings(model=A, models=(B, C, "acme/broken"), context=100_000, **options))
    chat._pool._free_memory = lambda: 100 * GB
    chat.load()
    return chat


def loaded(chat):
    return {model.ref for model in chat._listed if model.engine}


def say(chat, model):
    assert chat.submit(asking("say:hi"), model).collect().text == "hi"


def counting(chat, model):
    reply = chat.submit(asking("count"), model)
    next(event for event in reply if isinstance(event, Text))
    return reply


@pytest.mark.slow
def test_models_load_once_on_demand_and_the_least_recently_used_leaves(prepared):
    with serving(max_loaded_models=2) as chat:
        replies = [chat.submit(asking(f"say:{number}"), B) for number in range(4)]
        assert [reply.collect().text for reply in replies] == ["0", "1", "2", "3"]
        assert prepared == [A, B]
        pid = chat.pid
        say(chat, C)
        assert loaded(chat) == {B, C}
        assert not psutil.pid_exists(pid)
        assert chat.check_ready().model == A
        say(chat, B)
        say(chat, None)
        assert loaded(chat) == {A, B}
        with pytest.raises(EngineUnavailableError, match=r"acme/broken could not be loaded\. The file is damaged"):
            chat.submit(asking("say:hi"), "acme/broken").collect()
        assert loaded(chat) == {A, B}


@pytest.mark.slow
def test_a_file_that_was_written_again_is_reloaded_once_its_replies_have_ended(prepared, tmp_path):
    with serving() as chat:
        model, file = chat._listed[0], tmp_path / "variant.gguf"
        file.write_text("first")
        model.engine.info = msgspec.structs.replace(model.engine.info, path=str(file))
        model.attach(model.engine)
        first_pid, under_way = chat.pid, counting(chat, A)

        (tmp_path / "draft").write_text("other")
        (tmp_path / "draft").replace(file)
        waiting = chat.submit(asking("say:hi"), A)
        wait_until(lambda: prepared == [A, A])
        assert chat.pid == first_pid and not under_way.ended
        under_way.cancel()
        assert waiting.collect().text == "hi"
        assert chat.pid != first_pid


@pytest.mark.slow
def test_a_model_leaves_when_the_memory_would_be_passed(prepared):
    with serving() as chat:
        chat._pool._free_memory = lambda: 2 * GB - 1 - GB * len(loaded(chat))
        say(chat, B)
        assert loaded(chat) == {B}


@pytest.mark.slow
def test_a_reply_is_never_cut_and_a_busy_model_cannot_keep_another_out(prepared):
    with serving(max_loaded_models=1, max_waiting_requests=3) as chat:
        running = counting(chat, A)
        other, dropped = chat.submit(asking("say:b"), B), chat.submit(asking("say:never"), B)
        wait_until(lambda: chat._listed[0].leaving)
        later = chat.submit(asking("say:a"), A)
        with pytest.raises(QueueFullError):
            chat.submit(asking("say:late"), B)
        dropped.cancel()
        assert dropped.collect().finished.finish_reason == "cancelled"
        assert not (running.ended or other.ended or later.ended)
        running.cancel()
        assert running.collect().finished.finish_reason == "cancelled"
        assert (other.collect().text, later.collect().text) == ("b", "a")
        assert loaded(chat) == {A}


@pytest.mark.slow
def test_a_model_stays_when_nobody_waits_for_its_room_any_more_and_closing_ends_the_wait(prepared):
    with serving(max_loaded_models=1) as chat:
        running, other = counting(chat, A), chat.submit(asking("say:b"), B)
        wait_until(lambda: chat._listed[0].leaving)
        held_back = chat.submit(asking("say:a"), A)
        other.cancel()
        assert held_back.collect().text == "a"
        assert not running.ended
        waiting = chat.submit(asking("say:b"), B)
    with pytest.raises(EngineUnavailableError, match="unloaded"):
        waiting.collect()
    assert not loaded(chat)


def test_a_model_is_named_as_the_operator_wrote_it_or_as_it_is_listed(tmp_path):
    for name in ("old/m.gguf", "new/m.gguf"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    server = "http://me:secret@127.0.0.1:9/v1?key=secret"
    (tmp_path / "c.yaml").write_text(f"model: old/m.gguf\nmodels: [./new/m.gguf, 'acme/b:Q4_0', '{server}']")
    chat = ChatService(load_settings(config=tmp_path / "c.yaml", environ={}))
    names = ["m.gguf", "m.gguf-2", "acme/b:Q4_0", "http://127.0.0.1:9"]
    assert chat.model_names() == names
    assert [chat.model_name(name) for name in names] == names
    assert [chat.model_name(ref) for ref in ("old/m.gguf", "./new/m.gguf", "acme/b:Q4_0", server)] == names
    for unknown in ("acme/b", "gpt-4o", ".", "/m.gguf"):
        with pytest.raises(UnknownModelError, match=r"m\.gguf, m\.gguf-2"):
            chat.model_name(unknown)


ONE, TWO = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


@pytest.mark.parametrize(
    ("listed", "keys"),
    [
        ({"model": ONE, "models": (TWO,)}, [None, "key", None]),
        ({"models": (ONE,)}, [None, "key", None]),
        ({}, ["key", None, "key"]),
    ],
)
def test_the_remote_key_goes_to_one_server_only(monkeypatch, listed, keys):
    sent = []

    def connect(url, settings):
        sent.append(settings.remote_key)
        return SimpleNamespace(info=EngineInfo(engine="remote", model="m"), pid=None, trouble=None, close=lambda: None)

    monkeypatch.setattr("workbench.engines.remote.connect", connect)
    with ChatService(Settings(remote_key="key", **listed)) as chat:
        for url in (TWO, ONE, TWO):
            chat.load(url)
            assert chat.settings_to_pass_on().remote_key == sent[-1]
        with ChatService(chat.settings_for_any_model()) as another:
            for url in (ONE, TWO):
                another.load(url)
    assert sent == [*keys, keys[1], keys[0]]


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": 100 * MB, "memory.current": 90 * MB, "memory.stat": "anon 1\ninactive_file 5000000"},
        {
            "memory/memory.limit_in_bytes": 100 * MB,
            "memory/memory.usage_in_bytes": 90 * MB,
            "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 5000000",
        },
    ],
)
def test_a_containers_limit_bounds_the_available_memory(tmp_path, files):
    (tmp_path / "memory").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(f"{content}\n")
    assert available_memory(tmp_path) == 15 * MB


@pytest.mark.slow
def test_the_memory_setting_holds_as_many_models_as_it_has_room_for(prepared):
    with serving(memory="2.5GB") as chat:
        say(chat, B)
        assert loaded(chat) == {A, B}
        say(chat, C)
        assert loaded(chat) == {B, C}
