"""The fold that writes smaller variants of a model, and adds them to the models to compare."""

import secrets
from functools import partial
from typing import Any

import gradio as gr

from workbench.convert import Calibration
from workbench.convert.calibration.reading import read_calibration
from workbench.convert.calibration.report import mix_table
from workbench.convert.to_laya import VARIANTS
from workbench.convert.variants import GGUF_TYPES, Request, Variant, write_variants
from workbench.core.formatting import format_need
from workbench.errors import WorkbenchError
from workbench.models.store import variants_folder
from workbench.quality.budget import NO_BUDGET
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates, Values
from workbench.web.jobs import Run, Runner
from workbench.web.model_box import ModelBox, has_weights
from workbench.web.page import Page
from workbench.web.tabs.compare.budget import BudgetBox
from workbench.web.tabs.compare.controls import buttons, folded, typed_folder

_TYPES = {
    "gguf": {"choices": list(GGUF_TYPES), "value": ["q8_0", "q4_k_m", "q4_0"]},
    "safetensors": {"choices": list(VARIANTS), "value": ["fp16", "int8", "int4"]},
}


class VariantsPanel:
    def __init__(self, page: Page, budget: BudgetBox, models: ModelBox) -> None:
        self._page, self._budget, self._models, t = page, budget, models, page.t
        with gr.Accordion(t("Make smaller variants of a model"), open=False, elem_id="quantize") as self._fold:
            self._lay_out_form()
            with buttons():
                start = gr.Button(t("Write variants"), variant="primary", elem_id="quantize-start")
                self._overwrite = gr.Checkbox(
                    label=t("Overwrite earlier variants"), container=False, elem_id="quantize-overwrite"
                )
            runner = Runner(page, "quantize")
            self._results = widgets.html(elem_id="quantize-results", elem_classes="compare-optional")
        self.outputs = [self._fold, self.source.dropdown, self._goal]
        self._written = gr.State(())
        """A token that is new each time, and the references of the source and of its variants."""

        self._goal.change(self._follow_goal, self._goal, [self._types, self._calibrate, self._how], **QUIET)
        inputs = {self.source.dropdown, self._goal, self._types, self._calibrate, self._calibration, self._folder}
        runner.on(start.click, self._write, {*inputs, self._overwrite, *budget.inputs}, [self._results, self._written])
        # Apart from the writing, which takes minutes: the list may have been changed meanwhile.
        self._written.change(self._add_to_models, [self._written, models.dropdown], models.dropdown, **QUIET)

    def _lay_out_form(self) -> None:
        page, t = self._page, self._page.t
        self.source = ModelBox(
            page,
            has_weights,
            label=t("Source model"),
            info=t("Pick one, or type a GGUF file, a checkpoint's folder or a hub id."),
            elem_id="quantize-source",
        )
        goals = [
            (t("The best file within the budget"), "budget"),
            (t("Standard GGUF types"), "gguf"),
            (t("safetensors, for classifiers"), "safetensors"),
        ]
        self._goal = gr.Radio(goals, value="budget", label=t("Make"), elem_id="quantize-goal")
        self._types = gr.Dropdown(
            **_TYPES["gguf"],
            multiselect=True,
            label=t("Types"),
            info=t("The number is about the bits for each weight: fewer is smaller, and loses more."),
            visible=False,
            elem_id="quantize-types",
        )
        self._calibrate = gr.Checkbox(
            label=t("Calibrate"),
            info=t("The model reads a text first, and is then rounded so as to lose less. It takes minutes."),
            visible=False,
            elem_id="quantize-calibrate",
        )
        how = t("The model reads a text, and each tensor then gets the bits that it needs most. It takes minutes.")
        self._how = widgets.html(markup.note(how))
        with gr.Accordion(t("Text to calibrate on, and output folder"), open=False):
            hint = t(
                "A text like your job's, cases, or an importance matrix. With none, a built-in text is read. "
                "Do not give the cases that you judge by, or the score will flatter the variant."
            )
            widgets.html(markup.note(hint))
            self._calibration = gr.File(label=t("File"), elem_id="quantize-calibration", elem_classes="compare-file")
            folder = str(variants_folder(page.settings.cache))
            self._folder = gr.Textbox(folder, label=t("Output folder"), max_lines=1, elem_id="quantize-folder")

    def start_from(self, ref: str, is_classifier: bool) -> Updates:
        goal = "safetensors" if is_classifier else "budget"
        return {self._fold: gr.update(open=True), self.source.dropdown: self.source.showing(ref), self._goal: goal}

    def _follow_goal(self, goal: str) -> Updates:
        return {
            self._types: gr.update(**_TYPES.get(goal, {}), visible=goal != "budget"),
            self._calibrate: gr.update(visible=goal == "gguf"),
            self._how: gr.update(visible=goal == "budget"),
        }

    def _write(self, run: Run, values: Values) -> Updates:
        self._page.policy.check_local()
        variants = run.in_process(partial(write_variants, self._request(values), self._page.chat.settings))
        refs = (variants[0].source, *(str(variant.path) for variant in variants))
        return {self._results: self._report(variants), self._written: (secrets.token_hex(), refs)}

    def _request(self, values: Values) -> Request:
        settings, goal, file = self._page.settings, values[self._goal], values[self._calibration]
        budget = self._budget.read(values) if goal == "budget" else NO_BUDGET
        if goal == "budget" and not budget:
            raise WorkbenchError("Give a budget in step 1, or choose the standard types.")
        calibration = None
        if goal != "safetensors" and (file or values[self._calibrate]):
            calibration = read_calibration(file, settings) if file else Calibration()
        return Request(
            self.source.ref(values[self.source.dropdown]),
            [] if budget else values[self._types] or [],
            typed_folder(values[self._folder]) or variants_folder(settings.cache),
            as_gguf=goal != "safetensors",
            overwrite=bool(values[self._overwrite]),
            sizes=[int(budget.size)] if budget.size else [],
            memories=[int(budget.memory)] if budget.memory else [],
            calibration=calibration,
        )

    def _add_to_models(self, written: tuple[str, tuple[str, ...]], listed: list[str] | None) -> Any:
        if not written:
            return gr.skip()
        update = self._models.showing(written[1])
        return update | {"value": list(dict.fromkeys([*(listed or ()), *update["value"]]))}

    def _report(self, variants: list[Variant]) -> str:
        t = self._page.t
        header = [t("File"), t("Size"), t("Bits per weight"), t("Share of the source")]
        rows = [
            (
                v.path.name,
                format_need(v.size_bytes),
                f"{v.bits_per_weight:.2f}",
                f"{v.size_bytes / v.source_bytes:.0%}",
            )
            for v in variants
        ]
        warnings = dict.fromkeys(t(warning) for variant in variants for warning in variant.warnings)
        done = t("Written to {path}, and added to the models above.", path=str(variants[0].path.parent))
        mixes = [
            folded(t("The types that were chosen"), markup.table(*mix_table(variant), t))
            for variant in variants
            if variant.tensor_types
        ]
        return "".join([markup.notice("ok", done), markup.table(header, rows), *mixes, *map(markup.note, warnings)])
