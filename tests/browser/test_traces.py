import json
import time

import pytest
from playwright.sync_api import expect

from tests.browser.actions import expect_shown
from tests.traces.fixtures import FORMATS, STEP_LOG, write


@pytest.fixture(scope="module")
def page(serve, revisit):
    """Loading the page and Plotly costs more than most tests, so they share it, and each opens a trace of its own."""
    with serve(tabs=["traces"]) as server:
        page = revisit(server.url)
        yield page
        page.goto("about:blank")


@pytest.fixture
def overloaded(page):
    heading = page.locator("#traces-heading h2")
    if heading.all_inner_texts() != ["Overloaded"]:
        page.get_by_role("button", name="Overloaded").click()
        expect(heading).to_have_text("Overloaded")


def upload(page, path):
    page.locator("#traces-upload input[type=file]").set_input_files(path)


def steps(page):
    return page.locator("#traces-summary dd").first


def download(page, label):
    with page.expect_download() as waiting:
        page.get_by_role("button", name=label).click()
    return waiting.value


def test_upload_filter_export_and_compare(page, tmp_path):
    upload(page, write(tmp_path, FORMATS["Mstx"], "capture.db"))
    expect(steps(page)).to_have_text("3")
    expect(page.locator("#traces-batch_sizes .js-plotly-plot")).to_be_visible()
    expect_shown(page.locator("#traces-kv_cache"), "This needs KV cache readings")

    upload(page, write(tmp_path, "nothing here", "notes.txt"))
    expect_shown(page.get_by_role("alert"), "No batch information was found in notes.txt")
    expect(steps(page)).to_have_text("3")

    page.get_by_label("From", exact=True).fill("0.02")
    page.keyboard.press("Enter")
    expect(steps(page)).to_have_text("2")
    assert json.loads(download(page, "Summary as JSON").path().read_text())["steps"] == 2

    page.get_by_role("button", name="Compare with another").click()
    expect_shown(page.locator("#traces-status"), "Now open")
    expect(page.get_by_role("button", name="Stop comparing")).to_be_visible()
    upload(page, STEP_LOG)
    expect(page.locator("#traces-heading h2")).to_have_text(["Before: capture.db", "After: steplog-v1.jsonl"])
    expect(page.locator("#traces-results").get_by_role("textbox")).to_have_count(0)
    page.get_by_role("button", name="Stop comparing").click()
    expect(page.locator("#traces-heading h2")).to_have_text(["steplog-v1.jsonl"])


def read_for_ever(paths, max_bytes, progress):
    time.sleep(600)


def test_reading_is_ended_by_cancel_and_by_opening_something_else(page, monkeypatch):
    monkeypatch.setattr("workbench.web.tabs.traces.opening.read_trace", read_for_ever)
    status, cancel = page.locator("#traces-open-status"), page.locator("#traces-open-cancel")
    upload(page, STEP_LOG)
    cancel.click()
    expect_shown(status, "Cancelled.")
    expect(cancel).to_be_hidden()
    expect(page.locator("#traces-upload")).to_contain_text("Drop File Here")

    upload(page, STEP_LOG)
    expect(cancel).to_be_visible()
    page.get_by_role("button", name="Overloaded").click()
    expect_shown(page.locator("#traces-heading"), "Overloaded")
    expect(status).to_be_hidden()


def test_choosing_a_request_marks_its_steps_on_the_page_and_in_the_report(page, overloaded, visit, tmp_path):
    row, shading = page.locator("#traces-requests tbody tr").first, "#traces-batch_sizes .shapelayer path"
    expect(row).to_contain_text("queued")
    row.click()
    expect_shown(page.locator("#traces-marked"), "is marked in the charts: steps")
    expect(page.locator(shading)).to_have_count(1)
    row.get_by_role("button", pressed=True).press("Enter")
    expect(page.locator(shading)).to_have_count(0)
    expect(page.locator("#traces-summary")).not_to_contain_text("--")

    assert download(page, "Requests as CSV").path().read_text().count("\n") == 61
    assert json.loads(download(page, "Chrome trace").path().read_text())["traceEvents"]
    download(page, "Report as HTML").save_as(tmp_path / "report.html")
    report = visit((tmp_path / "report.html").as_uri(), offline=True)
    expect(report.locator(".js-plotly-plot .scatterlayer path").first).to_be_attached()
    report.locator("button[data-mark]").first.click()
    expect(report.locator(".shapelayer path").first).to_be_attached()


def test_zooming_narrows_the_summary(page, overloaded):
    area = page.locator("#traces-batch_sizes .nsewdrag")
    area.hover(position={"x": 200, "y": 50})
    whole, box = int(steps(page).inner_text()), area.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 50, steps=4)
    page.mouse.up()
    expect(steps(page)).not_to_have_text(str(whole))
    assert 0 < int(steps(page).inner_text()) < whole / 3
    page.get_by_role("button", name="Show all").click()
    expect(steps(page)).to_have_text(str(whole))
