"""A model that generates no tokens is one more engine."""

from contextlib import closing
from pathlib import Path

import pytest

from tests.engines import shouting_engine
from workbench.core.progress import no_progress
from workbench.engines.local_engine import LocalEngine
from workbench.engines.worker.commands import Launch
from workbench.errors import UnexpectedError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest
from workbench.settings import Settings

pytestmark = pytest.mark.slow


def test_it_answers_queues_cancels_and_outlives_a_failure():
    with closing(LocalEngine(Launch(shouting_engine.__name__, Path(), "loud", Settings()), no_progress)) as engine:
        asked = ("for ever", "never", "fail", "a b")
        endless, queued, failing, last = (engine.submit(ChatRequest(messages=(Turn("user", text),))) for text in asked)
        next(iter(endless))
        for reply in (queued, endless):
            reply.cancel()
            assert reply.collect().finished.finish_reason == "cancelled"
        with pytest.raises(UnexpectedError):
            failing.collect()
        assert (engine.info.model, queued.completion.text, last.collect().text) == ("loud", "", "AB")
