"""The last step: run the models on the job, save the run, and show it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gradio as gr

from workbench.cases.reading import read_job
from workbench.errors import WorkbenchError
from workbench.quality import compare
from workbench.quality.budget import Budget
from workbench.quality.divergence import saving as comparison_run
from workbench.quality.divergence.result import Comparison
from workbench.quality.evaluation import saving as evaluation_run
from workbench.quality.evaluation.asking import Answer, ask_each
from workbench.quality.evaluation.evaluate import run_cases
from workbench.quality.evaluation.result import Evaluation
from workbench.runs import RunStore, SavedRun
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates, Values
from workbench.web.jobs import Run, Runner
from workbench.web.model_box import ModelBox
from workbench.web.page import Page
from workbench.web.tabs.compare.answers import answer_cards
from workbench.web.tabs.compare.budget import BudgetBox
from workbench.web.tabs.compare.controls import buttons
from workbench.web.tabs.compare.job import JobForm
from workbench.web.tabs.compare.results import RunView

_REDRAW_SECONDS = 0.25


@dataclass(frozen=True, eq=False)
class _Measured:
    result: Evaluation | Comparison = field(repr=False)
    run: SavedRun = field(repr=False)
    version: float = field(default_factory=time.monotonic)  # Gradio tells that a state has changed from its repr

    def within(self, budget: Budget) -> SavedRun:
        if isinstance(self.result, Evaluation):
            return self.run.judged(evaluation_run.outcome_of(self.result, budget), self.result.to_dict(budget))
        return self.run.judged(comparison_run.outcome_of(self.result, budget), self.result.to_dict(budget))


class Running:
    def __init__(self, page: Page, budget: BudgetBox, models: ModelBox, job: JobForm) -> None:
        self._page, self._budget, self._models, self._job = page, budget, models, job
        with buttons():
            start = gr.Button(page.t("Run the comparison"), variant="primary", elem_id="compare-start")
        runner = Runner(page, "compare")  # one at a time, since a second would spoil the speeds of both
        runner.mark_stale_when_changed([models.dropdown, *job.inputs])
        self.measured = gr.State(None)
        """Changes whenever a run has been saved."""
        self._remark = widgets.html(elem_id="compare-remark", elem_classes="compare-optional")
        self._answers = widgets.html(elem_id="compare-answers", elem_classes="compare-optional")
        self.view = RunView(page, "compare")

        outputs = [self.measured, self._remark, self._answers]
        runner.on(start.click, self._start, {*budget.inputs, models.dropdown, *job.inputs}, outputs)
        redraw = {"inputs": {self.measured, *budget.inputs}, "outputs": self.view.outputs, **QUIET}
        gr.on([self.measured.change, *budget.changes], self._draw, trigger_mode="always_last", **redraw)

    def _draw(self, values: Values) -> Any:
        """Another budget only ranks the models again: nothing is measured twice."""
        if (measured := values[self.measured]) is None:
            return self.view.hide()
        try:
            return self.view.show(measured.within(self._budget.read(values)))
        except WorkbenchError:  # the budget's own box says what is wrong with it
            return self.view.show(measured.run)

    def _start(self, run: Run, values: Values) -> Updates:
        self._page.policy.check_local()
        budget = self._budget.read(values)  # a mistake shows now, not after the wait
        if not (refs := self._models.refs(values[self._models.dropdown])):
            raise WorkbenchError("Pick at least one model in step 2.")
        match values[self._job.kind]:
            case "text":
                return self._compare(run, refs, budget, values)
            case "prompt":
                return self._ask(run, refs, values)
        return self._evaluate(run, refs, budget, values)

    def _evaluate(self, run: Run, refs: Sequence[str], budget: Budget, values: Values) -> Updates:
        settings, task = self._page.chat.settings_for_any_model(), self._job.task(values)
        saved: SavedRun | None = None

        def keep(so_far: Evaluation) -> None:
            """After each model, so that Cancel or a reload loses only the one that is under way."""
            nonlocal saved
            if not all(model.error for model in so_far.models):
                inputs = {"cases": path}
                saved = evaluation_run.record_evaluation(so_far, budget, settings, inputs, saved)
                run.show(self._keep(so_far, saved))

        with self._job.cases.path(values) as path:
            if path is None:
                raise WorkbenchError("Give some cases in step 3, or fill in the example.")
            # In this process, since it only waits for the engines, which have their own.
            run_cases(refs, *read_job(path, task, settings), settings, progress=run.progress, on_model=keep)
        return {}

    def _compare(self, run: Run, refs: Sequence[str], budget: Budget, values: Values) -> Updates:
        settings = self._page.chat.settings
        with self._job.text.path(values) as path:
            work = partial(compare, refs, path, measure_memory=True, settings=settings)
            comparison = run.in_process(work, background=False)
            saved = comparison_run.record_comparison(comparison, budget, settings, {"text": path})
        return self._keep(comparison, saved)

    def _keep(self, result: Evaluation | Comparison, saved: SavedRun) -> Updates:
        t, remark = self._page.t, ""
        try:
            RunStore.of(self._page.settings).save(saved)
        except WorkbenchError as error:
            remark += markup.notice("warning", t(error))
        return {self.measured: _Measured(result, saved), self._remark: remark, self._answers: ""}

    def _ask(self, run: Run, refs: Sequence[str], values: Values) -> Updates:
        page, drawn_at = self._page, 0.0
        prompt, system = str(values[self._job.prompt] or ""), str(values[self._job.system] or "")
        page.policy.check_text(prompt + system)

        def cards(answers: Sequence[Answer]) -> Updates:
            return {self.measured: None, self._remark: "", self._answers: answer_cards(page, answers)}

        def show(answers: Sequence[Answer]) -> None:
            nonlocal drawn_at
            if time.monotonic() - drawn_at > _REDRAW_SECONDS or not any(map(_is_streaming, answers)):
                drawn_at = time.monotonic()
                run.show(cards(answers))

        return cards(ask_each(refs, prompt, system, page.chat.settings_for_any_model(), run.progress, show))


def _is_streaming(answer: Answer) -> bool:
    return bool(answer.reply.accepted and not answer.reply.finished and not answer.error)
