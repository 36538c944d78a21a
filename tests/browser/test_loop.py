"""The whole loop on SmolLM2-135M, as docs/tutorial.md walks it.

With SCREENSHOTS=docs/images it also takes the tutorial's pictures. A short --basetemp keeps their paths short.
"""

import json
import os
import re
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.actions import expect_shown, open_tab, set_sampling, unfold
from tests.support import SMALL_MODEL
from workbench.quality.cases.reading import EXAMPLE_CASES
from workbench.settings import load_settings


def picture(page, name, part=None):
    if folder := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(1500)
        (page.locator(part) if part else page).screenshot(path=f"{folder}/{name}.png")


def test_inspect_quantize_compare_bundle_chat_count_load_and_trace(serve, visit, small_checkpoint, tmp_path_factory):
    with serve(cache_dir=str(tmp_path_factory.mktemp("cache"))) as server:
        page, requests = visit(server.url, viewport={"width": 1200, "height": 760}), []
        page.on("request", lambda request: requests.append(request.url))

        open_tab(page, "Inspect")
        page.locator("#inspect-ref input").fill(SMALL_MODEL)
        page.locator("#inspect-open").click()
        expect(page.locator("#inspect-summary")).to_contain_text("134,515,008")
        expect(page.locator("#link-chat")).to_be_visible()
        picture(page, "inspect")

        page.locator("#link-compare").click()
        expect(page.locator("#quantize-source input")).to_have_value(re.compile(f"^{SMALL_MODEL} · "))
        page.locator("#compare-example").click()
        expect_shown(page.locator("#compare-cases-summary"), "Cases found: 24")
        page.get_by_label("Standard GGUF types").check()
        for name in ("q8_0",) if os.environ.get("SCREENSHOTS") else ("q8_0", "q4_k_m"):
            page.locator("#quantize-types .token", has_text=name).locator(".token-remove").click()
        page.locator("#quantize-start").click()
        expect(page.locator("#compare-models .token").last).to_contain_text("Q4_0.gguf", timeout=300_000)
        if not os.environ.get("SCREENSHOTS"):  # the tutorial's larger model and 24 cases take longer
            page.locator("#compare-models .token", has_text="360M").locator(".token-remove").click()
            cases = page.locator("#compare-cases-pasted textarea")
            cases.fill("\n".join(cases.input_value().splitlines()[:4]))
        page.locator("#compare-start").click()
        expect(page.locator("#compare-table tbody tr").last).to_contain_text("Q4_0", timeout=600_000)
        expect_shown(page.locator("#compare-headline"), "Best within a file of 150 MB: SmolLM2-135M")
        picture(page, "compare", "#compare-results")
        page.locator("#compare-budget input").fill("100MB")
        expect_shown(page.locator("#compare-table tr", has_text="★ best"), "Q4_0")

        bundle = tmp_path_factory.mktemp("bundle")
        page.locator("#compare-bundle").click()
        page.locator("#compare-bundle-folder input").fill(str(bundle))
        page.locator("#compare-bundle-start").click()
        expect_shown(page.locator("#compare-bundle-written"), "workbench --config")
        bundled, job = (
            load_settings(config=bundle / "workbench.yaml", environ={}),
            json.loads(EXAMPLE_CASES.read_text()),
        )
        assert bundled.model.endswith("Q4_0.gguf")
        assert (bundled.system_prompt, bundled.temperature) == (job["system"], 0)
        assert json.loads(Path(bundled.reply_schema).read_text()) == job["schema"]

        page.locator("#compare-chat").click()
        expect(page.locator("#chat-state b")).to_contain_text("Q4_0.gguf")
        expect(page.locator("#chat-options textarea").first).to_have_value(job["system"])
        page.locator("#chat-preset").select_option(label="Defaults")
        expect(page.locator("#chat-options textarea").first).to_have_value("")
        set_sampling(page, temperature=0, max_tokens=200 if os.environ.get("SCREENSHOTS") else 12)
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
        if not os.environ.get("SCREENSHOTS"):
            for label, value in {"Concurrency": "1, 4", "Prompt words": "8", "Reply tokens": "4"}.items():
                page.locator("#load-test").get_by_label(label).fill(value)
        page.locator("#load-test-run").click()
        expect(page.locator("#traces-heading")).to_contain_text("Load test of", timeout=300_000)
        picture(page, "traces", "#traces-results")
    assert [url for url in requests if not url.startswith((server.url, "data:", "blob:"))] == []
