"""The same input across several models, as a table and a chart."""

from collections.abc import Sequence
from html import escape
from typing import Any

import gradio as gr

from workbench.core.formatting import MISSING
from workbench.core.progress import Progress
from workbench.core.tables import csv_bytes
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.tokens.counting import compare_models
from workbench.tokens.model import Model
from workbench.tokens.notes import animation_notes
from workbench.tokens.presets import PRESETS
from workbench.tokens.result import Comparison, Count
from workbench.web import markup, widgets
from workbench.web.events import Updates
from workbench.web.i18n import Translator
from workbench.web.jobs import Run, Runner
from workbench.web.model_box import ModelBox, has_files
from workbench.web.page import Page
from workbench.web.tabs.tokens import summary
from workbench.web.tabs.tokens.form import Form, Values
from workbench.web.tabs.tokens.models import Models

MAX_MODELS = 16
_FIRST_FAMILIES = ("smolvlm", "qwen2.5-vl", "qwen3-vl", "llava-1.5")


def build_comparison(page: Page, form: Form, models: Models) -> None:
    t = page.t
    with gr.Accordion(t("Compare models"), open=False, elem_id="tokens-compare"):
        chosen = ModelBox(
            page,
            has_files,
            extra=models.extra_choices,
            value=[preset.repo for preset in PRESETS if preset.family in _FIRST_FAMILIES],
            multiselect=True,
            label=t("Models to count the same input with"),
        ).dropdown
        button = gr.Button(t("Compare"), variant="primary", size="sm")
        runner = Runner(page, "tokens-compare", at_once=2)
        inputs = [component for component in (*form.inputs, chosen) if component is not form.model]
        runner.mark_stale_when_changed(inputs)
        shown = widgets.html(elem_id="tokens-comparison")
        chart = gr.Plot(show_label=False, visible=False, elem_id="tokens-chart")
        csv = gr.State("")
        save = widgets.download_button(
            page, t("Export CSV"), lambda text: ("tokens.csv", csv_bytes(text)), [csv], visible=False
        )

    def compare(run: Run, values: Values) -> Updates:
        def open_model(name: str) -> Model:
            run.progress(Progress(Message("Looking for the tokenizer"), names.index(name), len(names)))
            return models.open(name, run.progress)

        request, names = form.read(values), _checked(values[chosen] or [])
        comparison = compare_models(names, open_model, request.prompt, request.options)
        counts = [row for row in comparison.models if isinstance(row, Count)]
        return {
            shown: _table(t, comparison),
            chart: gr.update(value=_chart(t, counts), visible=True) if counts else gr.update(visible=False),
            save: gr.update(visible=not page.policy.is_kiosk),
            csv: comparison.to_csv(),
        }

    runner.on(button.click, compare, {*form.inputs, chosen}, [shown, chart, save, csv], api_name="compare_tokens")


def _checked(names: Sequence[object]) -> list[str]:
    if not names:
        raise WorkbenchError("Pick the models to compare.")
    if len(names) > MAX_MODELS:
        raise LimitError("That is over the limit of {limit} models. Compare fewer at a time.", limit=MAX_MODELS)
    return list(dict.fromkeys(str(name).encode(errors="replace").decode().strip() for name in names))


def _table(t: Translator, comparison: Comparison) -> str:
    rows, remarks = [], []
    for row in comparison.models:
        if not isinstance(row, Count):
            rows.append([row.model, *[MISSING] * 6])
            remarks.append(markup.notice("error", f"{row.model}: {t(row.reason)}"))
            continue
        share = f"{row.total / row.context:.1%} / {row.context:,}" if row.context else MISSING
        figures = [summary.about(value, exact) for _, value, exact in summary.parts(t, row)]
        rows.append([row.model, summary.about(row.total, row.exact), *figures, share])
        samplings = dict.fromkeys(item.cost.sampling for item in row.media)
        advice = row.fit.advice if row.fit else ()
        lines = [
            t(line) for line in (row.why_estimated, *animation_notes(row.prompt.media), *samplings, *advice) if line
        ]
        if lines:
            remarks.append(markup.note(f"{row.model}: {' '.join(lines)}"))
    header = [t("Model"), t("Total"), t("Text"), t("Template"), t("Placeholders"), t("Wrappers"), t("Context used")]
    return markup.table(header, rows) + summary.terms(t) + "".join(remarks)


def _chart(t: Translator, counts: Sequence[Count]) -> Any:
    import plotly.graph_objects as go

    places = list(range(len(counts)))
    # Plotly reads tags in a label.
    names = [escape(count.model.rpartition("/")[2], quote=False) + ("" if count.exact else " ≈") for count in counts]
    figure = go.Figure(layout={"barmode": "stack"})
    for part in zip(*(summary.parts(t, count) for count in counts), strict=True):
        values = [value for _, value, _ in part]
        figure.add_bar(name=part[0][0], y=places, x=values, orientation="h", hovertemplate="%{x:,}")
    figure.update_yaxes(tickvals=places, ticktext=names, autorange="reversed")
    figure.update_xaxes(title=t("Tokens"))
    return widgets.themed(figure, 130 + 34 * len(counts)).update_layout(legend_traceorder="normal")
