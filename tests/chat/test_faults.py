"""An error that nobody foresaw fails one request, or one load, and is logged."""

import os
import threading

import pytest

from tests.engines.remote.scripted import delta, scripted_server
from tests.engines.scripted_engine import plug_in
from tests.support import wait_until
from workbench.chat.opening import Opener
from workbench.chat.service import ChatService
from workbench.core.machine import threads_for
from workbench.errors import UnexpectedError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, ReplyFormat
from workbench.settings import Settings

HELLO = (Turn("user", "say:hello"),)


@pytest.mark.slow
def test_a_request_that_cannot_be_sent_to_the_engine_fails_alone(caplog):
    with plug_in(ChatService(Settings(model=""))) as chat:
        with pytest.raises(UnexpectedError):
            chat.submit(ChatRequest(messages=HELLO, format=ReplyFormat(schema={"const": threading.Lock()}))).collect()
        assert "cannot pickle" in caplog.text
        assert chat.submit(ChatRequest(messages=HELLO)).collect().text == "hello"


def test_a_load_that_fails_in_any_way_shows_in_the_status(monkeypatch, caplog):
    monkeypatch.setattr(Opener, "prepare", lambda *_: 1 / 0)
    with ChatService(Settings(model="")) as chat:
        chat.start_loading("some/model")
        assert isinstance(wait_until(lambda: chat.status.error), UnexpectedError)
    assert "ZeroDivisionError" in caplog.text


def test_a_reply_that_began_after_load_was_pressed_is_not_cut_off(monkeypatch):
    downloaded, may_finish, prepare = threading.Event(), threading.Event(), Opener.prepare
    with scripted_server() as old, scripted_server() as new, ChatService(Settings(model="")) as chat:
        old.answer = lambda exchange: (
            may_finish.wait(60) and exchange.finish_with(delta(content="whole"), delta("stop"))
        )
        chat.load(old.url)
        monkeypatch.setattr(Opener, "prepare", lambda *given: downloaded.wait(60) and prepare(*given))
        chat.start_loading(new.url)
        reply = chat.submit(ChatRequest(messages=HELLO))
        downloaded.set()
        wait_until(lambda: not chat.info)
        may_finish.set()
        assert reply.collect().text == "whole"
        wait_until(lambda: chat.ref == new.url)


def test_no_more_threads_are_started_than_the_machine_allows(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    assert threads_for(16) == 1
