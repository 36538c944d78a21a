"""Turning a chart's drawings into one Plotly figure: one trace, or two side by side on the same scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.tables import Translate
from workbench.messages import Message
from workbench.traces.charts import CHARTS, Axis, Drawing, Series
from workbench.traces.trace import Trace


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    figure: Any
    """A Plotly figure, or None where the caption says what is missing."""


def draw_panels(traces: Sequence[Trace], axis: Axis, translate: Translate = str) -> dict[str, Panel]:
    """Every chart that applies, for one trace or for one before and one after."""
    panels = {}
    for name, chart in CHARTS.items():
        drawings = [chart.draw(trace, axis) for trace in traces]
        drawn = any(isinstance(drawing, Drawing) for drawing in drawings)
        if name == "concurrency" and not drawn and all(len(trace.steps) for trace in traces):
            continue  # it only stands in for batches
        captions = (drawing.caption if isinstance(drawing, Drawing) else drawing for drawing in drawings)
        caption = " ".join(dict.fromkeys(translate(caption) for caption in captions if caption))
        figure = _figure(drawings, translate) if drawn else None
        if figure is not None:
            titles = [drawing.x_title for drawing in drawings if isinstance(drawing, Drawing)]
            # The page narrows the trace when a chart with this mark is zoomed.
            follows = chart.zooms and all((title == Message("Seconds")) == (axis == "time") for title in titles)
            barmode = "overlay" if name == "waterfall" else "group"
            figure.update_layout(barmode=barmode, meta={"narrows": follows})
            figure.update_yaxes(fixedrange=follows)
        panels[name] = Panel(translate(chart.title), caption, figure)
    return panels


def _figure(drawings: Sequence[Drawing | Message], translate: Translate) -> Any:
    import plotly.graph_objects as go  # a summary never needs it

    layout: dict[str, Any] = {"template": "none"}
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
    return go.Figure(data, {**layout, "showlegend": bool(in_legend - {None})})


def _translated(series: Series, translate: Translate) -> Series:
    def text(value: object) -> object:
        if isinstance(value, list):
            return [text(item) for item in value]
        return translate(value) if isinstance(value, Message) else value

    return {key: text(value) for key, value in series.items()}
