"""Replies that outlast their page, and the step log that outlasts its model."""

import asyncio
import time

import pytest

from tests.engines.scripted_engine import plug_in
from workbench.chat.conversation import Conversation, Entry
from workbench.chat.exchange import LiveReplies, request_for
from workbench.chat.options import Options
from workbench.chat.service import ChatService
from workbench.engines.contract import EngineInfo
from workbench.engines.events import Encoding
from workbench.engines.worker.process import Outbox
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, Sampling
from workbench.settings import Settings

ASKED = Conversation(messages=(Entry("user", "count"),))


@pytest.fixture
def chat():
    with ChatService(Settings(model="", profile="public", context=1_000_000)) as service:
        yield plug_in(service)


@pytest.mark.slow
def test_a_reply_that_nobody_asks_for_is_stopped_then_kept_for_a_time_and_then_forgotten(chat):
    async def leave():
        replies = LiveReplies(chat)
        reply = replies.start("key", ASKED)
        assert replies.start("key", ASKED) is reply
        replies.sweep(time.monotonic() + 60)
        while len(reply.completion.text) < 20:
            assert not reply.ended
            await reply.next_frame()
        replies.sweep(time.monotonic() + 121)
        while not reply.ended:
            await reply.next_frame()
        replies.sweep(time.monotonic() + 500)
        assert replies.find("key").entry().stats.finish_reason == "cancelled"
        replies.sweep(time.monotonic() + 601)
        assert replies.find("key") is None

    asyncio.run(leave())


@pytest.mark.slow
def test_the_step_log_outlasts_its_model(chat):
    def work():
        chat.submit(ChatRequest(messages=(Turn("user", "say:hi"),))).collect()
        return chat.step_log()

    first = work()
    chat.unload()
    plug_in(chat, "idle").unload()
    assert plug_in(chat, "next").latest_steps() == ("scripted", first)
    second = work()
    assert (chat.latest_steps(), chat.previous_steps) == (("next", second), ("scripted", first))


def test_the_start_of_a_picture_s_encoding_is_told_before_the_step_ends():
    sent = []
    Outbox(sent.extend).add(1, Encoding(0, 1))
    assert sent == [(1, Encoding(0, 1))]


def test_only_the_options_that_were_changed_go_beyond_openai_s():
    info = EngineInfo(engine="remote", model="m")
    options = Options(sampling={"top_k": 5.0, "min_p": 0.0}, max_tokens="1,000", seed=" 7 ")
    request = request_for(Conversation(messages=ASKED.messages, options=options), info, Sampling(top_p=0.5))
    assert (request.sampling, request.max_tokens) == (Sampling(temperature=0.6, top_p=0.5, top_k=5, seed=7), 1000)


@pytest.mark.parametrize("options", [Options(seed="x"), Options(max_tokens="1.5"), Options(sampling={"top_k": 1.5})])
def test_a_mistyped_option_is_named(options):
    with pytest.raises(WorkbenchError, match="must be a whole number"):
        request_for(Conversation(messages=ASKED.messages, options=options), EngineInfo(engine="", model=""), Sampling())
