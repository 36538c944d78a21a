import pytest

from tests.chat.engines.axera.builds import double_installed, write_random_llama


@pytest.fixture
def double():
    with double_installed():
        yield


@pytest.fixture(scope="session")
def random_llama(tmp_path_factory):
    return write_random_llama(tmp_path_factory.mktemp("random-llama"))
