import json

import httpx
import pytest
from playwright.sync_api import expect
from tokenizers import Tokenizer

from tests.browser.actions import expect_shown, open_tab, unfold
from tests.tokens.support import SMOLVLM, tokenizer_folder, write_model, write_photo, write_video
from workbench.tokens.library import Library


@pytest.fixture(scope="module")
def page(serve, revisit):
    with serve(tabs=["tokens"]) as server:
        page = revisit(server.url)
        expect_shown(page.locator("#tokens-total"), "tokens, exact")
        yield page
        page.goto("about:blank")


def saved(page, label):
    with page.expect_download() as download:
        page.get_by_role("button", name=label).click()
    return download.value.path().read_text()


def test_counting_text_as_it_is_typed(page):
    oracle = Tokenizer.from_file(str(tokenizer_folder(SMOLVLM) / "tokenizer.json"))
    box, total, view = (page.locator(f"#tokens-{name}") for name in ("text textarea", "total b", "view"))
    text = "<img src=x onerror=alert(1)> ${1+1} {{a}} 歪"
    box.fill(text[:-12])
    box.press_sequentially(text[-12:])
    expect_shown(view, text.replace(" ", "·"))
    expect(total).to_have_text(str(len(oracle.encode(text))))
    assert view.locator("img").count() == 0
    assert view.locator("span").last.get_attribute("title") == "id " + ", ".join(map(str, oracle.encode(" 歪").ids))
    assert [token["id"] for token in json.loads(saved(page, "Export JSON"))["tokens"]] == oracle.encode(text).ids

    box.evaluate("box => { box.value = 'a\\ud83d'; box.dispatchEvent(new Event('input')); }")
    expect_shown(page.locator("#tokens-summary"), "lone surrogates")

    box.fill("one " * 4000 + "last")
    expect(total).to_have_text("4,001")
    expect_shown(view, "Page 1 of 3")
    page.get_by_label("Page of the view").fill("3")
    expect_shown(view, "last")


def test_media_a_context_and_a_comparison(page, tmp_path):
    total, summary = page.locator("#tokens-total"), page.locator("#tokens-summary")
    page.get_by_role("button", name="Example: an image").click()
    expect(total).to_have_text("874 tokens, exact")
    page.locator("#tokens-images").get_by_role("textbox").fill("12 x 4032x3024")
    expect_shown(summary, "longest_edge=1536")
    expect_shown(summary, "That goes in “Other settings of the family”")
    page.locator("#tokens-images").get_by_role("textbox").fill("0 x 5")
    expect_shown(summary, "1 or more")
    expect(total).to_have_text("")
    page.locator("#tokens-images").get_by_role("textbox").fill("")

    (tmp_path / "bad.png").write_text("not a picture")
    files = [write_photo(tmp_path / "a.jpg", (560, 280), 6), write_video(tmp_path / "b.mp4"), tmp_path / "bad.png"]
    page.locator("#tokens-upload input[type=file]").set_input_files(files)
    expect_shown(page.locator("#tokens-upload-status"), "bad.png is not a readable")
    expect_shown(summary, "takes no video")

    (folder := tmp_path / "qwen").mkdir()
    (folder / "config.json").write_text('{"model_type": "qwen2_5_vl", "max_position_embeddings": 200}')
    model = page.locator("#tokens-model input")
    model.fill(str(folder))
    model.press("Enter")
    expect_shown(total, "an estimate")
    expect_shown(summary, "It fits with images of at most")
    expect_shown(page.locator("#tokens-media"), "280×560 → 280×560")
    expect_shown(page.locator("#tokens-media"), "Every frame is kept (30 at 10 fps)")
    expect(page.locator("#tokens-media svg image")).to_have_count(2)

    unfold(page, "Compare models")
    page.locator("#tokens-compare .remove-all").click()
    for name in (str(folder), SMOLVLM):
        page.get_by_label("Models to count the same input with").fill(name)
        page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.locator("#tokens-comparison tbody tr")).to_have_count(2)
    expect_shown(page.locator("#tokens-chart"), "qwen ≈")
    assert "takes no video" in saved(page, "Export CSV")
    expect(page.locator("#tokens-compare-stale")).to_be_hidden()
    page.locator("#tokens-text textarea").fill("Other words")
    expect(page.locator("#tokens-compare-stale")).to_be_visible()


def test_listed_pictures_are_still_counted_after_a_restart(serve, visit, tmp_path):
    with serve(tabs=["tokens"]) as first:
        page = visit(first.url)
        total, box = page.locator("#tokens-total"), page.locator("#tokens-text textarea")
        expect_shown(total, "tokens, exact")
        box.fill("one")
        page.locator("#tokens-upload input[type=file]").set_input_files(write_photo(tmp_path / "a.jpg"))
        expect(total).to_have_text("863 tokens, exact")
        expect(page.locator("#tokens-media svg image")).to_have_count(1)
    with serve(tabs=["tokens"], port=httpx.URL(first.url).port):
        box.fill("one two")
        expect(total).to_have_text("864 tokens, exact")
        page.locator("#tokens-upload").get_by_label("Clear").click()
        expect(total).to_have_text("2 tokens, exact")
        page.close()


def test_a_public_visitor_cannot_name_a_path(serve, tmp_path):
    with serve(tabs=["tokens"], profile="public") as restricted, httpx.Client(base_url=restricted.url) as client:
        config = client.get("/config").json()
        handler = next(event for event in config["dependencies"] if event["api_name"] == "count_tokens")
        props = {component["id"]: component["props"] for component in config["components"]}
        folder = str(write_model(tmp_path))
        data = [
            folder if props[at].get("elem_id") == "tokens-model" else props[at].get("value") for at in handler["inputs"]
        ]
        client.post("/gradio_api/queue/join", json={"data": data, "fn_index": handler["id"], "session_hash": "a"})
        answer = client.get("/gradio_api/queue/data", params={"session_hash": "a"}, timeout=90).text
    assert "tokens, exact" not in answer
    assert "opens no paths" in answer


def test_no_tokenizer_is_opened_until_the_tab_is(serve, visit, monkeypatch):
    opened, open_tokenizer = [], Library.open
    monkeypatch.setattr(
        Library, "open", lambda *given, **named: opened.append(given) or open_tokenizer(*given, **named)
    )
    with serve(tabs=["traces", "tokens"]) as server:
        page = visit(server.url)
        open_tab(page, "Traces")
        page.wait_for_timeout(500)
        assert not opened
        open_tab(page, "Tokens")
        expect_shown(page.locator("#tokens-total"), "tokens, exact")
        assert opened
        page.close()
