"""The load test's panel, in the Traces tab: sweep the loaded engine, then open the steps that it caused."""

from functools import partial

import gradio as gr

from workbench.quality.load_test.job import Loaded, measure_loaded
from workbench.quality.load_test.result import LoadPlan, parse_levels
from workbench.quality.load_test.saving import record_load_test
from workbench.runs import RunStore
from workbench.web import markup, widgets
from workbench.web.events import Updates
from workbench.web.jobs import Run, Runner
from workbench.web.page import Page
from workbench.web.tabs.load_test.results import Results
from workbench.web.tabs.traces.opening import TraceOpener
from workbench.web.tabs.traces.state import OpenTraces


def build(page: Page, traces: TraceOpener) -> None:
    """Built in the local profile only."""
    if not page.policy.is_local:
        return
    t = page.t
    with traces.panels, gr.Accordion(t("Load test"), open=False, elem_id="load-test"):
        widgets.html(markup.note(t("Sends requests to the model loaded in the Chat tab, several at once.")))
        with gr.Row():
            default_levels = ", ".join(map(str, LoadPlan.concurrency))
            inputs = [
                gr.Textbox(default_levels, label=t("Concurrency"), max_lines=1, min_width=130),
                gr.Number(LoadPlan.rounds, label=t("Requests per client"), precision=0, min_width=130),
                gr.Number(LoadPlan.prompt_words, label=t("Prompt words"), precision=0, min_width=130),
                gr.Number(LoadPlan.max_tokens, label=t("Reply tokens"), precision=0, min_width=130),
            ]
        start = gr.Button(t("Run the load test"), variant="primary", elem_id="load-test-run")
        runner = Runner(page, "load-test", at_once=1)  # a second test would spoil the figures of both
        runner.mark_stale_when_changed(inputs)
        results = Results(page)

    def measure(run: Run, levels: str | None, rounds: int, words: int, tokens: int, opened: OpenTraces) -> Updates:
        page.policy.check_local()
        concurrency = parse_levels(str(levels or ""))
        plan = LoadPlan(concurrency=concurrency, rounds=rounds, prompt_words=words, max_tokens=tokens)
        _, port = run.request.request.scope["server"]  # the socket's own, since the setting may be 0
        loaded = Loaded.of(page.chat, port)
        report = run.in_process(partial(measure_loaded, loaded, plan), background=False)
        run.show(results.show(report))
        RunStore.of(page.settings).save(record_load_test(report, loaded.ref, loaded.settings))
        if not report.step_log:
            return {}
        return traces.open_log(run, t("Load test of {model}", model=report.model), report.step_log, opened)

    outputs = [*results.outputs, *traces.results.outputs]
    runner.on(start.click, measure, [*inputs, traces.results.state], outputs, api_name="load_test")
