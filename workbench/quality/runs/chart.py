"""A run's chart as a Plotly figure, for the page and for the HTML export."""

from collections.abc import Sequence
from html import escape
from itertools import takewhile
from typing import Any

from workbench.core.formatting import one_line
from workbench.core.tables import Translate
from workbench.messages import Message
from workbench.quality.runs.outcome import Chart, Point

# They read on both the light and the dark theme.
_COLOURS = {"": "#4f7cf0", "best": "#2fb08a", "ruled out": "#8a93a6"}
_BUDGET_LINE = {"dash": "dash", "color": "#e05468", "width": 1.5}
_CROWDED = 0.16  # of an axis; nearer than this, two labels would cover each other


def draw(chart: Chart, say: Translate = str) -> Any:
    import plotly.graph_objects as go

    points = chart.points
    captions = [escape(say(point.caption)) if point.caption else "" for point in points]
    spans = [point.interval or (point.y, point.y) for point in points]
    figure = go.Figure(
        go.Scatter(
            x=[point.x for point in points],
            y=[point.y for point in points],
            error_y={
                "array": [high - point.y for point, (_, high) in zip(points, spans, strict=True)],
                "arrayminus": [point.y - low for point, (low, _) in zip(points, spans, strict=True)],
                "color": "rgba(138,147,166,0.6)",
                "thickness": 1,
                "visible": any(point.interval for point in points),
            },
            mode="markers+text",
            marker={
                "color": [_COLOURS[point.role] for point in points],
                "symbol": ["star" if point.role == "best" else "circle" for point in points],
                "size": [20 if point.role == "best" else 11 for point in points],
            },
            text=[
                f"<b>{escape(name)}</b><br>{caption}"
                for name, caption in zip(_short_names(points), captions, strict=True)
            ],
            textposition=_label_places(points),
            cliponaxis=False,
            hovertext=[f"{escape(point.name)}<br>{caption}" for point, caption in zip(points, captions, strict=True)],
            hovertemplate="%{hovertext}<br>%{x:,.4~g} · %{y}<extra></extra>",
        )
    )
    places = [point.x for point in points]
    # A budget far from every model would squeeze the points together.
    if chart.budget is not None and min(places) / 2 <= chart.budget <= max(places) * 2:
        places.append(chart.budget)
        label = {"annotation_text": say(Message("budget")), "annotation_position": "top"}
        figure.add_vline(chart.budget, line=_BUDGET_LINE, **label)
    width = max(places) - min(places) or max(places) or 1
    heights = [end for span in spans for end in span]
    height = max(heights) - min(heights) or abs(max(heights)) or 1
    figure.update_xaxes(title=say(chart.x_title), range=[min(places) - 0.25 * width, max(places) + 0.3 * width])
    figure.update_yaxes(
        title=say(chart.y_title),
        range=[min(heights) - 0.2 * height, max(heights) + 0.2 * height],  # room for the labels
        tickformat=".0%" if chart.percent else "",
        hoverformat=".1%" if chart.percent else ".4g",
    )
    return figure


def _short_names(points: Sequence[Point]) -> list[str]:
    """Variants of one model differ only at the end of their names."""
    names = [point.name.split("-") for point in points]
    shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*(name[:-1] for name in names), strict=False))
    start = len(list(shared))
    return [one_line("-".join(name[start:]), 24) for name in names]


def _label_places(points: Sequence[Point]) -> list[str]:
    """A label takes the first corner that no neighbour's has."""
    width = max(point.x for point in points) - min(point.x for point in points)
    height = max(point.y for point in points) - min(point.y for point in points)
    corners = ["top right", "bottom left", "bottom right", "top left"]
    places: list[str] = []
    for point in points:
        taken = [
            place
            for other, place in zip(points, places, strict=False)
            if abs(other.x - point.x) <= 2 * _CROWDED * width and abs(other.y - point.y) <= _CROWDED * height
        ]
        places.append(min(corners, key=taken.count))
    return places
