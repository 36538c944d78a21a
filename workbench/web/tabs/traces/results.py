"""Everything that shows an open trace: its summary, filters, charts and exports."""

import json
from dataclasses import replace
from html import escape
from typing import Any
from uuid import uuid4

import gradio as gr

from workbench.core.tables import csv_bytes
from workbench.errors import WorkbenchError
from workbench.traces import Trace, chrome_trace, html_report, requests_csv, steps_csv, summarize
from workbench.traces.charts import CHARTS, default_axis
from workbench.traces.figures import draw_panels
from workbench.traces.marks import Mark
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.page import Page
from workbench.web.tabs.traces import requests, summary
from workbench.web.tabs.traces.state import Filters, NamedTrace, OpenTraces
from workbench.web.tabs.traces.wording import for_the_page

# gr.Plot has no zoom event. Charts come and go, so each is listened to when the pointer reaches it.
_REPORT_ZOOMS = """
function report(change) {
  const edge = (end) => Object.entries(change).find(([key]) => /^xaxis\\d*\\.range\\[/.test(key) && key.endsWith(end));
  if (edge('[0]') && edge('[1]')) trigger('select', {index: [edge('[0]')[1], edge('[1]')[1]], value: null});
  else if (/xaxis\\d*\\.autorange/.test(Object.keys(change))) trigger('select', {index: [], value: null});
}
document.addEventListener('pointerover', (event) => {
  const chart = event.target.closest?.('#traces-charts .js-plotly-plot');
  if (!chart?.on) return;
  chart.removeListener('plotly_relayout', report);
  if (chart.layout?.meta?.narrows) chart.on('plotly_relayout', report);
}, true);
"""
_WIDE_CHARTS = ("batch_sizes", "concurrency", "waterfall")


class Results:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        self.state = gr.State(OpenTraces())
        formats = t(
            "Reads msServiceProfiler captures and exports, PyTorch profiles, the logs of vLLM, SGLang, TensorRT-LLM "
            "and llama-server, vllm bench serve results, and the workbench's own step log."
        )
        self.status = widgets.html(markup.note(formats), elem_id="traces-status")
        # CSS hides this until it has a heading: showing a hidden column would also show what is hidden inside it.
        with gr.Column(elem_id="traces-results"):
            self._heading = widgets.html(elem_id="traces-heading")
            self._summary = widgets.html(elem_id="traces-summary")
            with gr.Accordion(t("More figures"), open=False):
                self._details = widgets.html(elem_id="traces-details")
            self._build_filters()
            self._build_buttons()
            self._requests = widgets.html(js_on_load=requests.REPORT_CHOICE, elem_id="traces-requests")
            self._marked = widgets.html(elem_id="traces-marked")
            self._build_charts()
        self._zooms = gr.HTML("", js_on_load=_REPORT_ZOOMS, elem_id="traces-zooms")
        charts = [part for parts in self._charts.values() for part in parts]
        own = [self.state, self.status, self._heading, self._summary, self._details, self._requests, self._marked]
        self.outputs = [*own, *self._filters, self._compare, self._stop_comparing, *charts]
        self._connect()

    def show(self, opened: OpenTraces) -> Updates:
        """Everything, for a trace that has just been opened."""
        t, traces = self._page.t, [side.trace for side in opened.sides]
        filters = Filters(axis="time" if all(default_axis(trace) == "time" for trace in traces) else "step")
        updates = self._draw(opened, *filters)
        for part, control in zip(("host", "process", "rank"), self._filters, strict=False):
            names = list(dict.fromkeys(name for trace in traces for name in trace.choices(part)))
            choices = [(t("All"), ""), *((name, name) for name in names)]
            updates[control] = gr.update(choices=choices, value="", visible=bool(names))
        if opened.before and not opened.current:
            updates[self.status] = markup.notice("info", t("Now open the trace from after the change."))
        return updates | {
            self.state: opened,
            self._heading: summary.heading(t, opened.sides) if traces else "",
            self._axis: gr.update(value=filters.axis, interactive=all(trace.has_clock for trace in traces)),
            self._start: None,
            self._end: None,
            self._compare: gr.update(visible=opened.before is None and not self._page.policy.is_kiosk),
            self._stop_comparing: gr.update(visible=opened.before is not None),
        }

    def _build_filters(self) -> None:
        t = self._page.t
        with gr.Row(elem_id="traces-filters"):
            names = [
                gr.Dropdown([(t("All"), "")], value="", label=label, min_width=120, filterable=False)
                for label in (t("Host"), t("Process"), t("Rank"))
            ]
            axes = [(t("Seconds"), "time"), (t("Steps"), "step")]
            self._axis = gr.Radio(axes, value="time", label=t("Count in"), min_width=230)
            self._start = gr.Number(None, label=t("From"), min_width=110, placeholder=t("the start"))
            self._end = gr.Number(None, label=t("To"), min_width=110, placeholder=t("the end"))
        self._filters = [*names, self._axis, self._start, self._end]

    def _build_buttons(self) -> None:
        page, t, inputs = self._page, self._page.t, [self.state, *self._filters]
        with gr.Row(elem_classes="traces-buttons"):
            self._reset = gr.Button(t("Show all"), size="sm")
            self._compare = gr.Button(t("Compare with another"), size="sm")
            self._stop_comparing = gr.Button(t("Stop comparing"), size="sm")
            exports = (
                (t("Steps as CSV"), self._csv),
                (t("Requests as CSV"), self._requests_csv),
                (t("Summary as JSON"), self._json),
                (t("Report as HTML"), self._html),
                (t("Chrome trace for Perfetto"), self._chrome_trace),
            )
            for label, produce in exports:
                widgets.download_button(page, label, produce, inputs, visible=not page.policy.is_kiosk)

    def _build_charts(self) -> None:
        self._charts = {}
        with gr.Column(elem_id="traces-charts"):
            for name in CHARTS:
                classes = ["traces-chart", *(["traces-wide"] if name in _WIDE_CHARTS else [])]
                with gr.Column(elem_id=f"traces-{name}", elem_classes=classes, min_width=0):
                    self._charts[name] = widgets.html(), gr.Plot(show_label=False, container=False)

    def _connect(self) -> None:
        inputs = [self.state, *self._filters]
        numbers = [event for box in (self._start, self._end) for event in (box.submit, box.blur)]
        changes = [*(control.input for control in self._filters[:3]), *numbers]
        gr.on(changes, self._draw, inputs, self.outputs, trigger_mode="always_last", **QUIET)
        self._axis.input(self._change_axis, inputs, self.outputs, **QUIET)
        self._zooms.select(self._zoom, inputs, self.outputs, trigger_mode="always_last", **QUIET)
        self._requests.select(self._mark, inputs, self.outputs, trigger_mode="always_last", **QUIET)
        self._reset.click(self.show, self.state, self.outputs, **QUIET)
        self._compare.click(self._keep_as_before, self.state, self.outputs, **QUIET)
        self._stop_comparing.click(self._keep_the_newest, self.state, self.outputs, **QUIET)

    def _keep_as_before(self, opened: OpenTraces) -> Updates:
        return self.show(OpenTraces(None, opened.current._replace(is_example=False)) if opened.current else opened)

    def _keep_the_newest(self, opened: OpenTraces) -> Updates:
        return self.show(OpenTraces(opened.current or opened.before))

    def _change_axis(self, opened: OpenTraces, *values: Any) -> Updates:
        return self._draw_range(opened, Filters(*values), None, None)

    def _zoom(self, event: gr.SelectData, opened: OpenTraces, *values: Any) -> Updates:
        filters, edges = Filters(*values), event.index if isinstance(event.index, list) else []
        if len(edges) != 2 or not all(isinstance(edge, int | float) for edge in edges):
            return self._draw_range(opened, filters, None, None)
        start, end = (round(float(edge), 4 if filters.axis == "time" else 0) for edge in sorted(edges))
        return self._draw_range(opened, filters, max(0, start), end)

    def _draw_range(self, opened: OpenTraces, filters: Filters, start: float | None, end: float | None) -> Updates:
        return self._draw(opened, *filters._replace(start=start, end=end)) | {self._start: start, self._end: end}

    def _draw(self, opened: OpenTraces, *values: Any) -> Updates:
        t = self._page.t
        try:
            sides = _narrowed(opened, values)
        except WorkbenchError as error:
            return {self.status: widgets.error_notice(self._page, error)}
        headline, details = summary.figures_and_findings(t, sides)
        traces = [side.trace for side in sides] if details else []
        updates: Updates = {self.status: "", self._summary: headline, self._details: details}
        # The script marks the chosen row in the browser, and only a changed text is drawn anew, without that mark.
        updates[self._requests] = f"{requests.tables(t, traces)}<!-- {uuid4()} -->"
        return updates | self._draw_charts(traces, Filters(*values), None)

    def _mark(self, event: gr.SelectData, opened: OpenTraces, *values: Any) -> Updates:
        with widgets.errors_as_toasts(self._page):
            traces = [side.trace for side in _narrowed(opened, values)]
        return self._draw_charts(traces, Filters(*values), requests.chosen_mark(traces, event.index))

    def _draw_charts(self, traces: list[Trace], filters: Filters, mark: Mark | None) -> Updates:
        t = self._page.t
        updates: Updates = {self._marked: markup.notice("info", t(mark.sentence)) if mark else ""}
        panels = draw_panels(traces, filters.axis, t, mark) if traces else {}
        for name, (title, plot) in self._charts.items():
            panel = panels.get(name)
            figure = widgets.themed(panel.figure, 300) if panel and panel.figure is not None else None
            caption = markup.note(panel.caption) if panel and panel.caption else ""
            updates[title] = f'<h3 class="traces-{panel.content}">{escape(panel.title)}</h3>{caption}' if panel else ""
            updates[plot] = gr.update(value=figure, visible=figure is not None)
        return updates

    def _csv(self, opened: OpenTraces, *values: Any) -> tuple[str, bytes]:
        return "steps.csv", csv_bytes(steps_csv(*_newest_first(opened, values)))

    def _requests_csv(self, opened: OpenTraces, *values: Any) -> tuple[str, bytes]:
        traces = _newest_first(opened, values)
        if not any(len(trace.requests) for trace in traces):
            raise WorkbenchError("This trace records no single requests, or none that match the filters.")
        return "requests.csv", csv_bytes(requests_csv(*traces))

    def _json(self, opened: OpenTraces, *values: Any) -> tuple[str, str]:
        return "summary.json", json.dumps(summarize(*_newest_first(opened, values)), indent=2)

    def _html(self, opened: OpenTraces, *values: Any) -> tuple[str, str]:
        trace, *earlier = _newest_first(opened, values)
        before = earlier[0] if earlier else None
        axis, say = Filters(*values).axis, for_the_page(self._page.t)
        return "report.html", html_report(trace, before=before, title=trace.name, axis=axis, say=say)

    def _chrome_trace(self, opened: OpenTraces, *values: Any) -> tuple[str, bytes]:
        return "chrome-trace.json", chrome_trace(*_newest_first(opened, values))


def _newest_first(opened: OpenTraces, values: tuple[Any, ...]) -> list[Trace]:
    """Each under the name that the page shows."""
    return [replace(side.trace, name=side.name) for side in reversed(_narrowed(opened, values))]


def _narrowed(opened: OpenTraces, values: tuple[Any, ...]) -> list[NamedTrace]:
    if not opened.sides:
        raise WorkbenchError("No trace is open. Open one, or pick an example.")
    return [side._replace(trace=Filters(*values).apply(side.trace)) for side in opened.sides]
