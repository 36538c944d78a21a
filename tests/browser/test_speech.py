"""Press to talk, with a recording played into Chromium's microphone and the real Whisper."""

import numpy as np
import pytest
from playwright.sync_api import expect

from scripts.chromium import system_chromium
from tests.browser.actions import expect_shown, replies
from tests.browser.conftest import new_visitor
from tests.engines.remote.scripted import delta, scripted_server, usage
from tests.speech.recordings import SATURDAY, WHISPER, clip, saved
from tests.support import wait_until
from workbench.speech.sound import RATE

TRACKS = """const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
window.tracks = [];
navigator.mediaDevices.getUserMedia = async (wanted) => {
    const stream = await open(wanted);
    tracks.push(...stream.getTracks());
    return stream;
};"""


@pytest.fixture(scope="module")
def kiosk(serve):
    with (
        scripted_server() as model,
        serve(tabs=["chat"], profile="kiosk", model=f"{model.url}/v1", models=(WHISPER,)) as server,
    ):
        model.answer = lambda exchange: exchange.finish_with(delta(content="At four."), delta("stop"), usage(9, 3))
        wait_until(lambda: server.chat.info)
        yield server


def test_a_spoken_question_is_shown_and_answered_and_silence_sends_nothing(kiosk, browser, tmp_path):
    sound = tmp_path / "microphone.wav"
    sound.write_bytes(saved(np.pad(clip("saturday"), (RATE, 20 * RATE))))
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={sound}%noloop"]
    with browser.browser_type.launch(executable_path=system_chromium(), args=["--disable-gpu", *flags]) as chromium:
        page = new_visitor(chromium, viewport={"width": 800, "height": 480})
        page.add_init_script(TRACKS)
        page.goto(kiosk.url)
        button, status = page.locator("#chat-microphone"), page.locator("#chat-hearing")
        button.click()
        expect_shown(page.locator("#chat-notice"), "does not allow this page to use the microphone")

        page.context.grant_permissions(["microphone"])
        button.dblclick()
        expect_shown(status, "Listening")
        expect_shown(replies(page), "At four.")  # the pause after the question ended the recording
        expect_shown(page.locator("#chat-log"), SATURDAY)

        button.click()
        status.get_by_role("button", name="Cancel").click()
        expect(status).to_be_hidden()

        sound.write_bytes(saved(np.zeros(RATE)))
        button.click(delay=1500)
        expect_shown(page.locator("#chat-notice"), "No words were heard")
        assert page.evaluate("tracks.map((track) => track.readyState)") == ["ended"] * 3

        page.evaluate("delete Navigator.prototype.mediaDevices")  # as on plain HTTP from another machine
        button.click()
        expect_shown(page.locator("#chat-notice"), "only over HTTPS")
        expect(replies(page)).to_have_count(1)
