"""What the `memory` setting does to an engine. `benchmarks.load` checks that a real one stays within it."""

import re

import pytest

from workbench.core import memory
from workbench.engines.contract import NoRoomError
from workbench.engines.sizing import size_engine
from workbench.errors import WorkbenchError
from workbench.settings import Settings


def test_caches_give_way_first_and_then_the_working_space(small_gguf):
    roomy, snug, tight = (
        size_engine(small_gguf, Settings(memory=size, page=False, prefix_cache_bytes=10**8)).settings
        for size in ("2GB", "500MB", "440MB")
    )
    assert (roomy.prefix_memory, roomy.batch_size, snug.batch_size) == (10**8, 512, 512)
    assert tight.prefix_memory < snug.prefix_memory < 10**8
    assert (tight.batch_size < 512, tight.context) == (True, 4096)


def test_a_refusal_names_a_size_and_a_context_that_both_work(small_gguf):
    with pytest.raises(NoRoomError) as refusal:
        size_engine(small_gguf, Settings(memory="510MB", context=6144))
    need, context = re.search(r"needs (\S+ MB).* context of (\d+)", str(refusal.value)).groups()
    assert size_engine(small_gguf, Settings(memory=need, context=6144)).settings.context == 6144
    assert size_engine(small_gguf, Settings(memory="510MB", context=int(context))).bytes < 330_000_000
    with pytest.raises(NoRoomError):
        size_engine(small_gguf, Settings(memory="510MB", context=int(context) + 256))


def test_a_context_that_was_left_at_its_default_is_shortened(small_gguf):
    sized = size_engine(small_gguf, Settings(memory="450MB", tabs=("chat",)))
    assert 512 <= sized.settings.context < 4096 and sized.bytes <= 450_000_000 - memory.PAGE_BYTES
    with pytest.raises(NoRoomError, match=f"With 'tabs: chat', a context of {sized.settings.context} would fit"):
        size_engine(small_gguf, Settings(memory="450MB"))


def test_without_the_setting_a_containers_limit_sizes_the_cache_and_refuses_nothing(small_gguf, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 300_000_000)
    assert size_engine(small_gguf, Settings()).settings.prefix_memory == 0


def test_a_size_needs_its_unit():
    with pytest.raises(WorkbenchError, match="such as 450MB"):
        Settings(memory="450")
