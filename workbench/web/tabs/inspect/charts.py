"""Where the bytes go, and which types each layer uses. Plotly reads labels as HTML, so names are escaped."""

from collections import Counter
from functools import partial
from html import escape
from typing import Any

import gradio as gr

from workbench.checkpoints.grouping import Grid
from workbench.core.formatting import format_bytes
from workbench.core.offline_page import PALETTE
from workbench.web import widgets
from workbench.web.i18n import Translator
from workbench.web.tabs.inspect.opening import REDRAW, CheckpointOpener, OpenCheckpoint

_MOST_TILES = 1200
_MOST_TYPES = 12


def build(opener: CheckpointOpener) -> None:
    with gr.Row():
        treemap = gr.Plot(show_label=False, min_width=300, elem_id="inspect-treemap")
        layers = gr.Plot(show_label=False, min_width=300, elem_id="inspect-layers")
    opener.opened.change(partial(_draw, opener.page.t), opener.opened, [treemap, layers], **REDRAW)


def _draw(t: Translator, opened: OpenCheckpoint | None) -> tuple[Any, Any]:
    if opened is None or not opened.report.weight_bytes:
        return gr.update(visible=False), gr.update(visible=False)
    grid = Grid.of(opened.report.tensors)
    kinds = [kind.type for kind in opened.report.types[:_MOST_TYPES]]
    return gr.update(value=_treemap(t, grid), visible=True), gr.update(value=_by_layer(t, grid, kinds), visible=True)


def label(name: str) -> str:
    return escape(name, quote=False)


def layer_label(t: Translator, layer: int | None) -> str:
    return t("other") if layer is None else str(layer)


def titled(figure: Any, title: str, height: int = 380) -> Any:
    return widgets.themed(figure, height).update_layout(title={"text": title, "font": {"size": 14}})


def _treemap(t: Translator, grid: Grid) -> Any:
    import plotly.graph_objects as go

    sizes = {cell: sum(tensor.size for tensor in tensors) for cell, tensors in grid.cells.items()}
    modules = Counter[str]()
    for (module, _), size in sizes.items():
        modules[module] += size
    ids = {module: f"m{index}" for index, module in enumerate(modules)}
    # A lone top-level tile would be taken for the root, which is not coloured, so the modules get a root of their own.
    tiles = [("all", "", " ", modules.total())]
    tiles += [(ids[module], "all", label(module), size) for module, size in modules.items()]
    if len(sizes) <= _MOST_TILES:
        inner = ((module, layer, size) for (module, layer), size in sizes.items() if layer is not None)
        tiles += [(f"{ids[module]}/{layer}", ids[module], str(layer), size) for module, layer, size in inner]
    own, parents, labels, values = zip(*tiles, strict=True)
    treemap = go.Treemap(
        ids=own,
        parents=parents,
        labels=labels,
        values=values,
        text=[format_bytes(size) for size in values],
        branchvalues="total",
        hovertemplate="%{label}<br>%{text} · %{percentRoot:.1%}<extra></extra>",
        textfont={"color": "white"},
        marker={"depthfade": False, "line": {"width": 0.5, "color": "rgba(255,255,255,0.6)"}},
        root={"color": "rgba(0,0,0,0)"},
    )
    return titled(go.Figure(treemap), t("Where the bytes go")).update_layout(treemapcolorway=PALETTE)


def _by_layer(t: Translator, grid: Grid, kinds: list[str]) -> Any:
    import plotly.graph_objects as go

    sizes = grid.bytes_by_type()
    totals = sum(sizes.values(), Counter[int | None]())
    layers = sorted(totals, key=lambda layer: -1 if layer is None else layer)
    figure = go.Figure(
        [
            go.Bar(
                name=label(kind[:40]),
                x=[layer_label(t, layer) for layer in layers],
                y=[sizes[kind][layer] / totals[layer] for layer in layers],
                hovertext=[format_bytes(sizes[kind][layer]) for layer in layers],
            )
            for kind in kinds
        ]
    )
    figure.update_xaxes(type="category", title=t("Layer")).update_yaxes(tickformat=".0%", title=t("Share of bytes"))
    return titled(figure, t("Types by layer")).update_layout(
        barmode="stack", showlegend=True, margin={"t": 70}, title={"y": 0.97}, legend={"traceorder": "normal"}
    )
