"""Quantize, Compare and Classify on the real page, with tiny models."""

import csv

import httpx
import pytest
from playwright.sync_api import expect

from tests.browser.actions import expect_shown, unfold
from tests.convert.tiny import write_classifier, write_decoder
from tests.support import wait_until
from workbench.quality import compare
from workbench.settings import Settings


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("workshop")


@pytest.fixture(scope="module")
def server(serve, home):
    with serve(tabs=["inspect"], cache_dir=str(home / "cache"), threads=1) as running:
        yield running


def inspect(page, ref):
    page.locator("#inspect-ref input").fill(str(ref))
    page.locator("#inspect-open").click()
    expect(page.locator("#inspect-results")).to_be_visible()


def test_variants_are_written_compared_and_exported(server, visit, home):
    write_decoder(home / "tiny", hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    page = visit(server.url)
    inspect(page, home / "tiny")
    unfold(page, "Quantize: write")
    expect(page.locator("#quantize-source input")).to_have_value(str(home / "tiny"))
    page.locator("#quantize-start").click()
    expect(page.locator("#quantize-results tbody tr")).to_have_count(3)

    refs = [
        str(home / "tiny"),
        *(str(home / f"cache/variants/tiny-{kind}.gguf") for kind in ("Q8_0", "Q4_K_M", "Q4_0")),
    ]
    chosen = page.locator("#compare-models .token")
    expect(chosen).to_contain_text([refs[0], "tiny-Q8_0.gguf · ", "tiny-Q4_K_M.gguf · ", "tiny-Q4_0.gguf · "])
    page.locator("#compare-start").click()
    best = page.locator("#compare-table tr", has_text="★ best")
    expect_shown(best, "tiny-Q8_0")
    expect(page.locator("#compare-chart .point")).to_have_count(4)

    expected = compare([refs[0], refs[2]], settings=Settings(cache_dir=str(home / "cache"), threads=1)).models[1]
    page.locator("#compare-budget input").fill(f"{expected.memory_bytes} B")
    expect_shown(best, "tiny-Q4_K_M")
    expect(page.locator("#compare-table tr", has_text="too large")).to_have_count(2)
    with page.expect_download() as download:
        page.locator("#compare-csv").click()
    row = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))[2]
    assert (row["best"], float(row["kl_divergence"])) == ("True", expected.kl_divergence.value)

    page.locator("#quantize-start").click()
    expect_shown(page.locator("#quantize-status [role=alert]"), "already exists")
    expect(best).to_be_visible()

    expect(page.locator("#compare-stale")).to_be_hidden()  # the budget changed, and that needs no new run
    chosen.last.locator(".token-remove").click()
    expect(page.locator("#compare-stale")).to_be_visible()


def test_cancel_leaves_nothing_and_the_panel_usable(server, visit, home, small_gguf):
    page = visit(server.url)
    unfold(page, "Quantize: write")
    page.locator("#quantize-source input").fill(str(small_gguf))
    page.locator("#quantize-folder input").fill(str(home / "cancelled"))
    page.locator("#quantize-types .remove-all").click()
    page.locator("#quantize-types input").fill("iq3_s")  # slow, so that it is still running
    page.get_by_role("option", name="iq3_s").click()
    page.keyboard.press("Escape")
    page.locator("#quantize-start").click()
    wait_until(lambda: list(home.glob("cancelled/*/new")))
    page.locator("#quantize-cancel").click()
    expect_shown(page.locator("#quantize-status"), "Cancelled.")
    expect(page.locator("#quantize-cancel")).to_be_hidden()
    assert not list((home / "cancelled").iterdir())


def test_an_inspected_classifier_labels_texts_that_stay_text(server, visit, home):
    write_classifier(home / "spam")
    page = visit(server.url)
    inspect(page, home / "spam")
    unfold(page, "Classify: run")
    expect(page.locator("#classify-model input")).to_have_value(str(home / "spam"))
    page.locator("#classify-texts textarea").fill("Buy <b>now</b>\n\nSee you at six")
    page.locator("#classify-start").click()
    expect(page.locator(".workshop-card > p")).to_have_text(["Buy <b>now</b>", "See you at six"])
    expect(page.locator(".workshop-card").first.locator(".wb-meter")).to_have_count(2)


def test_other_profiles_have_no_workshop(serve):
    with serve(tabs=["inspect"], profile="public") as public:
        config = httpx.get(f"{public.url}/config").text
    assert "inspect-upload" in config and "quantize-start" not in config
