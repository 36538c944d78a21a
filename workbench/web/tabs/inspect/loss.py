"""What quantizing lost: the reference to compare with, the totals, a heat map and the worst tensors."""

from functools import partial
from html import escape
from typing import Any

import gradio as gr

from workbench.checkpoints.grouping import Cell, Grid
from workbench.checkpoints.loss import Loss
from workbench.core.formatting import format_number
from workbench.web import markup, widgets
from workbench.web.events import QUIET
from workbench.web.i18n import Translator
from workbench.web.model_box import SUBMITS_ON_ENTER, ModelBox, has_weights
from workbench.web.tabs.inspect.charts import label, layer_label, titled
from workbench.web.tabs.inspect.opening import REDRAW, CheckpointOpener, OpenCheckpoint

_MOST_UNMATCHED = 200


def build(opener: CheckpointOpener) -> None:
    t = opener.page.t
    with gr.Accordion(t("Loss against a reference"), open=False, elem_id="inspect-loss"):
        _references(opener)
        totals = widgets.html(elem_id="inspect-loss-totals")
        heat_map = gr.Plot(show_label=False, visible=False, elem_id="inspect-heat-map")
        details = widgets.html()
    opener.opened.change(partial(_draw, t), opener.opened, [totals, heat_map, details], **REDRAW)


def _references(opener: CheckpointOpener) -> None:
    t, policy, opened = opener.page.t, opener.page.policy, opener.opened
    with gr.Row(elem_classes=["inspect-line", SUBMITS_ON_ENTER]):
        title = t("Reference: pick one, or type a file, folder or hub id") if policy.is_local else t("Reference")
        box = ModelBox(opener.page, has_weights, label=title, scale=5, elem_id="inspect-against")
        button = gr.Button(t("Measure the loss"), variant="primary", scale=0, min_width=190, elem_id="inspect-measure")
    with gr.Row(elem_classes="inspect-chips"):
        upload = gr.UploadButton(t("Upload a reference"), file_count="multiple", size="sm", visible=not policy.is_kiosk)
    runner = opener.panel_runner("inspect-loss")
    runner.on(button.click, opener.compare_typed, [opened, box.dropdown], [opened])
    runner.on(upload.upload, opener.compare_upload, [opened, upload], [opened]).then(
        lambda: None, None, upload, **QUIET
    )


def _draw(t: Translator, opened: OpenCheckpoint | None) -> tuple[str, Any, str]:
    if opened is None or (loss := opened.report.loss) is None:
        hint = t(
            "Give the checkpoint that this one was made from, in any format. The generated examples show a result."
        )
        return markup.note(hint), gr.update(visible=False), ""
    figures = [
        (t("Relative error"), format_number(loss.relative_error, ".4g")),
        (t("Cosine"), format_number(loss.overall.cosine, ".6f")),
        (t("Largest error"), format_number(loss.overall.max_error, ".4g")),
        (t("Tensors matched"), f"{len(loss.tensors):,}"),
    ]
    totals = markup.note(t("Against {name}", name=loss.reference)) + markup.figures(figures)
    totals += markup.note(
        t(
            "Relative error is the size of the difference over the size of the reference's weights: about 0.006 for "
            "8 bits and 0.1 for 4. Cosine is 1 when both point the same way. Largest error is that of one weight."
        )
    )
    totals += "".join(markup.notice("warning", t(note)) for note in loss.notes)
    errors = Grid.of(opened.report.tensors).errors(loss.tensors)
    return totals, gr.update(value=_heat_map(t, errors), visible=bool(errors)), _details(t, loss)


def _heat_map(t: Translator, errors: dict[Cell, float]) -> Any:
    import plotly.graph_objects as go

    modules = sorted({module for module, _ in errors})
    layers = sorted({layer for _, layer in errors}, key=lambda layer: -1 if layer is None else layer)
    heat_map = go.Heatmap(
        x=[layer_label(t, layer) for layer in layers],
        y=[label(module) for module in modules],
        z=[[errors.get((module, layer)) for layer in layers] for module in modules],
        colorscale="OrRd",
        zmin=0,
        zmax=max(errors.values(), default=0) or 1,
        xgap=1,
        ygap=1,
        hoverongaps=False,
        colorbar={"thickness": 10},
        hovertemplate="%{y} · %{x}<br>%{z:.4g}<extra></extra>",
    )
    figure = go.Figure(heat_map).update_xaxes(type="category", title=t("Layer"), showgrid=False)
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False)
    return titled(figure, t("Relative error by layer and module"), 120 + 22 * len(modules))


def _details(t: Translator, loss: Loss) -> str:
    worst_rows = [
        (
            name,
            format_number(one.relative_error, ".4g"),
            format_number(one.cosine, ".6f"),
            format_number(one.max_error, ".4g"),
        )
        for name, one in loss.worst()
    ]
    worst = markup.table([t("Worst tensors"), t("Relative error"), t("Cosine"), t("Largest error")], worst_rows)
    if not loss.unmatched:
        return worst
    rows = ((name, t(reason)) for name, reason in loss.unmatched[:_MOST_UNMATCHED])
    title = escape(t("Not matched: {count:,}", count=len(loss.unmatched)))
    return f"{worst}<details open><summary>{title}</summary>{markup.table([t('Tensor'), t('Reason')], rows)}</details>"
