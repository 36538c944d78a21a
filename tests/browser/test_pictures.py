"""Pictures on the Chat page. A scripted server stands in for the model where it matters what was sent."""

import io
import json
import random

import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.browser.actions import ask, downloaded, expect_shown, import_file, reload, replies, send
from tests.drawings import drawing, pictures_in, saved
from tests.engines.remote.scripted import delta, scripted_server, usage
from tests.engines.scripted_engine import plug_in
from tests.support import ROOT, wait_until

RED, BLUE, GREEN = (saved(drawing(colour=name)) for name in ("red", "blue", "green"))
HAND_OVER = """(box, [type, bytes, thenEnter]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "image.png", { type: "image/png" }));
    const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data, key: "Enter" };
    box.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, options));
    if (thenEnter) box.dispatchEvent(new KeyboardEvent("keydown", options));
}"""


@pytest.fixture(scope="module")
def model():
    with scripted_server() as server:
        server.answer = lambda exchange: exchange.finish_with(delta(content="Seen."), delta("stop"), usage(9, 2))
        yield server


def attach(page, content, name="photo.png", kind="image/png"):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Attach a picture").click()
    chooser.value.set_files({"name": name, "mimeType": kind, "buffer": content})


def hand_over(page, how, content, then_enter=False):
    page.locator("#chat-message textarea").evaluate(HAND_OVER, [how, list(content), then_enter])


def tray(page):
    return page.locator("#chat-pictures figure")


def sideways_photo():
    """Noise, which no format makes small, stored 1200 wide and marked to be shown 1200 high."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    noise = Image.frombytes("RGB", (1200, 600), random.Random(0).randbytes(1200 * 600 * 3))
    return saved(noise, "JPEG", quality=95, exif=exif)


def test_pictures_come_four_ways_and_outlast_a_reload_an_export_and_an_edit(serve, model, visit):
    with serve(tabs=["chat"], profile="public", model=f"{model.url}/v1") as server:
        wait_until(lambda: server.chat.info)
        page = visit(server.url, permissions=["camera"])
        attach(page, b"not a picture", name="<b>notes</b>.png")
        expect_shown(page.locator("#chat-notice"), "<b>notes</b>.png is damaged")
        attach(page, saved(Image.new("1", (9000, 8000))), name="poster.png")
        expect_shown(page.locator("#chat-notice"), "poster.png is over the limit of 70 megapixels")

        attach(page, (ROOT / "tests/prompts/sideways.heic").read_bytes(), "photo.heic", "image/heic")
        expect(tray(page).locator("img")).to_have_js_property("naturalHeight", 128)
        page.get_by_role("button", name="Remove this picture").click()
        attach(page, GREEN)
        expect(tray(page)).to_have_count(1)
        attach(page, sideways_photo(), "photo.jpg", "image/jpeg")
        hand_over(page, "drop", RED)
        page.get_by_role("button", name="Use the camera").click()
        page.get_by_role("button", name="Take the picture").click()
        expect(tray(page)).to_have_count(4)
        hand_over(page, "paste", BLUE)
        expect_shown(page.locator("#chat-notice"), "at most 4 pictures")
        page.get_by_role("button", name="Remove this picture").first.click()
        page.locator("#chat-message textarea").fill("What are these?")
        hand_over(page, "paste", BLUE, then_enter=True)
        expect(replies(page)).to_have_count(1)
        expect(tray(page)).to_have_count(0)
        sent = photo, dropped, shot, pasted = pictures_in(model.seen[-1].body["messages"][0])
        width, height = Image.open(io.BytesIO(photo)).size
        assert (len(photo) <= 200_000, round(height / width), dropped, pasted) == (True, 2, RED, BLUE)
        assert Image.open(io.BytesIO(shot)).width == 1280

        reload(page)
        expect(page.locator(".chat-pictures img")).to_have_count(4)
        exported = downloaded(page, page.locator("#chat-export"))
        assert pictures_in(json.loads(exported)["messages"][0]) == sent
        page.locator("#chat-clear").click()
        expect(page.locator(".chat-welcome")).to_be_visible()
        page.locator(".chat-toast").get_by_role("button", name="Close").click()
        wait_until(lambda: "base64" not in str(page.context.storage_state(indexed_db=True)))
        import_file(page, exported)
        page.get_by_role("button", name="Edit").click()
        page.locator("#chat-log textarea").fill("Well?")
        page.get_by_role("button", name="Save and send").click()
        wait_until(lambda: model.seen[-1].body["messages"][0]["content"][-1]["text"] == "Well?")
        assert pictures_in(model.seen[-1].body["messages"][0]) == sent


def test_a_refusal_gives_the_pictures_and_the_words_back(serve, visit):
    with serve(tabs=["chat"]) as server:
        plug_in(server.chat)
        page = visit(server.url)
        for content, reason in ((RED, "cannot see pictures"), (saved(drawing(), "JPEG")[:-400], "is damaged")):
            hand_over(page, "drop", content)
            expect_shown(page.locator("#chat-sight"), "cannot see pictures")
            expect(page.get_by_role("button", name="Attach a picture")).to_have_count(0)
            send(page, "say:no")
            expect_shown(page.locator("#chat-notice"), reason)
            expect(page.locator("#chat-message textarea")).to_have_value("say:no")
            page.get_by_role("button", name="Remove this picture").click()
        expect(ask(page, "say:yes")).to_contain_text("yes")


def test_a_kiosk_takes_pictures_from_its_camera_alone_and_forgets_them(serve, model, visit):
    def photograph():
        page.locator("#chat-camera").tap()
        page.locator(".picture-camera button").last.tap()
        expect(tray(page)).to_have_count(1)

    with serve(tabs=["chat"], profile="kiosk", model=f"{model.url}/v1") as server:
        wait_until(lambda: server.chat.info)
        page = visit("about:blank", viewport={"width": 800, "height": 480}, has_touch=True, permissions=["camera"])
        page.clock.install()
        page.goto(server.url)
        expect(page.locator("#chat-camera")).to_be_visible()
        expect(page.locator("#chat-attach, input[type=file]:visible")).to_have_count(0)
        hand_over(page, "drop", RED)
        photograph()
        page.locator(".chat-examples button").first.tap()
        expect(replies(page)).to_have_count(1)
        [picture] = pictures_in(model.seen[-1].body["messages"][0])
        assert picture.startswith(b"\xff\xd8")
        photograph()
        expect(page.locator("#chat-send")).to_be_in_viewport(ratio=1)

        with page.expect_navigation():
            page.clock.fast_forward(200_000)
        page.locator("#chat-message textarea").fill("Hello")
        page.locator("#chat-send").dblclick()
        expect(replies(page)).to_have_count(1)
        ask(page, "Bye")
        assert [turn["content"] for turn in model.seen[-1].body["messages"]] == ["Hello", "Seen.", "Bye"]
        assert "base64" not in page.locator("#chat").inner_html() + str(page.context.storage_state(indexed_db=True))
