"""Fixtures that many areas share: real models, llama.cpp's own source and tools, and the running app."""

import gc
import os
import secrets
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

# Before numpy is imported. Spinning thread pools that share cores with a browser or another test are many times slower.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", WORKBENCH_THREADS="1")
# Containers often set this. Each of the tests' hundreds of child processes would then compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

from tests.support import SMALL_MODEL, VISION_MODEL, running_app
from workbench.llama.kernels import CHOICE_VARIABLE, uses_amx
from workbench.models.hub import Hub
from workbench.models.refs import HubRef

if uses_amx(None):  # its copy of the weights would make every figure for memory depend on the machine
    os.environ[CHOICE_VARIABLE] = "zen4"

# A test that uses one of these, itself or through another fixture, is slow without being marked.
SLOW_FIXTURES = {"small_checkpoint", "vision_checkpoint", "llama_tool", "serve"}
BROWSER_TESTS = Path(__file__).parent / "browser"


def pytest_ignore_collect(collection_path, config):
    """A quick run does not import files that are slow throughout, since they import torch, Gradio or Playwright."""
    if config.option.markexpr == "not slow" and collection_path.match("test_*.py"):
        is_marked = b"\npytestmark = pytest.mark.slow\n" in collection_path.read_bytes()
        return is_marked or collection_path.is_relative_to(BROWSER_TESTS) or None  # None leaves it to pytest
    return None


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(BROWSER_TESTS) or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Torch, Gradio and the tests themselves are millions of objects, which each full collection would walk again."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(scope="session", autouse=True)
def runs_outside_home(tmp_path_factory):
    """Commands save their runs, also those in child processes, and a test's do not belong among the user's."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.getbasetemp() / "data")
    os.environ["WORKBENCH_RUNS_DIR"] = folder = str(tmp_path_factory.mktemp("runs"))
    return folder


@pytest.fixture(autouse=True)
def own_data_folder(tmp_path_factory, monkeypatch):
    """One test's uploads do not show in the next one's lists."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.getbasetemp() / "data" / secrets.token_hex(8)))


@pytest.fixture(scope="session")
def small_checkpoint():
    """The folder of SmolLM2-135M-Instruct as safetensors."""
    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    return Hub().fetch(HubRef(SMALL_MODEL), names)


@pytest.fixture(scope="session")
def small_gguf(small_checkpoint):
    """The same model as Q8_0 GGUF, from the workbench's own cache of conversions."""
    from workbench.convert.cache import cached_gguf
    from workbench.settings import Settings

    return cached_gguf(small_checkpoint, Settings().cache, name=SMALL_MODEL)


@pytest.fixture(scope="session")
def vision_checkpoint():
    """The folder of SmolVLM-256M-Instruct as safetensors, with its processor."""
    from workbench.models.fetch import fetch_weights
    from workbench.models.locate import locate

    return fetch_weights(locate(HubRef(VISION_MODEL), Hub())).folder


@pytest.fixture(scope="session")
def vision_gguf(vision_checkpoint):
    """The same model as Chat converts it, with its projector beside it."""
    from workbench.convert.resolve import runnable_gguf
    from workbench.models.locate import locate
    from workbench.settings import Settings

    return runnable_gguf(locate(HubRef(VISION_MODEL), Hub()), Settings())


@pytest.fixture(scope="session")
def llama_source():
    """llama.cpp's source at the pinned version, which `make install` unpacks. Its files are used in place."""
    source = Path(sys.prefix) / "src" / "llama.cpp"
    if not source.is_dir():
        pytest.skip("llama.cpp's source is missing; run make install")
    return source


@pytest.fixture(scope="session")
def tiny_models(request, llama_source, small_checkpoint):
    """Tiny hybrid, sliding-window and other models by name, as in `tiny_models["lfm2"].gguf`. See tiny_models.py."""
    from tests.tiny_models import cached_models

    return cached_models(request.config.cache.mkdir("tiny_models"), llama_source, small_checkpoint)


@pytest.fixture(scope="session")
def llama_tool():
    """Finds one of llama.cpp's programs, such as llama-server."""

    def find(name):
        found = shutil.which(name, path=Path(sys.prefix) / "llama-tools" / "bin") or shutil.which(name)
        return found or pytest.skip(f"{name} is not installed")

    return find


@pytest.fixture(scope="session")
def serve(runs_outside_home):
    """`with serve(tabs=["tokens"], profile="public") as server:` runs the app; see `running_app`."""
    return partial(running_app, runs_dir=runs_outside_home)
