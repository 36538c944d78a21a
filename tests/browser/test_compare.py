"""The Compare tab on the real page, with tiny models and with a scripted server whose answers are known."""

import csv
import json
import re
import shutil
import threading

import httpx
import pytest
from playwright.sync_api import expect

from tests.browser.actions import expect_shown, open_tab, unfold
from tests.browser.conftest import PATIENCE_MS
from tests.convert.tiny import PASSAGE, write_classifier, write_decoder
from tests.engines.remote.scripted import delta, scripted_server, usage
from tests.support import wait_until
from workbench.quality import compare
from workbench.settings import Settings

KNOWS = {"all": 12, "most": 11, "few": 3, "stuck": 0}
"""For each scripted model, how many numbers it can double."""
PASTED = "prompt\texpected\n" + "".join(f"{number}\t{2 * number}\n" for number in range(12))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("compare")


@pytest.fixture(scope="module")
def server(serve, home):
    with serve(tabs=["compare"], cache_dir=str(home / "cache"), runs_dir=str(home / "runs")) as running:
        yield running


@pytest.fixture(scope="module")
def linked(serve, home, browser):
    """A server with the tabs that link to Compare, and its page. Drawing that takes longer than most steps on it."""
    with serve(tabs=["chat", "inspect", "compare"], cache_dir=str(home / "cache"), context=256) as running:
        page = browser.new_page(viewport={"width": 1280, "height": 900}, locale="en-US")
        page.set_default_timeout(PATIENCE_MS)
        page.goto(running.url)
        yield running, page
        page.close()


@pytest.fixture
def remote():
    released = threading.Event()

    def double(exchange):
        model, number = exchange.body["model"], int(exchange.body["messages"][-1]["content"])
        if model == "stuck":
            released.wait()
        text = str(2 * number) if number < KNOWS[model] else "<b>no idea</b>"
        exchange.finish_with(delta(content=text), delta("stop"), usage(9, 2))

    with scripted_server() as scripted:
        scripted.cards, scripted.answer = [{"id": name} for name in KNOWS], double
        yield scripted
        released.set()


def arrive(visit, server, **options):
    page = visit(server.url, **options)
    open_tab(page, "Compare")
    return page


def add_models(page, *refs):
    for ref in refs:
        page.locator("#compare-models input").fill(str(ref))
        page.locator("#compare-models input").press("Enter")
        expect(page.locator("#compare-models .token").last).to_contain_text(str(ref))
    page.locator("#compare-models input").blur()


def from_inspect(page, ref):
    open_tab(page, "Inspect")
    page.locator("#inspect-ref input").fill(str(ref))
    page.locator("#inspect-open").click()
    expect(page.locator("#inspect-summary")).to_contain_text(ref.name)
    page.locator("#link-compare").click()
    expect(page.locator("#quantize-source input")).to_have_value(str(ref))
    expect(page.locator("#quantize-source input")).to_be_visible()


def download(page, button):
    with page.expect_download() as saved:
        page.locator(button).click()
    return saved.value.path()


def test_cases_are_scored_kept_across_a_restart_and_set_side_by_side(serve, server, visit, remote, home):
    shutil.rmtree(home / "runs", ignore_errors=True)
    with serve(tabs=["compare"], cache_dir=str(home / "cache"), runs_dir=str(home / "runs")) as earlier:
        page = arrive(visit, earlier)
        expect_shown(page.locator("#runs-remarks"), "None yet")
        page.locator("#compare-start").click()
        expect_shown(page.locator("#compare-status [role=alert]"), "Pick at least one model")
        add_models(page, *(f"{remote.url}#{name}" for name in ("most", "few", "all")))
        page.locator("#compare-cases-pasted textarea").fill("prompt\texpected\n\t4")
        expect_shown(page.locator("#compare-cases-summary"), "no prompt")
        page.locator("#compare-cases-pasted textarea").fill(PASTED)
        expect_shown(page.locator("#compare-cases-summary"), "Cases found: 12")

        page.wait_for_function("sessionStorage.getItem('compare-draft').includes('t22')")
        page.reload()
        expect_shown(page.locator("#compare-cases-summary"), "Cases found: 12")
        page.locator("#compare-example").click()
        expect(page.get_by_text("Your own job was kept")).to_be_visible()
        expect(page.locator("#compare-cases-pasted textarea")).to_have_value(PASTED)
        expect(page.locator("#compare-budget input")).to_have_value("150MB")
        page.locator("#compare-budget input").fill("")
        page.locator("#compare-start").dblclick()
        headline = page.locator("#compare-headline")
        expect_shown(headline, "Best: all, with 12 of 12.")
        expect_shown(headline, "more than noise over: few.")
        expect_shown(headline, "beyond noise, than: most.")
        first_answers = page.locator("#compare-details .run-answers tbody tr").first.locator("td")
        expect(first_answers).to_have_text(["3", "6", "✓ 6", "✗ <b>no idea</b>", "✓ 6"])
        expect(first_answers.last).to_be_visible()
        expect(page.locator("#runs-list label")).to_have_count(1)

        fewer = {"name": "four.csv", "mimeType": "text/csv", "buffer": b"prompt;expected\n0;0\n1;2\n2;4\n3;6\n"}
        page.locator("#compare-cases input[type=file]").set_input_files(fewer)
        expect_shown(page.locator("#compare-cases-summary"), "Cases found: 4")
        expect(page.locator("#compare-stale")).to_be_visible()
        expect(page.locator("#compare-cases-pasted")).to_be_hidden()
        page.locator("#compare-start").click()
        expect_shown(page.locator("#compare-table tr", has_text="all"), "4 / 4")
        page.close()

    page = arrive(visit, server, viewport={"width": 390, "height": 800})
    runs = page.locator("#runs-list label")
    runs.nth(1).click()
    expect_shown(page.locator("#runs-headline"), "Best: all, with 12 of 12.")
    assert json.loads(download(page, "#runs-json").read_text())["result"]["models"][1]["passed"] == 3
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    runs.nth(0).click()
    expect_shown(page.locator("#runs-table tr", has_text="SHA-256").last, "four.csv")
    expect_shown(page.locator("#runs-table tr", has_text=re.compile("^allpassed")), "-66.7%")

    expect_shown(page.locator("#runs-table section", has_text="Answers that changed: few"), "Each of the 4 cases")

    runs.nth(0).click()
    page.once("dialog", lambda question: question.dismiss())
    page.locator("#runs-remove").click()
    page.once("dialog", lambda question: question.accept())
    page.locator("#runs-remove").click()
    expect(runs).to_have_count(1)
    expect(page.locator("#runs-results")).to_be_hidden()
    assert len(list((home / "runs").iterdir())) == 1


def test_cancelling_variants_or_cases_and_then_one_prompt_for_each_model(server, visit, remote, home, small_gguf):
    page = arrive(visit, server)
    page.locator("#compare-budget input").fill("100MB")
    unfold(page, "Make smaller variants")
    unfold(page, "Text to calibrate on")
    page.locator("#quantize-source input").fill(str(small_gguf))
    page.locator("#quantize-folder input").fill(str(home / "cancelled"))
    page.locator("#quantize-start").click()
    wait_until(lambda: list(home.glob("cancelled/*")))
    page.locator("#quantize-cancel").click()
    expect_shown(page.locator("#quantize-status"), "Cancelled.")
    expect(page.locator("#quantize-cancel")).to_be_hidden()
    wait_until(lambda: not list((home / "cancelled").iterdir()))

    page.locator("#compare-budget input").fill("")
    add_models(page, f"{remote.url}#few", f"{remote.url}#stuck")
    page.locator("#compare-cases-pasted textarea").fill(PASTED)
    page.locator("#compare-start").click()
    expect_shown(page.locator("#compare-headline"), "Unfinished: 1 of 2")
    page.locator("#compare-cancel").click()
    expect_shown(page.locator("#compare-status"), "Cancelled.")
    expect_shown(page.locator("#compare-headline"), "few passed 3 of 12")
    expect_shown(page.locator("#runs-list label").first, "few passed 3 of 12")

    page.locator("#compare-models .token .token-remove").last.click()
    add_models(page, f"{remote.url}#all", "/no/such/model.gguf")
    page.get_by_label("One prompt").check()
    page.locator("#compare-prompt textarea").fill("5")
    page.locator("#compare-start").click()
    expect_shown(page.locator(".compare-card").nth(2), "There is no file")
    expect(page.locator(".compare-card h3")).to_have_text(["few", "all", "model.gguf"])
    expect(page.locator(".compare-answer")).to_have_text(["<b>no idea</b>", "10", ""])
    expect(page.locator("#compare-results")).to_be_hidden()


def test_variants_are_written_compared_chatted_with_and_written_again(linked, visit, home):
    server, page = linked
    write_decoder(home / "tiny", hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    from_inspect(page, home / "tiny")
    page.locator("#quantize-start").click()
    expect_shown(page.locator("#quantize-status [role=alert]"), "Give a budget")
    page.get_by_label("Standard GGUF types").check()
    page.locator("#quantize-types .token", has_text="q4_0").locator(".token-remove").click()
    page.locator("#quantize-start").click()
    expect(page.locator("#quantize-results tbody tr")).to_have_count(2)
    chosen = page.locator("#compare-models .token")
    expect(chosen).to_contain_text([str(home / "tiny"), "tiny-Q8_0.gguf · ", "tiny-Q4_K_M.gguf · "])

    page.get_by_label("A text", exact=True).check()
    page.locator("#compare-start").click()
    best = page.locator("#compare-table tr", has_text="★ best")
    expect_shown(best, "tiny-Q8_0")
    expect(page.locator("#compare-chart .legendtext")).to_have_text(["tiny", "tiny-Q8_0", "tiny-Q4_K_M"])
    expect(page.locator("#compare-chart .scatterlayer .point").first).to_be_visible()

    variant = home / "cache/variants/tiny-Q4_K_M.gguf"
    expected = compare([home / "tiny", variant], settings=Settings(cache_dir=str(home / "cache"), threads=1)).models[1]
    page.locator("#compare-budget input").fill(f"{variant.stat().st_size} B")
    expect_shown(best, "tiny-Q4_K_M")
    expect(page.locator("#compare-table tr", has_text="too large")).to_have_count(2)
    expect(page.locator("#compare-stale")).to_be_hidden()  # another budget needs no new run
    row = list(csv.DictReader(download(page, "#compare-csv").read_text("utf-8-sig").splitlines()))[2]
    assert (row["best"], float(row["kl_divergence"])) == ("True", expected.kl_divergence.value)

    report = visit(download(page, "#compare-html").rename(home / "report.html").as_uri(), offline=True)
    expect(report.get_by_text(re.compile("Best within a file of .*: tiny-Q4_K_M"))).to_be_visible()
    expect(report.locator(".scatterlayer .point").first).to_be_visible()
    report.close()

    page.locator("#compare-chat").click()
    expect_shown(page.locator("#chat-state b"), "tiny-Q4_K_M.gguf")
    first_engine = server.chat.pid
    open_tab(page, "Compare")
    page.locator("#quantize-start").click()
    expect_shown(page.locator("#quantize-status [role=alert]"), "already exists")
    page.get_by_label("Overwrite earlier variants").check()
    first_file = variant.stat().st_ino
    page.locator("#quantize-start").click()
    wait_until(lambda: variant.stat().st_ino != first_file)
    request = {"prompt": "Hello", "max_tokens": 1}
    assert httpx.post(f"{server.url}/generate", json=request, timeout=120).status_code == 200
    assert server.chat.pid not in (None, first_engine)
    expect(chosen).to_have_count(3)

    page.get_by_label("The best file within the budget").check()
    page.locator("#compare-budget input").fill("450kB")
    unfold(page, "Text to calibrate on")
    text = {"name": "short.txt", "mimeType": "text/plain", "buffer": PASSAGE[:500].encode()}
    page.locator("#quantize-calibration input[type=file]").set_input_files(text)
    expect(page.locator("#quantize-calibration .file-preview")).to_contain_text("short")
    page.locator("#quantize-start").click()
    expect(chosen).to_have_count(4)
    expect_shown(page.locator("#quantize-results"), "The calibration text has only")
    page.get_by_text("The types that were chosen").click()
    expect(page.locator("#quantize-results td", has_text="token_embd")).to_be_visible()
    assert next(home.glob("cache/variants/tiny-450*")).stat().st_size <= 450_000


def test_an_inspected_classifier_labels_texts_that_stay_text(linked, home):
    _, page = linked
    write_classifier(home / "spam")
    from_inspect(page, home / "spam")
    expect(page.get_by_label("safetensors, for classifiers")).to_be_checked()
    unfold(page, "Classify: run")
    expect(page.locator("#classify-model input")).to_have_value(str(home / "spam"))
    page.locator("#classify-texts textarea").fill("Buy <b>now</b>\n\nSee you at six")
    page.locator("#classify-start").click()
    expect(page.locator(".classify-card > p")).to_have_text(["Buy <b>now</b>", "See you at six"])
    expect(page.locator(".classify-card").first.locator(".wb-meter").nth(1)).to_be_visible()
