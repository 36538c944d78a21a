"""What each chart draws, as Plotly series. Where a trace lacks the data, a sentence says what would supply it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from html import escape
from typing import Any, Literal

import numpy as np

from workbench.messages import Message
from workbench.traces.summary import gauge
from workbench.traces.table import DECODE, MIXED, OTHER, PREFILL, Column, Table
from workbench.traces.thinning import BUCKETS, peak_rows, scatter_rows
from workbench.traces.trace import Trace

Axis = Literal["time", "step"]
Series = dict[str, Any]

COLOURS = {PREFILL: "#f08c3a", DECODE: "#4f7cf0", MIXED: "#c765d6", OTHER: "#8a93a6"}
_LANE_COLOURS = ("#2fb08a", "#e05468", "#c9a722", "#3fb3d4", "#c765d6", "#8a93a6")
_MOST_BARS = 40
_MOST_REQUESTS = 150
_PHASE_NAMES = {
    PREFILL: Message("Prefill"),
    DECODE: Message("Decode"),
    MIXED: Message("Mixed"),
    OTHER: Message("Other"),
}
_NO_BATCHES = Message("This needs batches: a profile, or a log with a line for each step.")
_NO_TIMES = Message("This needs step times, as in a profile, vLLM's per-step log or TensorRT-LLM's statistics.")


@dataclass
class Drawing:
    series: list[Series]
    x_title: Message
    y_title: Message
    caption: Message | None = None
    y_axis: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Chart:
    title: Message
    draw: Callable[[Trace, Axis], Drawing | Message]
    zooms: bool = False
    """Its x axis is the trace's own, so that zooming it can narrow the trace."""


def default_axis(trace: Trace) -> Axis:
    """Steps stamped to the second are clearer in their order."""
    return "time" if trace.has_clock and not (trace.coarse_clock and trace.fidelity == "exact") else "step"


def _x_axis(trace: Trace, table: Table, axis: Axis) -> tuple[Column, Message]:
    if table.has("start") and (axis == "time" or (table is trace.samples and len(trace.steps))):
        return table["start"], Message("Seconds")
    if table is trace.samples:
        return table["number"].astype(float), Message("Sample")
    return table["number"].astype(float), Message("Step") if trace.fidelity == "exact" else Message("Logged step")


def _thinned_caption(shown: int, total: int) -> Message | None:
    if shown >= total:
        return None
    return Message(
        "The peaks: {shown:,} of {total:,} points. Narrow the range for finer ones.", shown=shown, total=total
    )


def _line(name: Message | str, colour: str, x: Column, y: Column, *, joined: bool) -> Series:
    line = {"mode": "lines", "line": {"color": colour, "shape": "hv", "width": 1.5}}
    points = {"mode": "markers", "marker": {"color": colour, "size": 5, "opacity": 0.8}}
    return {"type": "scatter", "name": name, "x": x, "y": y, **(line if joined and len(x) > 1 else points)}


def _stacked(trace: Trace, axis: Axis, layers: dict[int, Column], y_title: Message) -> Drawing:
    steps = trace.steps
    x, x_title = _x_axis(trace, steps, axis)
    layers = {phase: np.nan_to_num(values) for phase, values in layers.items() if (values > 0).any()}
    rows = peak_rows(x, *layers.values(), np.sum(list(layers.values()), axis=0))
    caption = _thinned_caption(len(rows), len(steps))
    series = []
    if trace.fidelity != "exact":
        for phase, values in layers.items():
            logged = rows[values[rows] > 0]
            series.append(_line(_PHASE_NAMES[phase], COLOURS[phase], x[logged], values[logged], joined=False))
        caption = caption or Message("Each point is a logged step; those between are unknown.")
        return Drawing(series, x_title, y_title, caption)
    seconds = np.nan_to_num(steps["duration_ms"][rows]) / 1000 if x is steps["start"] else np.ones(len(rows))
    edges, held = _outline(x[rows], seconds, per_bucket=len(layers) + 1 if caption else 0)
    for phase, values in layers.items():
        colour = COLOURS[phase]
        filled = {"stackgroup": "steps", "fillcolor": colour, "line": {"color": colour, "shape": "hv", "width": 0}}
        series.append(_line(_PHASE_NAMES[phase], colour, edges, np.append(values[rows], 0)[held], joined=True) | filled)
    if caption is None and len(steps.lane_rows()) > 1:
        caption = Message("Steps of several ranks are interleaved. Filter to see one.")
    return Drawing(series, x_title, y_title, caption)


def _outline(starts: Column, lengths: Column, per_bucket: int) -> tuple[Column, Column]:
    """Where a step line changes, and the row it shows from there; -1 is nothing. An idle gap stays empty."""
    intervals = np.diff(starts, append=np.inf)
    if per_bucket:
        usual = np.ptp(starts) / BUCKETS
    else:
        usual = np.median(intervals[:-1]) if len(starts) > 1 else lengths[0] or 1
    before_gap = np.flatnonzero(intervals - lengths > 2 * usual)
    edges = np.insert(starts, before_gap + 1, starts[before_gap] + np.maximum(lengths[before_gap], usual))
    # Plotly stacks by x, so no two steps may share one, and a thinned row needs its share of a bucket to be seen.
    nudge = np.arange(len(edges)) * (usual / per_bucket if per_bucket else 1e-6)
    return np.maximum.accumulate(edges - nudge) + nudge, np.insert(np.arange(len(starts)), before_gap + 1, -1)


def _batch_sizes(trace: Trace, axis: Axis) -> Drawing | Message:
    steps = trace.steps
    layers = {
        DECODE: steps["decode_requests"],
        PREFILL: steps["prefill_requests"],
        MIXED: steps["requests"] * np.isnan(steps["prefill_requests"]),
        OTHER: steps["requests"] * (steps["phase"] == OTHER),
    }
    if not (steps["requests"] > 0).any() or not any((values > 0).any() for values in layers.values()):
        return _NO_BATCHES
    return _stacked(trace, axis, layers, Message("Requests"))


def _tokens(trace: Trace, axis: Axis) -> Drawing | Message:
    layers = {DECODE: trace.steps["decode_tokens"], PREFILL: trace.steps["prefill_tokens"]}
    if not any((values > 0).any() for values in layers.values()):
        return Message("This needs token counts for each step, as in vLLM's per-step log or a vLLM V1 capture.")
    return _stacked(trace, axis, layers, Message("Tokens"))


def _distribution(trace: Trace, axis: Axis) -> Drawing | Message:
    sizes = {PREFILL: trace.steps["prefill_requests"], DECODE: trace.steps["decode_requests"]}
    sizes = {phase: values[values >= 1] for phase, values in sizes.items() if (values >= 1).any()}
    if not sizes:
        return _NO_BATCHES
    width = np.ceil(max(values.max() for values in sizes.values()) / _MOST_BARS)
    series = []
    for phase, values in sizes.items():
        counts = np.bincount(((values - 1) // width).astype(int))
        x = np.arange(len(counts)) * width + (width + 1) / 2
        name, marker = _PHASE_NAMES[phase], {"color": COLOURS[phase]}
        series.append({"type": "bar", "name": name, "x": x, "y": counts, "marker": marker})
    y_title = Message("Steps") if trace.fidelity == "exact" else Message("Logged steps")
    return Drawing(series, Message("Requests"), y_title)


def _step_time(trace: Trace, axis: Axis) -> Drawing | Message:
    sizes, times = trace.steps["requests"], trace.steps["duration_ms"]
    series, total = [], 0
    for phase, name in _PHASE_NAMES.items():
        rows = np.flatnonzero((trace.steps["phase"] == phase) & (times > 0))
        total += len(rows)
        rows = rows[scatter_rows(sizes[rows], times[rows])]
        if len(rows):
            series.append(_line(name, COLOURS[phase], sizes[rows], times[rows], joined=False))
    if not series:
        return _NO_TIMES
    drawn = sum(len(one["x"]) for one in series)
    caption = Message("Points that would overlap are drawn once.") if drawn < total else None
    wide = np.nanmax(times) > 30 * times[times > 0].min()
    return Drawing(series, Message("Requests"), Message("Step time, ms"), caption, {"type": "log"} if wide else {})


def _time_by_phase(trace: Trace, axis: Axis) -> Drawing | Message:
    times = np.nan_to_num(trace.steps["duration_ms"])
    if not times.any():
        return _NO_TIMES
    shares = {phase: times[trace.steps["phase"] == phase].sum() / times.sum() for phase in COLOURS}
    bars = {
        "type": "bar",
        "x": [_PHASE_NAMES[phase] for phase in shares],
        "y": list(shares.values()),
        "text": [f"{share:.1%}" for share in shares.values()],
        "marker": {"color": list(COLOURS.values())},
        "hoverinfo": "x+text",
    }
    return Drawing([bars], Message("Phase"), Message("Share of step time"), y_axis={"tickformat": ".0%"})


def _levels(trace: Trace, axis: Axis, table: Table, columns: dict[str, Message], y_title: Message) -> Drawing:
    """Gauges along the trace, a line for each lane. Periodic samples are points, since what lay between is unknown."""
    x, x_title = _x_axis(trace, table, axis)
    joined = trace.fidelity == "exact" or (table is trace.samples and table.has("decoding"))
    lines = [
        (lane, column, present)
        for lane, rows in table.lane_rows().items()
        for column in columns
        if len(present := rows[~np.isnan(table[column][rows])])
    ]
    series, several = [], len({lane for lane, *_ in lines}) > 1
    for place, (lane, column, rows) in enumerate(lines):
        values = table[column][rows]
        kept = peak_rows(x[rows], values, -values, buckets=max(8, BUCKETS // len(lines)))
        name = columns[column]
        if several:
            name = Message("{name} ({lane})", name=name, lane=escape(str(trace.lanes[lane])))
        colour = _LANE_COLOURS[place % len(_LANE_COLOURS)]
        series.append(_line(name, colour, x[rows][kept], values[kept], joined=joined))
    caption = _thinned_caption(sum(len(one["x"]) for one in series), sum(len(rows) for *_, rows in lines))
    return Drawing(series, x_title, y_title, caption)


def _concurrency(trace: Trace, axis: Axis) -> Drawing | Message:
    columns = {"running": Message("Running")}
    if trace.samples.has("decoding"):
        columns = {"waiting_or_prefilling": Message("Waiting or prefilling"), "decoding": Message("Decoding")}
    elif not trace.samples.has("running"):
        return Message("This needs the time at which each request started.")
    return _levels(trace, axis, trace.samples, columns, Message("Requests"))


def _gauge_table(trace: Trace, axis: Axis, name: str) -> Table:
    return trace.steps if axis == "step" and trace.steps.has(name) else gauge(trace, name)


def _queue(trace: Trace, axis: Axis) -> Drawing | Message:
    if not (table := _gauge_table(trace, axis, "waiting")).has("waiting"):
        return Message("This needs queue lengths, as in a raw capture, vLLM's periodic lines or SGLang's log.")
    return _levels(trace, axis, table, {"waiting": Message("Waiting")}, Message("Requests"))


def _cache(trace: Trace, axis: Axis) -> Drawing | Message:
    if (table := _gauge_table(trace, axis, "kv_usage")).has("kv_usage"):
        drawing = _levels(trace, axis, table, {"kv_usage": Message("In use")}, Message("In use"))
        drawing.y_axis = {"tickformat": ".1~%"}
        return drawing
    if trace.samples.has("kv_free_blocks"):
        return _levels(trace, axis, trace.samples, {"kv_free_blocks": Message("Free blocks")}, Message("Free blocks"))
    return Message("This needs KV cache readings, as in kvcache.csv, a raw capture or a vLLM or SGLang log.")


def _waterfall(trace: Trace, axis: Axis) -> Drawing | Message:
    requests = trace.requests.take(~np.isnan(np.fmax(trace.requests["total_ms"], trace.requests["first_token_ms"])))
    if not len(requests):
        return Message("This needs requests: a raw capture, request.csv, a llama-server log or benchmark results.")
    total = len(requests)
    places = np.arange(total, dtype=float)
    requests = requests.take(
        peak_rows(places, requests["first_token_ms"], requests["total_ms"], buckets=_MOST_REQUESTS // 2)
    )
    stages = (
        (Message("Queued"), COLOURS[OTHER], "queue_ms"),
        (Message("To first token"), COLOURS[PREFILL], "first_token_ms"),
        (Message("Decoding") if requests.has("first_token_ms") else Message("Served"), COLOURS[DECODE], "total_ms"),
    )
    names = [escape(trace.texts[int(label)][:80]) for label in requests["label"]]
    arrived, reached, series = np.nan_to_num(requests["start"]), np.zeros(len(requests)), []
    for name, colour, column in stages:
        if requests.has(column):
            end = np.fmax(requests[column] / 1000, reached)
            bars = {"x": end - reached, "base": arrived + reached, "y": np.arange(1, len(requests) + 1)}
            look = {"name": name, "hovertext": names, "marker": {"color": colour, "line": {"width": 0}}}
            series.append({"type": "bar", "orientation": "h", **bars, **look})
            reached = end
    x_title = Message("Seconds") if requests.has("start") else Message("Seconds from each request's start")
    return Drawing(
        series, x_title, Message("Request"), _thinned_caption(len(requests), total), {"autorange": "reversed"}
    )


CHARTS = {
    "batch_sizes": Chart(Message("Batch size"), _batch_sizes, zooms=True),
    "concurrency": Chart(Message("Concurrency, not batches"), _concurrency, zooms=True),
    "distribution": Chart(Message("How often each batch size ran"), _distribution),
    "tokens": Chart(Message("Tokens per step"), _tokens, zooms=True),
    "step_time": Chart(Message("Step time against batch size"), _step_time),
    "time_by_phase": Chart(Message("Share of time by phase"), _time_by_phase),
    "queue": Chart(Message("Queue length"), _queue, zooms=True),
    "kv_cache": Chart(Message("KV cache"), _cache, zooms=True),
    "waterfall": Chart(Message("Request waterfall"), _waterfall),
}
