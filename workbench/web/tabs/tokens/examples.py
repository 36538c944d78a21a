"""Inputs to start from."""

from typing import NamedTuple

import gradio as gr

from workbench.tokens.presets import DEFAULT_PRESET
from workbench.web.page import Page

EXAMPLE_TEXT = "Small models run anywhere: a laptop, a kiosk, a $99 board.\n小模型也能离线运行。🙂"
_CHAT = (
    "[system]\nAnswer in one line.\n[user]\nWhat is a token?\n[assistant]\nA piece of a word.\n[user]\nAnd an emoji?"
)


class Example(NamedTuple):
    model: str
    mode: str
    text: str
    images: str = ""
    videos: str = ""


def example_buttons(page: Page, model: str) -> list[tuple[gr.Button, Example]]:
    t = page.t
    examples = {
        t("Example: text"): Example(model, "plain", EXAMPLE_TEXT),
        t("Example: a chat"): Example(model, "chat", _CHAT),
        t("Example: an image"): Example(DEFAULT_PRESET.repo, "chat", "Describe this image.", images="640x480"),
        t("Example: a video"): Example("Qwen/Qwen3-VL-8B-Instruct", "chat", "What happens?", videos="1920x1080x60s"),
    }
    with gr.Row(elem_classes="tokens-buttons"):
        return [(gr.Button(label, size="sm", min_width=80), example) for label, example in examples.items()]
