import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.actions import expect_shown, unfold
from tests.checkpoints.builders import laya, raw_safetensors, weights, write_folder
from workbench.errors import WorkbenchError
from workbench.settings import Settings
from workbench.web.interface import page_maker
from workbench.web.jobs import Run
from workbench.web.tabs.inspect.opening import CheckpointOpener

ROWS = "#inspect-tensors tbody tr"


@pytest.fixture(scope="module")
def page(serve, revisit):
    """Loading the page and Plotly costs more than most tests, so they share it, and each opens a model of its own."""
    with serve(tabs=["inspect"]) as server:
        page = revisit(server.url)
        yield page
        page.goto("about:blank")


def upload(page, *paths):
    page.locator("#inspect-upload input[type=file]").set_input_files(paths)


def open_path(page, path):
    page.locator("#inspect-ref input").fill(str(path))
    page.locator("#inspect-ref input").press("Enter")


def test_an_upload_is_opened_scanned_compared_and_exported(page, tmp_path):
    hostile = "<img src=x onerror=alert(1)>"
    source = weights() | {hostile: np.ones((2, 2), np.float32)}
    stored = laya(source, "int4")[0]
    stored["head.weight"][0] = 0
    upload(page, *write_folder(tmp_path / "int4", stored, PRECISION_txt="int8").iterdir())
    expect_shown(page.locator("#inspect-summary"), "6,569")
    expect_shown(page.locator("#inspect-health"), "PRECISION.txt says int8")
    expect_shown(page.locator(ROWS).first, hostile)
    expect_shown(page.locator("#inspect-treemap"), "embed")
    page.locator("#inspect-scan").click()
    expect_shown(page.locator("#inspect-health"), "head.weight · An impossible code")

    unfold(page, "Loss against a reference")
    page.locator("#inspect-against input").fill(str(write_folder(tmp_path / "fp32", source)))
    page.get_by_role("button", name="Measure the loss").click()
    expect_shown(page.locator("#inspect-heat-map"), hostile)
    page.locator(ROWS, has_text="50 × 48").click()
    expect_shown(page.locator("#inspect-values"), "15 / 16")
    expect(page.locator("#inspect-histogram .bars")).to_be_visible()
    assert page.locator("#inspect-results img").count() == 0
    with page.expect_download() as download:
        page.get_by_role("button", name="Export JSON").click()
    exported = json.loads(download.value.path().read_text())
    assert (exported["scanned"], exported["findings"][0]["tensor"]) == (True, "head.weight")
    assert exported["relative_error"] > 0

    (tmp_path / "model.pt").write_bytes(b"\x80\x02}q\x00.")
    upload(page, tmp_path / "model.pt")
    expect_shown(page.locator("#inspect-status"), "model.pt is a pickle")
    expect_shown(page.locator("#inspect-summary"), "6,569")


def test_a_lone_tensor_gets_a_coloured_tile_and_its_hole_is_named(page, tmp_path):
    values = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
    values.reshape(-1)[1000:9000] = 0
    open_path(page, write_folder(tmp_path, {"only.weight": values}))
    tile = page.locator("#inspect-treemap .slice", has_text="only").locator("path")
    expect(tile).to_have_css("fill", "rgb(79, 124, 240)")
    expect_shown(page.locator("#inspect-health"), "the headers only")
    page.locator("#inspect-scan").click()
    expect_shown(page.locator("#inspect-health"), "32 kB of zeros")
    expect_shown(page.locator("#inspect-health"), "No SHA-256 checksum is known")


def test_a_huge_model_is_paged_sorted_and_filtered_and_its_scan_cancelled(page, tmp_path):
    size = 1 << 25
    entries = {
        f"layers.{n // 500}.experts.{n % 500}.weight": {
            "dtype": "F16",
            "shape": [size // 2],
            "data_offsets": [n * size, (n + 1) * size],
        }
        for n in range(5_000)
    }
    with (tmp_path / "huge.safetensors").open("wb") as file:
        file.truncate(file.write(raw_safetensors(entries)) + 5_000 * size)  # sparse: it takes no disk
    open_path(page, tmp_path)
    table = page.locator("#inspect-tensors")
    expect_shown(table, "1–50 of 5,000")
    table.get_by_role("button", name="Next").click()
    expect_shown(table, "51–100 of 5,000")
    table.get_by_role("button", name="Tensor").click()
    expect_shown(page.locator(ROWS).first, "layers.9.experts.499.")
    page.locator("#inspect-filter input").fill("LAYERS.7. .123.")
    expect(page.locator(ROWS)).to_have_count(1)
    page.locator("#inspect-filter input").clear()
    page.locator("#inspect-scan").click()
    expect_shown(page.locator("#inspect-scan-status"), "Scanning")
    page.locator("#inspect-scan-cancel").click()
    expect_shown(page.locator("#inspect-scan-status"), "Cancelled")
    expect(page.locator("#inspect-scan-cancel")).to_be_hidden()
    (tmp_path / "huge.safetensors").unlink()


def test_the_histogram_of_a_huge_tensor_can_be_cancelled(page, tmp_path):
    size = 1 << 36
    entries = {"huge.weight": {"dtype": "F16", "shape": [1 << 21, 1 << 14], "data_offsets": [0, size]}}
    with (tmp_path / "huge.safetensors").open("wb") as file:
        file.truncate(file.write(raw_safetensors(entries)) + size)  # sparse
    open_path(page, tmp_path)
    page.locator(ROWS, has_text="huge.weight").click()
    page.locator("#inspect-values-cancel").click()
    expect_shown(page.locator("#inspect-values-status"), "Cancelled")
    open_path(page, write_folder(tmp_path / "other", weights()))
    expect(page.locator("#inspect-values-status")).to_be_hidden()
    (tmp_path / "huge.safetensors").unlink()


def test_the_kiosk_offers_examples_and_nothing_else(serve, visit, monkeypatch):
    monkeypatch.setattr("workbench.web.tabs.inspect.charts.build", lambda opener: None)  # Plotly is slow to load
    with serve(tabs=["inspect"], profile="kiosk") as kiosk:
        page = visit(kiosk.url)
        page.get_by_role("button", name="Generated GGUF").click()
        expect_shown(page.locator("#inspect-health"), "No problems in the headers or the values")
        expect(page.locator("#inspect-upload")).to_be_hidden()
        expect(page.locator("#inspect-ref")).to_be_hidden()
        unfold(page, "Will it fit?")
        page.get_by_label("Device memory").fill("1 MB")
        expect_shown(page.locator("#inspect-fit-result"), "No context fits")
        page.get_by_label("Device memory").fill("512")
        expect_shown(page.locator("#inspect-fit-result"), "has no unit")
        page.close()


@pytest.mark.parametrize("profile", ["public", "kiosk"])
def test_handlers_enforce_the_profile(profile, tmp_path):
    folder = write_folder(tmp_path / "owner" / "name", weights())
    page = page_maker(Settings(profile=profile, hub_mirror=str(tmp_path)), None, None)("en")
    with page.blocks:
        opener = CheckpointOpener(page)

    def outcome(task, *values):
        try:
            return task(Run(page), *values)[opener.opened]
        except WorkbenchError:
            return None

    trusted = outcome(opener.open_trusted, str(folder))
    assert trusted.ref == str(folder)
    assert outcome(opener.open_typed, str(folder)) is None
    assert outcome(opener.compare_typed, trusted, str(folder)) is None
    looked_up = outcome(opener.open_typed, "owner/name")
    uploaded = outcome(opener.open_upload, [str(folder / "model.safetensors")])
    if profile == "kiosk":
        assert (looked_up, uploaded) == (None, None)
    else:
        assert (looked_up.ref, uploaded.report.name) == ("owner/name", "model.safetensors")
        assert outcome(opener.scan, looked_up) is None
