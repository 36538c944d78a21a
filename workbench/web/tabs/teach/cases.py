"""Teach's section that trains a model on cases. The training belongs to the server, and any page can follow it."""

from concurrent.futures import Future, wait
from functools import partial

import gradio as gr

from workbench.core.staging import remove_leftovers
from workbench.errors import CancelledError
from workbench.training import Step, Training, run_training
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates, Values
from workbench.web.jobs import Run, Runner
from workbench.web.page import Page
from workbench.web.tabs.compare.controls import buttons
from workbench.web.tabs.compare.draft import keep_draft
from workbench.web.tabs.compare.results import RunView
from workbench.web.tabs.teach.cases_form import CasesForm
from workbench.web.tabs.teach.loss_curve import loss_curve
from workbench.web.tabs.teach.taught import Taught

_REDRAW_SECONDS = 0.25
_MOST_PAGES = 16


def build(page: Page) -> Taught:
    return _Section(page).taught


class _Section:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._form = form = CasesForm(page)
        with buttons():
            start = gr.Button(page.t("Train"), variant="primary", elem_id="train-start")
            form.offer_example(gr.Button(page.t("Fill in an example"), elem_id="train-example"))
        runner = Runner(page, "train", at_once=_MOST_PAGES)
        self._remark = widgets.html(elem_id="train-remark", elem_classes="compare-optional")
        self._curve = widgets.html(elem_id="train-curve")
        self._view = view = RunView(page, "train")
        self._path = gr.State(None)
        self.taught = Taught("train", view.actions, self._path)
        outputs = [self._remark, self._curve, self._path, *view.outputs]
        runner.on(start.click, self._start, set(form.inputs), outputs)
        runner.on(page.blocks.load, self._rejoin, (), outputs)
        runner.cancel.click(page.training.cancel, **QUIET)
        keep_draft(page, form.inputs, "train")

    def _start(self, run: Run, values: Values) -> Updates:
        page = self._page
        page.policy.check_local()
        order = self._form.read(values)
        work = partial(run_training, *order, page.chat.settings_for_any_model())
        result = page.training.start(work, order, partial(remove_leftovers, page.settings))
        busy = page.t("Another training is under way, and is shown here. Wait for it or cancel it, then press Train.")
        remark = "" if page.training.what == order else markup.notice("warning", busy)
        run.show(self._view.hide() | {self._curve: "", self._remark: remark})
        return self._follow(run, result)

    def _rejoin(self, run: Run) -> Updates:
        self._page.policy.check_local()
        result = self._page.training.result
        if result is None or (result.done() and isinstance(result.exception(), CancelledError)):
            return {}
        return self._follow(run, result)

    def _follow(self, run: Run, result: Future[Training]) -> Updates:
        t, drawn = self._page.t, 0
        while not result.done():
            run.progress(latest := self._page.training.latest)
            if isinstance(latest, Step) and len(latest.losses) != drawn:
                drawn = len(latest.losses)
                run.show({self._curve: loss_curve(latest.losses, latest.total, t)})
            wait([result], _REDRAW_SECONDS)
        training = result.result()
        curve = loss_curve(training.taught.losses, 0, t)
        saved = markup.notice("ok", t("The model is saved as {path}", path=str(training.path)))
        assert training.run
        return self._view.show(training.run) | {self._curve: curve + saved, self._path: str(training.path)}
