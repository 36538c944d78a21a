"""A load test's table, chart and export."""

import json
from typing import Any

import gradio as gr

from workbench.errors import WorkbenchError
from workbench.quality.load_test.result import LoadReport
from workbench.quality.load_test.table import tabulate
from workbench.web import markup, widgets
from workbench.web.events import Updates
from workbench.web.page import Page


class Results:
    def __init__(self, page: Page) -> None:
        self._t = page.t
        self._figures = gr.State(None)
        with gr.Column(visible=False) as self._area:
            self._table = widgets.html(elem_id="load-test-results")
            self._chart = gr.Plot(show_label=False, container=False, elem_id="load-test-chart")
            widgets.download_button(page, page.t("Save as JSON"), _export, [self._figures], elem_id="load-test-save")
        self.outputs = [self._figures, self._area, self._table, self._chart]

    def show(self, report: LoadReport) -> Updates:
        t = self._t
        parts = [
            markup.note(t("Load test of {model}", model=report.model)),
            *(markup.notice("warning", t(warning)) for warning in report.warnings),
            markup.table(*tabulate(report), t),
            *(markup.note(t(note)) for note in report.notes),
        ]
        return {
            self._figures: report.to_dict(),
            self._area: gr.update(visible=True),
            self._table: "".join(parts),
            self._chart: gr.update(value=self._plot(report), visible=len(report.levels) > 1),
        }

    def _plot(self, report: LoadReport) -> Any:
        import plotly.graph_objects as go

        t, levels = self._t, sorted(report.levels, key=lambda level: level.concurrency)
        clients = [str(level.concurrency) for level in levels]
        first_tokens = [level.first_token_seconds for level in levels]
        waits = [1000 * seconds.p90 if seconds else None for seconds in first_tokens]
        figure = go.Figure()
        figure.add_bar(x=clients, y=[level.tokens_per_second for level in levels], name=t("Tokens/s"))
        figure.add_scatter(x=clients, y=waits, name=t("First token, 90th percentile"), yaxis="y2")
        figure.update_layout(
            xaxis={"title": t("Clients"), "type": "category"},
            yaxis={"title": t("Tokens/s")},
            yaxis2={"title": "ms", "overlaying": "y", "side": "right", "rangemode": "tozero", "showgrid": False},
        )
        return widgets.themed(figure, height=280)


def _export(figures: dict[str, Any] | None) -> tuple[str, str]:
    if not figures:
        raise WorkbenchError("Run the load test first.")
    return "load-test.json", json.dumps(figures, indent=2, ensure_ascii=False)
