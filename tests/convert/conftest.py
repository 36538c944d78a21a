import shutil

import pytest

from tests.convert.tiny import write_decoder
from workbench.convert import llama_converter
from workbench.settings import Settings


@pytest.fixture(scope="package")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pristine") / "tiny"
    write_decoder(folder, dtype="bfloat16", hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    return folder


@pytest.fixture
def tiny(pristine, tmp_path):
    """A Llama checkpoint that a test may change. Its rows are wide enough for K-quants."""
    return shutil.copytree(pristine, tmp_path / "tiny")


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("WORKBENCH_THREADS", "1")
    return Settings(cache_dir=str(tmp_path / "cache"), threads=1)


@pytest.fixture
def no_torch(monkeypatch):
    """As on a machine without the `torch` extra, where only the workbench's own converter can run."""
    monkeypatch.setattr(llama_converter, "find_spec", lambda module: module != "torch")
