"""The list of saved runs: open one, set two side by side, or remove some."""

import json
from collections.abc import Sequence
from typing import Any

import gradio as gr

from workbench.runs import RunStore, facts
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.page import Page
from workbench.web.tabs.compare.controls import buttons
from workbench.web.tabs.compare.results import RunView

_MOST_LISTED = 200


class History:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        self._store = RunStore.of(page.settings)
        self._remarks = widgets.html(elem_id="runs-remarks", elem_classes="compare-optional")
        with gr.Column(visible=False) as self._area:
            self._list = gr.CheckboxGroup([], label=t("Saved runs"), container=False, elem_id="runs-list")
            with buttons():
                remove = gr.Button(t("Remove the ticked runs"), size="sm", elem_id="runs-remove")
        self._too_many = widgets.html(elem_id="runs-too-many", elem_classes="compare-optional")
        self.view = RunView(page, "runs")
        self._outputs = [self._remarks, self._area, self._list]

        shown = [self._too_many, *self.view.outputs]
        self._list.change(self._open, self._list, shown, trigger_mode="always_last", **QUIET)
        answer = gr.Checkbox(visible=False)
        question = json.dumps(t("Remove the ticked runs for good?"))
        confirmed = f"(ids) => [ids, ids.length > 0 && confirm({question})]"
        remove.click(self._remove, [self._list, answer], self._outputs, js=confirmed, trigger_mode="multiple", **QUIET)

    def refresh_on(self, triggers: Sequence[Any]) -> None:
        gr.on(list(triggers), self._refresh, self._list, self._outputs, trigger_mode="always_last", **QUIET)

    def _refresh(self, ticked: Sequence[str]) -> Updates:
        self._page.policy.check_local()
        t, (runs, problems) = self._page.t, self._store.read_all()
        choices = [(f"{t(facts.title(run))}\n{t(run.outcome.headline)}", run.id) for run in runs[:_MOST_LISTED]]
        remarks = "".join(markup.notice("warning", t(problem)) for problem in problems)
        if not runs:
            remarks += markup.note(t("None yet."))
        elif len(runs) > len(choices):
            remarks += markup.note(t("The latest {shown:,} of {count:,}.", shown=len(choices), count=len(runs)))
        listed = gr.update(choices=choices)
        if gone := set(ticked).difference(run_id for _, run_id in choices):  # else a tick made meanwhile would be lost
            listed["value"] = [run_id for run_id in ticked if run_id not in gone]
        return {self._remarks: remarks, self._area: gr.update(visible=bool(runs)), self._list: listed}

    def _open(self, ticked: Sequence[str]) -> Updates:
        page = self._page
        page.policy.check_local()
        too_many = markup.notice("info", page.t("Two runs can stand side by side. Untick the others to see them."))
        remark: Updates = {self._too_many: too_many if len(ticked) > 2 else ""}
        if not 1 <= len(ticked) <= 2:
            return self.view.hide() | remark
        with widgets.errors_as_toasts(page):
            runs = sorted(map(self._store.open, ticked), key=lambda run: run.created.timestamp())
        return self.view.show(*runs, titled=True) | remark

    def _remove(self, ticked: Sequence[str], confirmed: bool) -> Updates:
        with widgets.errors_as_toasts(self._page):
            self._page.policy.check_local()
            self._store.remove(ticked if confirmed else [])
        return self._refresh(ticked)
