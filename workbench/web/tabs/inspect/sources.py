"""The ways to open a checkpoint: by name, by upload, or from the examples."""

from functools import partial

import gradio as gr

from workbench.checkpoints.examples import Example
from workbench.web import markup, widgets
from workbench.web.events import QUIET
from workbench.web.tabs.inspect.desk import WORK, Desk, listed_models


def build(desk: Desk) -> None:
    t, policy = desk.page.t, desk.page.policy
    with gr.Row():
        with gr.Column(scale=3, min_width=320):
            with gr.Row(visible=not policy.is_kiosk, elem_classes="inspect-line"):
                ref = gr.Textbox(
                    label=t("File, folder, archive or hub id") if policy.is_local else t("Hub id (headers only)"),
                    placeholder="HuggingFaceTB/SmolLM2-135M-Instruct",
                    max_lines=1,
                    scale=5,
                    elem_id="inspect-ref",
                )
                button = gr.Button(t("Open"), variant="primary", scale=0, min_width=90, elem_id="inspect-open")
            _examples(desk)
        upload = gr.File(
            label=t("Or upload weights with their config, or an archive"),
            file_count="multiple",
            height=150,
            scale=2,
            min_width=300,
            visible=not policy.is_kiosk,
            elem_id="inspect-upload",
        )
    gr.on([ref.submit, button.click], desk.open_typed, [ref, desk.job], desk.outputs, **WORK)
    upload.upload(desk.open_upload, [upload, desk.job], desk.outputs, **WORK).then(lambda: None, None, upload, **QUIET)


def _examples(desk: Desk) -> None:
    t = desk.page.t
    intro = t("See what a model holds, whether it is intact, what it lost and whether it fits. Try:")
    widgets.html(markup.note(intro), elem_id="inspect-intro")
    examples: dict[Example, str] = {
        "int4": t("Generated int4"),
        "damaged": t("Generated, damaged"),
        "gguf": t("Generated GGUF"),
    }
    choices = [(label, partial(desk.open_example, example)) for example, label in examples.items()]
    choices += [(label, partial(desk.open_typed, ref)) for ref, label in listed_models(desk.page).items()]
    with gr.Row(elem_classes="inspect-chips"):
        for label, handler in choices:
            gr.Button(label, size="sm").click(handler, desk.job, desk.outputs, **WORK)
