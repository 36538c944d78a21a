"""The load test's panel, in the Traces tab: sweep the loaded engine, then open the steps that it caused."""

from collections.abc import Iterator
from functools import partial

import gradio as gr

from workbench.core.jobs import Job
from workbench.errors import WorkbenchError
from workbench.quality.load_test.job import Loaded, measure_loaded
from workbench.quality.load_test.result import LoadPlan, parse_levels
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.page import Page
from workbench.web.tabs.load_test.results import Results
from workbench.web.tabs.traces import TracesTab


def build(page: Page, traces: TracesTab) -> None:
    if page.policy.is_local:
        with traces.panels:
            _Panel(page, traces)


class _Panel:
    def __init__(self, page: Page, traces: TracesTab) -> None:
        t, self._page, self._traces = page.t, page, traces
        with gr.Accordion(t("Load test"), open=False, elem_id="load-test"):
            widgets.html(markup.note(t("Sends requests to the model loaded in the Chat tab, several at once.")))
            with gr.Row():
                levels = ", ".join(map(str, LoadPlan.concurrency))
                inputs = [
                    gr.Textbox(levels, label=t("Concurrency"), max_lines=1, min_width=130),
                    gr.Number(LoadPlan.rounds, label=t("Requests per client"), precision=0, min_width=130),
                    gr.Number(LoadPlan.prompt_words, label=t("Prompt words"), precision=0, min_width=130),
                    gr.Number(LoadPlan.max_tokens, label=t("Reply tokens"), precision=0, min_width=130),
                ]
            self._start = gr.Button(t("Run the load test"), variant="primary", elem_id="load-test-run")
            self._cancel = gr.Button(t("Cancel"), visible=False, elem_id="load-test-cancel")
            self._status = widgets.html(visible=False, elem_id="load-test-status")
            self._results = Results(page)
        controls = [self._start, self._cancel, self._status]
        outputs = [*controls, *self._results.outputs, *traces.outputs]
        # One at a time: a second test would spoil the figures of both.
        running = self._start.click(self._run, inputs, outputs, api_name="load_test", concurrency_limit=1, **QUIET)
        self._cancel.click(self._cancelled, None, controls, cancels=[running], **QUIET)

    def _run(self, levels: str | None, rounds: int, words: int, tokens: int, request: gr.Request) -> Iterator[Updates]:
        page = self._page
        try:
            page.policy.check_local()
            plan = LoadPlan(
                concurrency=parse_levels(str(levels or "")), rounds=rounds, prompt_words=words, max_tokens=tokens
            )
            # The socket's port, since the setting may be 0.
            loaded = Loaded.of(page.chat, request.request.scope["server"][1])
            with Job(partial(measure_loaded, loaded, plan), background=False) as job:
                for progress in job.updates():
                    yield self._state(widgets.progress_bar(page, progress), busy=True)
                report = job.result()
        except WorkbenchError as error:
            yield self._state(widgets.error_notice(page, error))
            return
        yield self._state("") | self._results.show(report)
        if report.step_log:
            yield from self._traces.open_log(page.t("Load test of {model}", model=report.model), report.step_log)

    def _cancelled(self) -> Updates:
        return self._state(markup.note(self._page.t("Cancelled.")))

    def _state(self, status: str, *, busy: bool = False) -> Updates:
        return {
            self._status: gr.update(value=status, visible=bool(status)),
            self._start: gr.update(visible=not busy),
            self._cancel: gr.update(visible=busy),
        }
