"""Real child processes that take memory, under a limit."""

import os
import threading
import time
from functools import partial

import psutil
import pytest

from workbench.core import ledger
from workbench.core.jobs import Job
from workbench.core.ledger import LEDGER
from workbench.core.memory import HELPER_BYTES
from workbench.core.progress import no_progress
from workbench.errors import LimitError
from workbench.settings import MB, Settings
from workbench.tokens.isolated import Isolated

pytestmark = pytest.mark.slow
SERVER = 10_000 * MB  # more than the tests' own process will ever hold


@pytest.fixture(autouse=True)
def room_of_250_mb(monkeypatch):
    monkeypatch.setattr(ledger, "server_bytes", lambda settings: SERVER)
    with LEDGER.keeping_within(Settings(memory=f"{SERVER // MB + 250}MB")):
        yield


def take(megabytes, progress):
    held = []
    for _ in range(megabytes // 10):
        held.append(os.urandom(10 * MB))
    time.sleep(0.5)
    return len(held)


def engine_of(size):
    share = LEDGER.claim(no_progress, size)
    share.leave = lambda: (LEDGER.release(share), left.set())
    return (left := threading.Event())


def test_a_job_that_fits_beside_an_engine_leaves_it_alone():
    left = engine_of(100 * MB)
    assert Job(partial(take, 50)).result() == 5
    assert not left.is_set()


def test_an_engine_leaves_for_a_job_that_grows():
    left = engine_of(140 * MB)
    assert Job(partial(take, 150)).result() == 15
    assert left.is_set()


def test_a_job_that_can_never_fit_is_ended_and_its_share_comes_back():
    with pytest.raises(LimitError, match=r"needs more than the 250 MB"):
        Job(partial(take, 2000)).result()
    assert Job(partial(take, 150)).result() == 15


def give(size, progress):
    return bytes(size)


def test_a_result_that_would_keep_the_engine_from_coming_back_is_refused(monkeypatch):
    monkeypatch.setattr(ledger, "server_bytes", lambda settings: 0)
    held = psutil.Process().memory_info().rss // MB
    with LEDGER.keeping_within(Settings(memory=f"{held + 400}MB")):
        engine_of(350 * MB)
        assert len(Job(partial(give, MB)).result()) == MB
        with pytest.raises(LimitError, match="no room for this result"):
            Job(partial(give, 40 * MB)).result()


def test_a_claim_waits_for_a_job_and_gives_up_in_the_end(monkeypatch):
    running, stages = LEDGER.claim(no_progress, 200 * MB), set()
    monkeypatch.setattr(ledger, "_PATIENCE_SECONDS", 0.1)
    with pytest.raises(LimitError, match="Other work"):
        LEDGER.claim(lambda progress: stages.add(str(progress.stage)))
    assert stages == {"Waiting for memory"}
    LEDGER.release(running)
    assert LEDGER.claim(no_progress).bytes == HELPER_BYTES


def test_an_idle_tokenizer_leaves_and_comes_back(small_checkpoint):
    from workbench.prompts.tokenizers.folder import FolderTokenizer

    others = set(psutil.Process().children())
    tokenizer = Isolated(FolderTokenizer, small_checkpoint)
    ids = list(tokenizer.encode("Hello there"))
    left = engine_of(200 * MB)
    assert set(psutil.Process().children()) <= others
    assert tokenizer.alive and list(tokenizer.encode("Hello there")) == ids
    assert left.is_set()
