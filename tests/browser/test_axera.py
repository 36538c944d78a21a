"""The Chat tab on the Axera engine, with SmolLM2 in the double, and then on a remote server."""

from playwright.sync_api import expect

from tests.browser.actions import send
from tests.engines.axera.builds import double_installed, write_build
from tests.engines.remote.scripted import delta, scripted_server


def test_chatting_on_the_npu_and_then_through_a_server_that_fails(serve, visit, small_checkpoint, tmp_path):
    write_build(tmp_path, small_checkpoint, layout="flat")
    (tmp_path / "post_config.json").write_text('{"enable_top_p_sampling": false}')
    with double_installed(), serve(tabs=["chat"], model=str(tmp_path)) as app, scripted_server() as remote:
        page = visit(app.url)
        expect(page.locator("#chat-state")).to_contain_text("447")
        send(page, "What is the capital of France? Answer in one word.")
        expect(page.locator("#chat-log .chat-reply")).to_contain_text("Paris")
        expect(page.locator("#chat-log .chat-stats")).to_be_visible()

        remote.answer = lambda exchange: exchange.send(delta(content="Half a rep"))
        picker = page.locator("#chat-model input")
        picker.fill(remote.url.replace("//", "//me:hunter2@"))
        picker.press("Enter")
        expect(page.locator("#chat-state")).to_contain_text("first")
        send(page, "And of Spain?")
        expect(page.locator("#chat-main")).to_contain_text("was cut before the reply was complete")
        expect(page.locator("#chat-log")).to_contain_text("Half a rep")
        assert "hunter2" not in page.content() + picker.input_value()
