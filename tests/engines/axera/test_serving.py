"""A vision package as Axera publishes it, behind a kiosk's routes and its Chat tab, with the double as its NPU."""

import httpx
import openai
import pytest

from tests.engines.axera.builds import double_installed
from tests.engines.axera.comparing import Conversation, load
from tests.engines.axera.layouts import as_published, write_package
from tests.engines.axera.test_pictures import ROOMY, with_pictures
from tests.support import wait_until
from workbench.prompts.request import ReplyFormat

pytestmark = pytest.mark.slow

DIGITS = "[0-9]{24}"  # a random model's free text is not valid UTF-8


def test_each_route_and_the_page_give_the_reply_that_the_picture_leads_to(serve, tiny_layout, tmp_path):
    package = as_published(write_package(tmp_path / "eyes", tiny_layout("qwen3_vl")[0], ROOMY, plain=True), "Qwen3VL")
    turn, other = with_pictures("What is this?", 1), with_pictures("What is this?", 2)
    settings = {"profile": "kiosk", "model": str(package), "temperature": 0, "reply_regex": DIGITS}
    with double_installed(), serve(tabs=["chat"], **settings) as server:
        # test_pictures.py compares this way of asking with transformers.
        direct = Conversation(load(package))
        meant, of_other = (direct.ask(one, format=ReplyFormat(regex=DIGITS), max_tokens=24) for one in (turn, other))
        assert meant.text != of_other.text
        wait_until(lambda: server.chat.info)

        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        answer = client.chat.completions.create(model="eyes", messages=[turn.to_message()])
        assert answer.choices[0].message.content == meant.text
        assert answer.usage.prompt_tokens == meant.finished.prompt_tokens

        parts = [
            {"type": "input_image", "image_url": other.pictures[0].to_url()},
            {"type": "input_text", "text": other.content},
        ]
        with client.responses.stream(model="eyes", input=[{"role": "user", "content": parts}]) as stream:
            assert stream.get_final_response().output_text == of_other.text

        with httpx.Client(base_url=f"{server.url}/page/en/chat", headers={"Reply-Key": "k" * 32}, timeout=120) as page:
            assert page.get("/model").json()["sees"]
            frame = page.post("/reply", json=[turn.to_message()]).json()
            while not frame["ended"]:
                frame = page.get("/reply", params={"wait": True}).json()
        assert frame["message"]["content"] == meant.text
        assert "tokens per second on an Axera NPU" in frame["speed"]
