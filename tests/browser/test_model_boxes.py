"""Picking models by name on the real page, and an upload joining the list."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from benchmarks.visitor import Visitor
from tests.browser.actions import open_tab, unfold
from tests.mock_hub import running_hub
from tests.models.samples import chat_gguf, checkpoint, importance_matrix


@pytest.fixture(autouse=True)
def empty_hub_cache(tmp_path):
    with running_hub(tmp_path / "home"):
        yield


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    """Plotly would take longer to load than all the rest."""
    monkeypatch.setattr("workbench.web.tabs.inspect.charts.build", lambda opener: None)


def expect_offered(page, box, names):
    """Opens the box, and checks that it shows just these models, each with its size."""
    page.locator(f"#{box} input").click()
    options = page.locator(f"#{box}").get_by_role("option").filter(has_text=" · ")
    expect(options).to_have_text([re.compile(rf" {re.escape(name)} · [\d.]+ k?B$") for name in names])
    expect(options.first).to_be_visible()
    expect(options.first).to_be_in_viewport()
    page.locator(f"#{box} input").blur()
    expect(options).to_have_count(0)


def pick(page, box, name):
    page.locator(f"#{box} input").click()
    page.locator(f"#{box}").get_by_role("option", name=f"{name} · ").click()


def test_every_box_lists_what_suits_it_and_an_upload_joins_them(serve, visit, tmp_path):
    variants = tmp_path / "cache/variants"
    chat_gguf(variants / "talker-Q4_0.gguf")
    importance_matrix(variants / "calibration.gguf")
    spam = checkpoint(tmp_path / "files", "BertForSequenceClassification", config={"_name_or_path": "acme/spam"})
    with serve(tabs=["chat", "inspect", "compare"], cache_dir=str(tmp_path / "cache")) as server:
        page = visit(server.url)
        expect_offered(page, "chat-model", ["talker-Q4_0.gguf"])
        open_tab(page, "Inspect")
        title = page.locator("#inspect-results h2").first
        page.locator("#inspect-upload input[type=file]").set_input_files(sorted(spam.iterdir()))
        expect(title).to_have_text("spam")
        pick(page, "inspect-ref", "talker-Q4_0.gguf")
        page.locator("#inspect-open").click()
        expect(title).to_have_text("talker-Q4_0.gguf")

        for typed, shown in (("spam", "spam"), (str(spam), "files")):
            page.locator("#inspect-ref input").fill(typed)
            page.locator("#inspect-ref input").press("Enter")
            expect(title).to_have_text(shown)
            expect(title).to_be_visible()

        chat_gguf(variants / "written-meanwhile.gguf")
        everything = ["spam", "talker-Q4_0.gguf", "written-meanwhile.gguf"]
        unfold(page, "Loss against")
        expect_offered(page, "inspect-against", everything)
        open_tab(page, "Compare")
        expect_offered(page, "compare-models", everything)
        unfold(page, "Make smaller variants")
        expect_offered(page, "quantize-source", everything)
        unfold(page, "Classify: run")
        expect_offered(page, "classify-model", ["spam"])
        open_tab(page, "Chat")
        expect_offered(page, "chat-model", everything[1:])
        page.close()


def test_strangers_see_the_operator_s_models_and_not_each_other_s(serve, visit, tmp_path):
    chat_gguf(tmp_path / "cache/variants/private.gguf")
    listed = [str(chat_gguf(tmp_path / name)) for name in ("one.gguf", "two.gguf")]
    with serve(tabs=["chat", "inspect"], profile="public", models=listed, cache_dir=str(tmp_path / "cache")) as server:
        with httpx.Client(base_url=server.url, timeout=90) as web:
            owner = Visitor(web, web.get("/config").json())
            file = owner.upload("mine.gguf", chat_gguf(tmp_path / "mine.gguf").read_bytes())
            owner.trigger("inspect-upload", "upload", {"inspect-upload": [file]})
            assert "token_embd.weight" in owner.trigger("inspect-filter", "change")
        other = visit(server.url)
        expect_offered(other, "chat-model", ["one.gguf", "two.gguf"])
        open_tab(other, "Inspect")
        expect_offered(other, "inspect-ref", ["one.gguf", "two.gguf"])
        for guess in ("mine", "private.gguf"):
            other.locator("#inspect-ref input").fill(guess)
            other.locator("#inspect-open").click()
            expect(other.locator("#inspect-status").get_by_text("opens no paths")).to_be_visible()
        pick(other, "inspect-ref", "two.gguf")
        other.locator("#inspect-open").click()
        expect(other.locator("#inspect-results h2").first).to_have_text("two.gguf")
        assert str(tmp_path) not in other.content()
        other.close()
