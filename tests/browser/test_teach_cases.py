"""Training from the page, on a tiny random model."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.actions import ask, open_tab, unfold
from tests.convert.tiny import write_decoder
from tests.training.test_lora import write_cases

pytestmark = pytest.mark.slow


def test_a_training_is_cancelled_outlives_a_reload_and_leads_to_chat(serve, visit, tmp_path):
    write_decoder(tmp_path / "tiny", max_position_embeddings=1024)
    cases = write_cases(tmp_path / "cases.jsonl").read_text()
    with serve(tabs=["chat", "teach"], cache_dir=str(tmp_path / "cache")) as server:
        page = visit(server.url)
        open_tab(page, "Teach")
        page.click("#train-start")
        expect(page.locator("#train-status")).to_contain_text("Give some cases")
        clash = json.dumps({"prompt": "oak halt", "expected": {"on": "<b>maybe</b>"}})
        page.fill("#train-cases-pasted textarea", cases + clash)
        expect(page.locator("#train-summary")).to_contain_text("Cases 2, 41 ask the same")
        unfold(page, "Base, teacher, format and your own test")
        page.fill("#train-base input", str(tmp_path / "tiny"))
        page.press("#train-base input", "Enter")
        page.click("#train-start")
        page.click("#train-cancel")
        expect(page.locator("#train-status")).to_contain_text("Cancelled.")

        page.dblclick("#train-start")
        expect(page.locator("#train-cancel")).to_be_visible()
        page.reload()
        open_tab(page, "Teach")
        expect(page.locator("#train-cases-pasted textarea")).to_have_value(cases + clash)
        expect(page.locator("#train-headline")).to_contain_text("my-model.gguf gets")
        expect(page.locator("#train-curve")).to_contain_text("at step 80")
        page.click("#train-chat")
        expect(page.locator("#chat-log")).to_be_visible()
        expect(ask(page, "oak halt")).to_contain_text("Confidence")
