"""Reasoning that shows only its closing marker, as a reader of the stream gets it."""

from contextlib import closing

import pytest

from tests.engines.remote.scripted import delta, scripted_server
from workbench.engines.events import Reasoning, Text
from workbench.engines.remote import connect, exchange
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, ReplyFormat
from workbench.settings import Settings

REASONED = "Add them.</think>\n\nFour."
APART = ("Add them.", "Four.")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(exchange, "_HOLD_SECONDS", 60)  # so that a busy machine cannot let the time pass
    with scripted_server() as running:
        yield running


@pytest.fixture
def engine(server):
    with closing(connect(server.url, Settings())) as remote:
        yield remote


def start(engine, **options):
    return engine.submit(ChatRequest(messages=(Turn("user", "2 + 2?"),), **options))


def streamed(server, engine, pieces, ending="stop", **options):
    """The reasoning and the text, joined as a client does that can take nothing back."""
    server.answer = lambda one: one.finish_with(*(delta(content=piece) for piece in pieces), delta(ending))
    events = list(start(engine, **options))
    return tuple("".join(event.text for event in events if isinstance(event, kind)) for kind in (Reasoning, Text))


@pytest.mark.parametrize("pieces", [["Add them.", "</think>", "\n\nFour."], [REASONED], list(REASONED)])
def test_the_first_reply_and_the_next_are_taken_apart(server, engine, pieces):
    assert [streamed(server, engine, pieces) for _ in range(2)] == [APART, APART]


@pytest.mark.parametrize("text", ["It ends with `</think>` there.", "Like this:\n<think>\nhmm\n</think>\nDone."])
def test_an_answer_about_the_marker_stays_an_answer(server, engine, text):
    assert [streamed(server, engine, text) for _ in range(2)] == 2 * [("", text)]


def test_a_marker_that_comes_too_late_is_passed_on_once(server, engine):
    streamed(server, engine, "Hello")
    assert streamed(server, engine, REASONED) == ("", "Add them.</think>\nFour.")
    assert streamed(server, engine, REASONED) == APART


@pytest.mark.parametrize("pieces", [[REASONED], list(REASONED)])
def test_a_whole_reply_is_right_even_then(server, engine, pieces):
    streamed(server, engine, "Hello")
    server.answer = lambda one: one.finish_with(*(delta(content=piece) for piece in pieces), delta("stop"))
    reply = start(engine).collect()
    assert (reply.reasoning, reply.text) == APART


def test_a_reply_that_does_not_reason_after_all_loses_nothing(server, engine):
    streamed(server, engine, REASONED)
    assert streamed(server, engine, "Four.", thinking=False) == ("", "Four.")
    assert streamed(server, engine, "4", format=ReplyFormat(schema={"type": "integer"})) == ("", "4")
    assert streamed(server, engine, "Add th", ending="length") == ("Add th", "")
    assert streamed(server, engine, "Four.") == ("Four.", "Four.")
    assert streamed(server, engine, "Four.") == ("", "Four.")


@pytest.mark.parametrize(("name", "kind"), [("Qwen/QwQ-32B", Reasoning), ("plain", Text)])
def test_the_start_arrives_while_the_server_is_still_writing(server, monkeypatch, name, kind):
    monkeypatch.setattr(exchange, "_HOLD_SECONDS", 0.01)
    server.cards[0]["id"] = name
    server.answer = lambda one: (one.send(delta(content="Add")), one.wait_for_hang_up())
    with closing(connect(server.url, Settings())) as engine, start(engine) as reply:
        assert next(event for event in reply if isinstance(event, Text | Reasoning)) == kind("Add")


def test_a_server_that_takes_the_reasoning_apart_itself_is_believed(server):
    server.cards[0]["id"] = "Qwen3-4B-Thinking"
    server.answer = lambda one: one.finish_with(delta(reasoning="Add them."), delta(content="Four."), delta("stop"))
    with closing(connect(server.url, Settings())) as engine:
        reply = start(engine).collect()
    assert (reply.reasoning, reply.text) == APART
