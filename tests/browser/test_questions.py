"""Teach's section for a kiosk's log."""

import json

from playwright.sync_api import expect

from tests.browser.actions import downloaded
from tests.quality.test_review import WIFI, write_log


def test_a_log_becomes_cases_that_outlast_a_reload(serve, visit, tmp_path):
    with serve(tabs=["teach"], data_dir=str(tmp_path / "data")) as server:
        page = visit(server.url)
        page.get_by_role("tab", name="From visitors' questions").click()
        page.locator("#questions-upload input[type=file]").set_input_files(write_log(tmp_path))
        groups = page.locator("#questions-groups label")
        expect(groups).to_have_text(
            ["4 × Where can I park my car?", f"2 × {WIFI[0]}", "1 × When do you open? → And on Sunday?"]
        )
        groups.nth(1).click()
        page.locator("#questions-wordings").get_by_label(WIFI[1]).uncheck()
        page.locator("#questions-save").click()
        expect(page.locator("#questions-problem")).to_contain_text("Type the right answer")
        page.locator("#questions-answer textarea").fill("<b>reading123</b>")
        page.locator("#questions-save").dblclick()
        expect(page.locator("#questions-cases td")).to_have_text([WIFI[0], "<b>reading123</b>"])

        page.reload()
        page.get_by_role("tab", name="From visitors' questions").click()
        saved = downloaded(page, page.get_by_role("button", name="Download the cases"))
        assert json.loads(saved) == {"prompt": WIFI[0], "expected": ["<b>reading123</b>"], "check": "contains"}
