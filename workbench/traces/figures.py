"""Turning a chart's drawings into one Plotly figure: one trace, or two side by side on the same scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, Literal

import numpy as np

from workbench.core.tables import Translate
from workbench.messages import Message
from workbench.traces.charts import CHARTS
from workbench.traces.drawing import Axis, Drawing, Series
from workbench.traces.marks import Mark
from workbench.traces.trace import Trace


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    figure: Any
    """A Plotly figure, or None where the caption says what is missing."""
    content: Literal["full", "flat", "missing"]


def draw_panels(
    traces: Sequence[Trace], axis: Axis, translate: Translate = str, mark: Mark | None = None
) -> dict[str, Panel]:
    """Every chart that applies, for one trace or for one before and one after. Those with most to show come first."""
    panels = {}
    for name, chart in CHARTS.items():
        drawings = [chart.draw(trace, axis) for trace in traces]
        drawn = any(isinstance(drawing, Drawing) for drawing in drawings)
        if name == "concurrency" and not drawn and all(len(trace.steps) for trace in traces):
            continue  # it only stands in for batches
        captions = [drawing.caption if isinstance(drawing, Drawing) else drawing for drawing in drawings]
        if name == "concurrency":  # a side that has batches lacks nothing here
            captions = [
                None if isinstance(drawing, Message) and len(trace.steps) else caption
                for trace, drawing, caption in zip(traces, drawings, captions, strict=True)
            ]
        caption = " ".join(map(translate, _by_side(captions)))
        figure = _figure(drawings, translate) if drawn else None
        if figure is not None:
            titles = [drawing.x_title for drawing in drawings if isinstance(drawing, Drawing)]
            # The page narrows the trace when a chart with this mark is zoomed.
            follows = chart.zooms and all((title == Message("Seconds")) == (axis == "time") for title in titles)
            barmode = "overlay" if name == "waterfall" else "group"
            axes: list[str | None] = [drawing.x_kind if isinstance(drawing, Drawing) else None for drawing in drawings]
            figure.update_layout(barmode=barmode, meta={"narrows": follows, "axes": axes})
            if any(series.stackgroup for series in figure.data if series.type == "scatter"):
                figure.update_layout(hovermode="x", hoverdistance=-1)
            figure.update_layout(shapes=mark.shapes(axes) if mark else [])
            figure.update_yaxes(fixedrange=follows)
        full = any(isinstance(drawing, Drawing) and not drawing.flat for drawing in drawings)
        panels[name] = Panel(
            translate(chart.title), caption, figure, "full" if full else "flat" if drawn else "missing"
        )
    return dict(sorted(panels.items(), key=lambda item: ("full", "flat", "missing").index(item[1].content)))


def _by_side(captions: Sequence[Message | None]) -> list[Message]:
    """What holds for only one side of a comparison names that side."""
    if len(set(captions)) == 1:
        return list(filter(None, captions[:1]))
    sides = zip((Message("Before"), Message("After")), captions, strict=True)
    return [Message("{side}: {axis}", side=side, axis=caption) for side, caption in sides if caption]


def _figure(drawings: Sequence[Drawing | Message], translate: Translate) -> Any:
    import plotly.graph_objects as go  # a summary never needs it

    layout: dict[str, Any] = {"template": "none", "hoverlabel": {"bgcolor": "#1f2633", "font": {"color": "white"}}}
    data, in_legend = [], set()
    sides = [(Message("Before"), (0, 0.48)), (Message("After"), (0.52, 1))] if len(drawings) > 1 else [(None, (0, 1))]
    for suffix, drawing, (side, domain) in zip(("", "2"), drawings, sides, strict=False):
        if not isinstance(drawing, Drawing):
            continue
        title = Message("{side}: {axis}", side=side, axis=drawing.x_title) if side else drawing.x_title
        layout[f"xaxis{suffix}"] = {"title": {"text": translate(title)}, "domain": domain, "anchor": "y"}
        layout.setdefault(
            "yaxis", {"title": {"text": translate(drawing.y_title)}, "rangemode": "tozero", **drawing.y_axis}
        )
        layout["yaxis"].setdefault("anchor", f"x{suffix}")
        for series in (_translated(series, translate) for series in drawing.series):
            name = series.get("name")
            legend = {"legendgroup": name, "showlegend": bool(name) and name not in in_legend}
            data.append({**series, "xaxis": f"x{suffix}", **legend})
            in_legend.add(name)
    if data and not {"tickformat", "type"} & layout["yaxis"].keys() and _are_few_and_whole(data):
        layout["yaxis"]["dtick"] = 1  # or Plotly would mark 0.2 of a request
    return go.Figure(data, {**layout, "showlegend": bool(in_legend - {None})})


def _are_few_and_whole(data: Sequence[Series]) -> bool:
    return all(np.isin(series["y"], range(5)).all() for series in data)


def _translated(series: Series, translate: Translate) -> Series:
    def text(value: object) -> object:
        if isinstance(value, list):
            return [text(item) for item in value]
        return translate(value) if isinstance(value, Message) else value

    translated = {key: text(value) for key, value in series.items() if key != "tooltip"}
    if labels := series.get("tooltip"):
        lines = [f"{escape(translate(label))}: %{{customdata[{place}]:,.1~f}}" for place, label in enumerate(labels)]
        heading = ["<b>%{hovertext}</b>"] if "hovertext" in series else []
        translated["hovertemplate"] = "<br>".join([*heading, *lines]) + "<extra></extra>"
    return translated
