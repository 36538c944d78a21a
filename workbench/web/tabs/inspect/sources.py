"""The ways to open a checkpoint: by name, by upload, or from the examples."""

from functools import partial

import gradio as gr

from workbench.checkpoints.examples import Example
from workbench.models.choices import operator_files
from workbench.web import markup, widgets
from workbench.web.events import QUIET
from workbench.web.model_box import SUBMITS_ON_ENTER, ModelBox, has_files
from workbench.web.tabs.inspect.opening import CheckpointOpener


def build(opener: CheckpointOpener) -> None:
    t, policy = opener.page.t, opener.page.policy
    if policy.is_local:
        label = t("Model: pick one, or type a file, folder, archive or hub id")
    else:
        label = t("Model: pick one, or type a hub id (headers only)")
    with gr.Row():
        with gr.Column(scale=3, min_width=320):
            with gr.Row(visible=not policy.is_kiosk, elem_classes=["inspect-line", SUBMITS_ON_ENTER]):
                box = ModelBox(opener.page, has_files, label=label, scale=5, elem_id="inspect-ref")
                button = gr.Button(t("Open"), variant="primary", scale=0, min_width=90, elem_id="inspect-open")
            _examples(opener)
        upload = gr.File(
            label=t("Or upload weights with their config, or an archive"),
            file_count="multiple",
            height=150,
            scale=2,
            min_width=300,
            visible=not policy.is_kiosk,
            elem_id="inspect-upload",
        )
    opener.open_on(button.click, opener.open_typed, [box.dropdown])
    opener.open_on(upload.upload, opener.open_upload, [upload]).then(
        lambda: (None, None), None, [upload, box.dropdown], **QUIET
    )


def _examples(opener: CheckpointOpener) -> None:
    t = opener.page.t
    intro = t("See what a model holds, whether it is intact, what it lost and whether it fits. Try:")
    widgets.html(markup.note(intro), elem_id="inspect-intro")
    examples: dict[Example, str] = {
        "int4": t("Generated int4"),
        "damaged": t("Generated, damaged"),
        "gguf": t("Generated GGUF"),
    }
    choices = [(label, partial(opener.open_example, example=example)) for example, label in examples.items()]
    for name in operator_files(opener.page.policy):
        choices.append((name.rpartition("/")[2], partial(opener.open_typed, text=name)))
    with gr.Row(elem_classes="inspect-chips"):
        for label, task in choices:
            opener.open_on(gr.Button(label, size="sm").click, task)
