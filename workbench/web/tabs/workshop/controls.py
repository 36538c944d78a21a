"""The buttons and the progress line that each panel has."""

import gradio as gr

from workbench.web.jobs import Runner
from workbench.web.page import Page


class Controls:
    def __init__(self, page: Page, name: str, label: str) -> None:
        with gr.Row(elem_classes="workshop-buttons"):
            self.start = gr.Button(label, variant="primary", elem_id=f"{name}-start")
            self.example = gr.Button(page.t("Fill in an example"), elem_id=f"{name}-example")
        self.runner = Runner(page, name)


def lines(text: str | None) -> list[str]:
    return [line.strip() for line in (text or "").splitlines() if line.strip()]
