from functools import cache

import pytest

from tests.engines.axera.builds import double_installed, write_random_llama
from tests.engines.axera.layouts import write_checkpoint


@pytest.fixture
def double():
    with double_installed():
        yield


@pytest.fixture(scope="session")
def random_llama(tmp_path_factory):
    return write_random_llama(tmp_path_factory.mktemp("random-llama"))


@pytest.fixture(scope="session")
def tiny_layout(tmp_path_factory):
    """The checkpoint folder and transformers' model, for a name in `layouts.CONFIGS`."""

    @cache
    def make(kind):
        folder = tmp_path_factory.mktemp(kind)
        return folder, write_checkpoint(kind, folder)

    return make
