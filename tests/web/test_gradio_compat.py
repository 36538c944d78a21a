"""A Gradio whose internals have moved is refused at start-up, by the name of what it lacks."""

import tomllib

import pytest

from tests.support import ROOT
from workbench.errors import WorkbenchError
from workbench.settings import Settings

pytestmark = pytest.mark.slow


def start():
    from workbench.web.app import create_app

    create_app(Settings(model="", language="en"), tabs=[]).state.uploads.close()


@pytest.fixture(autouse=True)
def own_upload_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))


def test_the_pinned_gradio_passes_and_is_the_one_that_a_refusal_asks_for():
    from workbench.web.gradio_compat.check import TESTED_VERSION

    start()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"gradio=={TESTED_VERSION}" in project["dependencies"]


def test_a_missing_function_is_named(monkeypatch):
    start()  # Gradio's own modules import the function, so they must be loaded first
    monkeypatch.delattr("gradio.utils.get_upload_folder")
    with pytest.raises(WorkbenchError, match=r"relies on: utils\.get_upload_folder\. Run: pip install gradio=="):
        start()


def test_renamed_attributes_and_moved_routes_are_all_named(monkeypatch):
    import gradio as gr

    mount = gr.mount_gradio_app

    def mount_differently(app, blocks, *args, **options):
        mount(app, blocks, *args, **options)
        del blocks._queue.max_size, blocks.state_holder.capacity

    monkeypatch.setattr("gradio.routes.API_PREFIX", "/moved")
    monkeypatch.setattr(gr, "mount_gradio_app", mount_differently)
    with pytest.raises(WorkbenchError, match=r"state_holder\.capacity, _queue\.max_size, /gradio_api/upload, "):
        start()
