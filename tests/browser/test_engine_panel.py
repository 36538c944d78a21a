"""The Engine fold in Chat, on llama.cpp with a tiny model."""

import pytest
import yaml
from playwright.sync_api import expect

from tests.browser.actions import expect_shown, unfold
from tests.support import wait_until
from workbench.runs import RunStore


@pytest.fixture(scope="module")
def app(serve, tiny_models):
    with serve(tabs=["chat"], model=str(tiny_models["smollm3"].gguf), context=256, slots=2) as server:
        wait_until(lambda: server.chat.info)
        yield server


def test_settings_are_refused_applied_shown_after_a_reload_and_tuned(app, visit):
    page = visit(app.url)
    unfold(page, "Engine")
    page.fill("#engine-slots input", "0")
    page.click("#engine-apply")
    expect_shown(page.locator("#engine-apply-status"), "slots")
    page.fill("#engine-slots input", "3")
    page.dblclick("#engine-apply")
    expect_shown(page.locator("#engine-applied"), "runs with these settings")
    assert app.chat.info.slots == 3
    page.reload()
    unfold(page, "Engine")
    expect(page.locator("#engine-slots input")).to_have_value("3")

    page.fill("#tune-memory input", "512")
    page.click("#tune-run")
    expect_shown(page.locator("#tune-status"), "no unit")
    page.fill("#tune-memory input", "2 GB")
    page.click("#tune-run")
    expect_shown(page.locator("#tune-results"), "Reading a prompt")
    with page.expect_download() as saved:
        page.click("#tune-save")
    written = yaml.safe_load(saved.value.path().read_text())
    page.click("#tune-use")
    expect_shown(page.locator("#engine-applied"), "runs with these settings")
    assert (
        app.chat.info.settings.items() >= {name: written[name] for name in ("threads", "slots", "cache_type")}.items()
    )
    assert "tune" in [run.kind for run in RunStore(app.chat.settings.runs).read_all()[0]]
