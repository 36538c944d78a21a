"""The Tokens tab: what a prompt costs, with its images and video, and whether it fits."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gradio as gr
from msgspec.structs import replace

from workbench.prompts.messages import Tool
from workbench.prompts.pictures import blank_like
from workbench.tokens.conversation import turns_of, write_conversation
from workbench.web.page import Page
from workbench.web.tabs.tokens.comparison import build_comparison
from workbench.web.tabs.tokens.examples import example_buttons
from workbench.web.tabs.tokens.form import Form
from workbench.web.tabs.tokens.models import Models
from workbench.web.tabs.tokens.results import Results

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class TokensTab:
    show_conversation: Callable[[Messages, bool | None, Sequence[Tool]], dict[Any, Any]]
    """Given messages, the thinking switch and tools, values for `outputs` that count them with Chat's model."""
    outputs: list[Any]


def build(page: Page, tab: gr.Tab) -> TokensTab:
    models = Models(page)
    examples = example_buttons(page, models.default)
    with gr.Row(elem_id="tokens-columns"):
        with gr.Column(min_width=320):
            form = Form(page, models)
        with gr.Column(min_width=320, elem_id="tokens-results"):
            results = Results(page, tab, form, models)
    build_comparison(page, form, models)
    for button, example in examples:
        fields = [form.model, form.mode, form.text, form.images, form.videos]
        button.click(None, None, fields, js=f"() => {json.dumps(example)}")

    def show_conversation(messages: Messages, thinking: bool | None, tools: Sequence[Tool]) -> dict[Any, Any]:
        # Whole pictures would put megabytes in the text box.
        turns = [replace(turn, pictures=tuple(map(blank_like, turn.pictures))) for turn in turns_of(messages)]
        values = form.for_conversation(models.loaded, write_conversation(turns, tools), thinking)
        return values | results.show(values)

    return TokensTab(show_conversation, [*form.for_conversation("", "", None), *results.outputs])
