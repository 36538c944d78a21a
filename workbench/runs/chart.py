"""A run's chart as a Plotly figure, for the page and for the HTML export."""

from html import escape
from itertools import cycle
from typing import Any

from workbench.core.formatting import short_name
from workbench.core.offline_page import PALETTE
from workbench.core.tables import Translate
from workbench.messages import Message
from workbench.runs.outcome import Chart, Point

_SYMBOLS = {"": "circle", "best": "star", "ruled out": "circle-open"}
_BUDGET_LINE = {"dash": "dash", "color": "#8a93a6", "width": 1.5}


def draw(chart: Chart, say: Translate = str) -> Any:
    """A legend names the points: variants of one model lie so close that labels would cover each other."""
    import plotly.graph_objects as go

    figure, has_speeds = go.Figure(), any(point.speed is not None for point in chart.points)
    for number, (point, colour) in enumerate(zip(chart.points, cycle(PALETTE))):
        shared = {**_marker(point, colour, say), "legendgroup": str(number)}
        figure.add_scatter(x=[point.x], **shared)
        if point.speed is not None:
            figure.add_scatter(x=[point.speed], xaxis="x2", showlegend=False, **shared)
    places = [point.x for point in chart.points]
    # A budget far from every model would squeeze the points together.
    if chart.budget is not None and min(places) / 2 <= chart.budget <= max(places) * 2:
        label = {"annotation_text": say(Message("budget")), "annotation_position": "top left"}
        figure.add_vline(chart.budget, line=_BUDGET_LINE, **label)
    figure.update_layout(
        showlegend=True,
        xaxis={"title": say(chart.x_title), "domain": [0, 0.6 if has_speeds else 1], "zeroline": False},
        yaxis={
            "title": say(chart.y_title),
            "rangemode": "tozero",
            "tickformat": ".0%" if chart.percent else "",
            "hoverformat": ".1%" if chart.percent else ".4g",
        },
    )
    if all(place % 1 == 0 for place in places):  # counts, such as clients, have no fractions between them
        figure.update_layout(xaxis_tickvals=places)
    if has_speeds and chart.speed_title:
        figure.update_layout(xaxis2={"title": say(chart.speed_title), "domain": [0.66, 1], "rangemode": "tozero"})
    return figure


def _marker(point: Point, colour: str, say: Translate) -> dict[str, Any]:
    low, high = point.interval or (point.y, point.y)
    caption = f"<br>{escape(say(point.caption))}" if point.caption else ""
    return {
        "y": [point.y],
        "name": escape(short_name(point.name, 44)),
        "mode": "markers",
        "marker": {
            "color": colour,
            "symbol": _SYMBOLS[point.role],
            "size": 20 if point.role == "best" else 11,
            "line": {"width": 2 if point.role == "ruled out" else 0},
        },
        "error_y": {
            "array": [high - point.y],
            "arrayminus": [point.y - low],
            "color": colour,
            "thickness": 1,
            "visible": bool(point.interval),
        },
        "cliponaxis": False,
        "hovertext": escape(point.name) + caption,
        "hovertemplate": "%{hovertext}<br>%{x:,.4~g} · %{y}<extra></extra>",
    }
