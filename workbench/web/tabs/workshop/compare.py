"""The panel that compares variants with their baseline."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import gradio as gr
import msgspec

from workbench.core.sizes import parse_size
from workbench.errors import WorkbenchError
from workbench.quality import Comparison, compare, report
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.jobs import Run
from workbench.web.model_box import ModelBox, of_kinds
from workbench.web.page import Page
from workbench.web.tabs.workshop.chart import quality_chart
from workbench.web.tabs.workshop.controls import Controls
from workbench.web.tabs.workshop.quantize import EXAMPLE

_EXAMPLE = [EXAMPLE, f"{EXAMPLE}:Q8_0"]
_MOST_CHANGES = 200


class ComparePanel:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        with gr.Accordion(t("Compare: quality, size and speed"), open=False, elem_id="compare") as self._accordion:
            self._box = ModelBox(
                page,
                of_kinds("chat", "vision", "classifier"),
                value=[],
                multiselect=True,
                label=t("Models; the first is the baseline"),
                info=t("Pick them, or type a path or a hub id and press Enter. Variants written above appear here."),
                elem_id="compare-models",
            )
            self._models = self._box.dropdown
            self._budget = gr.Textbox(
                label=t("Memory budget"), placeholder=t("Such as 300MB"), max_lines=1, elem_id="compare-budget"
            )
            with gr.Accordion(t("Use your own text"), open=False, elem_id="compare-own-text"):
                widgets.html(markup.note(t("Plain text; for classifiers, CSV or JSONL with 'text' and 'label'")))
                text = gr.File(label=t("Text file"), height=130, elem_id="compare-text")
            controls = Controls(page, "compare", t("Compare"))
            controls.runner.mark_stale_when_changed([self._models, text])
            self._lay_out_results()

        controls.example.click(None, None, self._models, js=f"() => [{json.dumps(_EXAMPLE)}]")
        inputs = [self._models, text, self._budget]
        controls.runner.on(controls.start.click, self._compare, inputs, [self._comparison])
        outputs = [self._results, self._table, self._chart, self._details, self.best, self.actions]
        triggers = [self._comparison.change, self._budget.change]
        gr.on(triggers, self._draw, [self._comparison, self._budget], outputs, trigger_mode="always_last", **QUIET)

    def follow(self, written: gr.State) -> None:
        """Open, and list the models, whenever `written` holds a new source and its variants."""

        def list_models(refs: Sequence[str], listed: Sequence[str] | None) -> Any:
            if not refs:
                return gr.skip()
            earlier = self._box.refs(listed)
            if earlier[:1] != [refs[0]]:  # variants of another model
                earlier = []
            return self._box.showing([*earlier, *refs]), gr.update(open=True)

        written.change(list_models, [written, self._models], [self._models, self._accordion], **QUIET)

    def _lay_out_results(self) -> None:
        page, t = self._page, self._page.t
        self._comparison, self.best = gr.State(None), gr.State(None)
        with gr.Column(visible=False) as self._results:
            self._table = widgets.html(elem_id="compare-table")
            self._chart = gr.Plot(show_label=False, container=False, elem_id="compare-chart")
            self._details = widgets.html(elem_id="compare-details")
            with gr.Row(elem_classes="workshop-buttons"):
                shown = [self._comparison, self._budget]
                widgets.download_button(page, t("Export CSV"), self._csv, shown, elem_id="compare-csv")
                widgets.download_button(page, t("Export JSON"), self._json, shown, elem_id="compare-json")
            self.actions = gr.Row(visible=False, elem_id="compare-actions", elem_classes="workshop-buttons")

    def _compare(self, run: Run, models: Sequence[str] | None, text: str | None, budget: str) -> Updates:
        self._page.policy.check_local()
        _parse_budget(budget)  # a mistake shows now, not after the wait
        work = partial(compare, self._box.refs(models), text, settings=self._page.settings)
        return {self._comparison: run.in_process(work, background=False)}

    def _draw(self, comparison: Comparison | None, typed_budget: str) -> Any:
        """Changing the budget only draws again: nothing is measured twice."""
        page, t = self._page, self._page.t
        if comparison is None:
            return gr.skip()
        try:
            budget = _parse_budget(typed_budget)
            kind: markup.NoticeKind = "ok" if comparison.best(budget) else "warning"
            headline = markup.notice(kind, t(report.advice(comparison, budget)))
        except WorkbenchError as error:
            budget, headline = None, widgets.error_notice(page, error)
        best = comparison.best(budget) if comparison.kind == "language model" else None
        return {
            self._results: gr.update(visible=True),
            self._table: headline + markup.table(*report.table(comparison, budget), t),
            self._chart: quality_chart(t, comparison, budget),
            self._details: self._changes(comparison) + "".join(markup.note(t(note)) for note in comparison.notes),
            self.best: best.ref if best else None,
            self.actions: gr.update(visible=best is not None),
        }

    def _changes(self, comparison: Comparison) -> str:
        t = self._page.t
        changes = report.changes(comparison)
        rows = list(changes.rows)
        if not rows:
            return markup.note(t("No text changed its label.")) if comparison.kind == "classifier" else ""
        shown = rows[:_MOST_CHANGES]
        caption = t(
            "Changed labels: {shown:,} of {count:,}. The JSON export has all.", shown=len(shown), count=len(rows)
        )
        return markup.note(caption) + markup.table(changes.header, shown, t)

    def _csv(self, comparison: Comparison | None, budget: str) -> tuple[str, str | bytes]:
        return "comparison.csv", report.as_csv(self._exportable(comparison), _parse_budget(budget)).encode("utf-8-sig")

    def _json(self, comparison: Comparison | None, budget: str) -> tuple[str, str | bytes]:
        document = self._exportable(comparison).to_dict(_parse_budget(budget))
        return "comparison.json", msgspec.json.format(msgspec.json.encode(document))

    def _exportable(self, comparison: Comparison | None) -> Comparison:
        if comparison is None:
            raise WorkbenchError("There is no comparison to export. Run one first.")
        return comparison


def _parse_budget(typed: str | None) -> int | None:
    return parse_size(typed) if typed and typed.strip() else None
