import pytest

from tests.tokens.support import SMOLVLM
from workbench.models.hub import Hub
from workbench.tokens import open_model
from workbench.tokens.files import fetch_tokenizer_files


@pytest.fixture(scope="session")
def smolvlm_folder():
    return fetch_tokenizer_files(SMOLVLM, Hub())[0]


@pytest.fixture(scope="session")
def smolvlm(smolvlm_folder):
    return open_model(smolvlm_folder)
