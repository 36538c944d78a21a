import pytest

from tests.tokens.support import SMOLVLM, tokenizer_folder
from workbench.tokens import open_model


@pytest.fixture(scope="session")
def smolvlm_folder():
    return tokenizer_folder(SMOLVLM)


@pytest.fixture(scope="session")
def smolvlm(smolvlm_folder):
    return open_model(smolvlm_folder)
