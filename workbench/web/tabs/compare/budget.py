"""The first step: how much room the device has."""

import gradio as gr

from workbench.errors import WorkbenchError
from workbench.quality.budget import Budget
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Values
from workbench.web.page import Page


class BudgetBox:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        with gr.Row():
            self.size = gr.Textbox(
                label=t("Budget"), placeholder=t("Such as 150MB"), max_lines=1, min_width=140, elem_id="compare-budget"
            )
            kinds = [(t("The model's file"), "size"), (t("Memory while it runs"), "memory")]
            self.kind = gr.Radio(
                kinds, value="size", label=t("It limits"), scale=2, min_width=240, elem_id="compare-budget-kind"
            )
        mistake = widgets.html(elem_id="compare-budget-mistake", elem_classes="compare-optional")
        self.inputs = {self.size, self.kind}
        self.changes = [self.size.change, self.kind.change]
        # Not while it is being typed: "150" is only on its way to "150MB".
        gr.on([self.size.blur, self.size.submit], self._mistake, self.inputs, mistake, **QUIET)
        self.size.input(None, None, mistake, js="() => ''")

    def read(self, values: Values) -> Budget:
        typed = str(values[self.size] or "")
        return Budget.parse(memory=typed) if values[self.kind] == "memory" else Budget.parse(size=typed)

    def _mistake(self, values: Values) -> str:
        try:
            self.read(values)
        except WorkbenchError as error:
            return markup.notice("warning", self._page.t(error))
        return ""
