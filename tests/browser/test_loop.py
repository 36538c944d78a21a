"""The whole loop as docs/tutorial.md walks it, on a tiny random model.

With SCREENSHOTS=docs/images it runs the tutorial's real models, and takes its pictures. A short --basetemp keeps
their paths short.
"""

import json
import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.actions import expect_shown, open_tab, set_sampling, unfold
from tests.convert.tiny import write_decoder
from tests.support import SMALL_MODEL
from workbench.cases.reading import EXAMPLE_CASES
from workbench.settings import load_settings

SCREENSHOTS = os.environ.get("SCREENSHOTS")


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """Its reference, and how many parameters it has."""
    if SCREENSHOTS:
        return SMALL_MODEL, 134_515_008
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # the bundle's process would fetch every preset tokenizer
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1, "max_position_embeddings": 2048}
    return str(tmp_path / "Tiny"), write_decoder(tmp_path / "Tiny", dtype="bfloat16", **sizes).num_parameters()


def picture(page, name, part=None):
    if SCREENSHOTS:
        page.wait_for_timeout(1500)
        (page.locator(part) if part else page).screenshot(path=f"{SCREENSHOTS}/{name}.png")


def test_inspect_quantize_compare_bundle_chat_count_load_and_trace(serve, visit, checkpoint, tmp_path_factory):
    (ref, parameters), cache = checkpoint, tmp_path_factory.mktemp("cache")
    name, job = Path(ref).name, json.loads(EXAMPLE_CASES.read_text())
    with serve(cache_dir=str(cache)) as server:
        page, requests = visit(server.url, viewport={"width": 1200, "height": 760}), []
        page.on("request", lambda request: requests.append(request.url))

        open_tab(page, "Inspect")
        page.locator("#inspect-ref input").fill(ref)
        page.locator("#inspect-open").click()
        expect(page.locator("#inspect-summary")).to_contain_text(f"{parameters:,}")
        expect(page.locator("#link-chat")).to_be_visible()
        picture(page, "inspect")

        page.locator("#link-compare").click()
        expect(page.locator("#quantize-source input")).to_have_value(re.compile(name))
        page.locator("#compare-example").click()
        expect_shown(page.locator("#compare-cases-summary"), "Cases found: 24")
        page.get_by_label("Standard GGUF types").check()
        for unwanted in ("q8_0",) if SCREENSHOTS else ("q8_0", "q4_k_m"):
            page.locator("#quantize-types .token", has_text=unwanted).locator(".token-remove").click()
        page.locator("#quantize-start").click()
        expect(page.locator("#compare-models .token").last).to_contain_text("Q4_0.gguf", timeout=300_000)
        if not SCREENSHOTS:
            for of_example in page.locator("#compare-models .token", has_text="SmolLM2").all()[::-1]:
                of_example.locator(".token-remove").click()
            cases = page.locator("#compare-cases-pasted textarea")
            cases.fill("\n".join(cases.input_value().splitlines()[:3]))
            job["schema"] = {"const": job["cases"][0]["expected"]}  # so that a random model passes one case
            unfold(page, "Schema, tools and how answers are checked")
            page.locator("#compare-schema textarea").fill(json.dumps(job["schema"]))
        page.locator("#compare-start").click()
        expect(page.locator("#compare-table tbody tr").last).to_contain_text("Q4_0", timeout=600_000)
        expect_shown(page.locator("#compare-headline"), f"Best within a file of 150 MB: {name}")
        picture(page, "compare", "#compare-results")
        page.locator("#compare-budget input").fill(f"{next(cache.rglob('*Q4_0.gguf')).stat().st_size}B")
        expect_shown(page.locator("#compare-table tr", has_text="★ best"), "Q4_0")

        bundle = tmp_path_factory.mktemp("bundle")
        page.locator("#compare-bundle").click()
        page.locator("#compare-bundle-folder input").fill(str(bundle))
        page.locator("#compare-bundle-start").click()
        expect_shown(page.locator("#compare-bundle-written"), "workbench --config")
        bundled = load_settings(config=bundle / "workbench.yaml", environ={})
        assert bundled.model.endswith("Q4_0.gguf")
        assert (bundled.system_prompt, bundled.temperature) == (job["system"], 0)
        assert json.loads(Path(bundled.reply_schema).read_text()) == job["schema"]

        page.locator("#compare-chat").click()
        expect(page.locator("#chat-state b")).to_contain_text("Q4_0.gguf")
        expect(page.locator("#chat-options textarea").first).to_have_value(job["system"])
        page.locator("#chat-preset").select_option(label="Defaults")
        expect(page.locator("#chat-options textarea").first).to_have_value("")
        set_sampling(page, temperature=0, max_tokens=200 if SCREENSHOTS else 12)
        page.locator("summary", has_text="Sampling").click()
        for number, question in enumerate(
            ["What is the capital of France?", "Write a Python function that adds two numbers."], 1
        ):
            page.locator("#chat-message textarea").fill(question)
            page.locator("#chat-message textarea").press("Enter")
            expect(page.locator(".chat-stats")).to_have_count(number)
        prompt_tokens = re.search(r"(\d+) prompt", page.locator(".chat-stats").last.inner_text())[1]
        picture(page, "chat")

        page.locator("#link-tokens").click()
        expect(page.locator("#tokens-text textarea")).to_have_value(re.compile("adds two numbers"))
        expect(page.locator("#tokens-total")).to_contain_text(re.compile(rf"(?<![\d,]){prompt_tokens}(?![\d,])"))
        picture(page, "tokens")

        open_tab(page, "Chat")
        page.locator("#link-inspect").click()
        expect(page.locator("#inspect-summary")).to_contain_text("Q4_0.gguf")
        page.locator("#link-chat").click()
        page.locator("#link-traces").click()
        expect(page.locator("#traces-heading")).to_contain_text("Q4_0.gguf")

        unfold(page, "Load test")
        if not SCREENSHOTS:
            for label, value in {"Concurrency": "1, 4", "Prompt words": "8", "Reply tokens": "4"}.items():
                page.locator("#load-test").get_by_label(label).fill(value)
        page.locator("#load-test-run").click()
        expect(page.locator("#traces-heading")).to_contain_text("Load test of", timeout=300_000)
        picture(page, "traces", "#traces-results")
    assert [url for url in requests if not url.startswith((server.url, "data:", "blob:"))] == []
