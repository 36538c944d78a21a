"""The Compare tab: from a budget, some models and the user's own job to the best model, to chat with or bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gradio as gr

from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates, Values
from workbench.web.model_box import ModelBox, of_kinds
from workbench.web.page import Page
from workbench.web.tabs.compare.budget import BudgetBox
from workbench.web.tabs.compare.classify import ClassifyPanel
from workbench.web.tabs.compare.controls import EXAMPLE_MODEL, buttons, step
from workbench.web.tabs.compare.draft import keep_draft
from workbench.web.tabs.compare.history import History
from workbench.web.tabs.compare.job import JobForm
from workbench.web.tabs.compare.results import RunView
from workbench.web.tabs.compare.running import Running
from workbench.web.tabs.compare.variants import VariantsPanel

_EXAMPLE_MODELS = [EXAMPLE_MODEL, "HuggingFaceTB/SmolLM2-360M-Instruct"]


@dataclass(frozen=True)
class CompareTab:
    views: Sequence[RunView]
    """Of the latest run, and of a saved one."""
    variants: VariantsPanel
    classify: ClassifyPanel

    @property
    def outputs(self) -> list[Any]:
        return [*self.variants.outputs, self.classify.model.dropdown]

    def start_from(self, ref: str, is_classifier: bool) -> Updates:
        classifier = {self.classify.model.dropdown: self.classify.model.showing(ref)} if is_classifier else {}
        return self.variants.start_from(ref, is_classifier) | classifier


def build(page: Page, tab: gr.Tab) -> CompareTab:
    """For the local profile only."""
    t = page.t
    with gr.Column(elem_id="compare"):
        with buttons(elem_id="compare-intro"):
            widgets.html(markup.note(t("Which model does your job best in the room that you have? Four steps tell.")))
            example = gr.Button(t("Fill in an example"), size="sm", elem_id="compare-example")
        with step(1, t("How much room is there?"), t("Optional. You can change it afterwards without running again.")):
            budget = BudgetBox(page)
        with step(2, t("Which models?"), ""):
            models = ModelBox(
                page,
                of_kinds("chat", "vision", "axera", "remote", "classifier"),
                value=[],
                multiselect=True,
                label=t("Models"),
                info=t("Pick them, or type a path, a hub id or a server's URL and press Enter."),
                elem_id="compare-models",
            )
            variants = VariantsPanel(page, budget, models)
        with step(3, t("What is the job?"), ""):
            job = JobForm(page)
        with step(4, t("Which does it best?"), ""):
            running = Running(page, budget, models, job)
        hint = t("Every scored run is kept, load tests too. Tick one to open it, or two to see them side by side.")
        with step(None, t("Saved runs"), hint, elem_id="runs"):
            history = History(page)
        classify = ClassifyPanel(page)

    source = variants.source.dropdown

    def fill_in(values: Values) -> Updates:
        """Only what is empty, so that nothing of the visitor's is lost."""
        wanted = {
            budget.size: "150MB",
            models.dropdown: models.showing(_EXAMPLE_MODELS),
            source: variants.source.showing(EXAMPLE_MODEL),
        }
        return {box: value for box, value in wanted.items() if not values[box]} | job.example(values) or gr.skip()

    filled = [budget.size, models.dropdown, source, *job.inputs]
    example.click(fill_in, set(filled), filled, **QUIET)
    history.refresh_on([tab.select, running.measured.change])
    keep_draft(page, [budget.size, budget.kind, models.dropdown, source, *job.inputs])
    return CompareTab((running.view, history.view), variants, classify)
