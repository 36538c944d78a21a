"""The tab's inputs, and the prompt and options that their values mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gradio as gr

from workbench.prompts.media import parse_images, parse_videos
from workbench.tokens.conversation import read_conversation, read_tools_beside
from workbench.tokens.prompt import Options, Prompt, parse_amount, parse_rate, parse_settings
from workbench.tokens.vision import FAMILIES
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.model_box import ModelBox, has_files
from workbench.web.page import Page
from workbench.web.tabs.tokens.examples import EXAMPLE_TEXT
from workbench.web.tabs.tokens.models import Models
from workbench.web.tabs.tokens.uploads import Uploaded, Uploads

Values = Mapping[Any, Any]

_THINKING = {"auto": None, "on": True, "off": False}
_ADD_TURN = "(text) => text + (text && !text.endsWith('\\n') ? '\\n' : '') + '[%s]\\n'"
_FOCUS_TEXT = "() => document.querySelector('#tokens-text textarea').focus()"


@dataclass(frozen=True)
class Request:
    model: str
    prompt: Prompt
    options: Options
    uploads: Uploaded


class Form:
    def __init__(self, page: Page, models: Models) -> None:
        self._page, t = page, page.t
        self.model = ModelBox(
            page,
            has_files,
            extra=models.extra_choices,
            value=models.default,
            label=t("Model"),
            info=self._model_hint(),
            elem_id="tokens-model",
        ).dropdown
        self._build_text()
        self._build_media()
        with gr.Accordion(t("Settings"), open=False, visible=not page.policy.is_kiosk, elem_id="tokens-settings"):
            self._build_settings()
        self.overrides = [self.context, self.min_pixels, self.max_pixels, self.fps, self.other, self.image_tokens]
        self.choices = [self.model, self.mode, self.generation_prompt, self.thinking, self.family, self.pipeline]
        self.inputs = [*self.choices, self.text, self.images, self.videos, *self.overrides, *self.uploads.inputs]

    def _model_hint(self) -> str | None:
        if self._page.policy.is_local:
            return self._page.t("Pick one, or type a hub id, a folder, a tokenizer.json or a GGUF file.")
        return None if self._page.policy.is_kiosk else self._page.t("Pick one, or type a hub id.")

    def _build_text(self) -> None:
        t = self._page.t
        with gr.Group():
            self.mode = gr.Radio(
                [(t("Plain text"), "plain"), (t("Chat template"), "chat")],
                value="plain",
                label=t("Count as"),
                show_label=False,
                elem_id="tokens-mode",
            )
            self.text = gr.Textbox(
                EXAMPLE_TEXT, label=t("Text"), lines=7, max_lines=7, autoscroll=False, elem_id="tokens-text"
            )
        with gr.Column(visible=False) as chat_tools:
            with gr.Row(elem_classes="tokens-buttons"):
                labels = {"system": t("+ System"), "user": t("+ User"), "assistant": t("+ Assistant")}
                for role, label in labels.items():
                    added = gr.Button(label, size="sm", min_width=80).click(
                        None, self.text, self.text, js=_ADD_TURN % role
                    )
                    added.then(None, js=_FOCUS_TEXT)
            hint = t("The text is a user turn. A line such as [assistant] starts another; JSON messages work too.")
            widgets.html(markup.note(hint), padding=False)
            with gr.Row():
                self.generation_prompt = gr.Checkbox(True, label=t("End with the generation prompt"))
                self.thinking = gr.Dropdown(
                    [(t("Template's default"), "auto"), (t("On"), "on"), (t("Off"), "off")],
                    value="auto",
                    label=t("Thinking"),
                    filterable=False,
                )
        self.mode.change(
            lambda mode: gr.Column(visible=mode == "chat"),
            self.mode,
            chat_tools,
            **QUIET,
        )

    def _build_media(self) -> None:
        t = self._page.t
        with gr.Row():
            self.images = gr.Textbox(
                label=t("Image sizes"),
                info=t("Such as 1920x1080, 3 x 1024x1024"),
                elem_id="tokens-images",
            )
            self.videos = gr.Textbox(
                label=t("Video sizes"), info=t("Such as 2 x 512x512x16, 1280x720x60s"), elem_id="tokens-videos"
            )
        self.uploads = Uploads(self._page)

    def _build_settings(self) -> None:
        t = self._page.t
        # Text boxes, because a number box shows an unset value as 0.
        own = t("The model's own")
        with gr.Row():
            self.min_pixels = gr.Textbox(label=t("Minimum pixels"), placeholder=own)
            self.max_pixels = gr.Textbox(label=t("Maximum pixels"), placeholder=own)
        with gr.Row():
            self.fps = gr.Textbox(label=t("Frames sampled per second"), placeholder=own)
            self.context = gr.Textbox(label=t("Context window"), placeholder=own)
        with gr.Row():
            self.family = gr.Dropdown(
                [(own, "auto"), *FAMILIES], value="auto", label=t("Vision family"), filterable=False
            )
            self.pipeline = gr.Dropdown(
                ["transformers", "qwen-vl-utils"], label=t("Qwen's video pipeline"), filterable=False
            )
        self.other = gr.Textbox(label=t("Other settings of the family"), placeholder="longest_edge=1024, split=false")
        self.image_tokens = gr.Textbox(
            label=t("Budget for an image, as in Chat"), placeholder=t("Chat's own for a GGUF, and none for others")
        )

    def read(self, values: Values) -> Request:
        def typed(component: Any) -> str:
            return str(values.get(component) or "")

        text, uploads = typed(self.text), self.uploads.read(values)
        self._page.policy.check_text(text)
        media = (*parse_images(typed(self.images)), *parse_videos(typed(self.videos)), *uploads.media)
        turns = tuple(read_conversation(text)) if values.get(self.mode) == "chat" else None
        tools = read_tools_beside(text) if turns else ()
        options = Options(
            generation_prompt=bool(values.get(self.generation_prompt)),
            thinking=_THINKING.get(typed(self.thinking)),
            context=parse_amount(typed(self.context)),
            family=None if typed(self.family) in ("", "auto") else typed(self.family),
            min_pixels=parse_amount(typed(self.min_pixels)),
            max_pixels=parse_amount(typed(self.max_pixels)),
            image_tokens=parse_amount(typed(self.image_tokens)),
            fps=parse_rate(typed(self.fps)),
            pipeline=typed(self.pipeline) or None,
            settings=parse_settings(typed(self.other)),
        )
        return Request(typed(self.model).strip(), Prompt(text, turns, media, tools), options, uploads)

    def for_conversation(self, model: str, text: str, thinking: bool | None) -> Updates:
        """Values that count this conversation and nothing else."""
        cleared = dict.fromkeys((self.images, self.videos, *self.overrides), "") | self.uploads.cleared()
        return cleared | {
            self.model: model,
            self.family: "auto",
            self.mode: "chat",
            self.text: text,
            self.generation_prompt: True,
            self.thinking: next(name for name, value in _THINKING.items() if value is thinking),
        }
