"""What each chart draws, as Plotly series. Where a trace lacks the data, a sentence says what would supply it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from html import escape

import numpy as np

from workbench.messages import Message
from workbench.traces.drawing import COLOURS, Axis, Drawing, Series, thinned_caption, tooltip
from workbench.traces.summary import gauge, queue_readings
from workbench.traces.table import DECODE, ENCODE, MIXED, OTHER, PREFILL, Column, Table
from workbench.traces.thinning import BUCKETS, peak_rows, scatter_rows
from workbench.traces.trace import Trace
from workbench.traces.waterfall import waterfall

_LANE_COLOURS = ("#2fb08a", "#e05468", "#c9a722", "#3fb3d4", "#c765d6", "#8a93a6")
_MOST_BARS = 40
_PHASE_NAMES = {
    PREFILL: Message("Prefill"),
    DECODE: Message("Decode"),
    MIXED: Message("Mixed"),
    OTHER: Message("Other"),
    ENCODE: Message("Encoding pictures"),
}
_NO_BATCHES = Message("This needs batches: a profile, or a log with a line for each step.")
_NO_TIMES = Message("This needs step times, as in a profile, vLLM's per-step log or TensorRT-LLM's statistics.")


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


def _x_kind(table: Table, x: Column, trace: Trace) -> Axis | None:
    if x is table["start"]:
        return "time"
    return "step" if table is trace.steps else None


def _step_tooltip(steps: Table, rows: Column) -> Series:
    columns = {
        Message("Step"): "number",
        Message("Step time, ms"): "duration_ms",
        Message("Requests prefilling"): "prefill_requests",
        Message("Prefill tokens"): "prefill_tokens",
        Message("Requests decoding"): "decode_requests",
        Message("Decode tokens"): "decode_tokens",
    }
    return tooltip({label: steps[name][rows].astype(float) for label, name in columns.items()})


def _line(name: Message | str, colour: str, x: Column, y: Column, *, joined: bool) -> Series:
    line = {"mode": "lines", "line": {"color": colour, "shape": "hv", "width": 1.5}}
    points = {"mode": "markers", "marker": {"color": colour, "size": 5, "opacity": 0.8}}
    return {"type": "scatter", "name": name, "x": x, "y": y, **(line if joined and len(x) > 1 else points)}


def _stacked(trace: Trace, axis: Axis, layers: dict[int, Column], y_title: Message) -> Drawing:
    steps = trace.steps
    x, x_title = _x_axis(trace, steps, axis)
    layers = {phase: np.nan_to_num(values) for phase, values in layers.items() if (values > 0).any()}
    rows = peak_rows(x, *layers.values(), np.sum(list(layers.values()), axis=0))
    caption = thinned_caption(len(rows), len(steps))
    series = []
    if trace.fidelity != "exact":
        for phase, values in layers.items():
            logged = rows[values[rows] > 0]
            points = _line(_PHASE_NAMES[phase], COLOURS[phase], x[logged], values[logged], joined=False)
            series.append(points | _step_tooltip(steps, logged))
        caption = caption or Message("Each point is a logged step; those between are unknown.")
        return Drawing(series, x_title, y_title, caption, x_kind=_x_kind(steps, x, trace))
    seconds = np.nan_to_num(steps["duration_ms"][rows]) / 1000 if x is steps["start"] else np.ones(len(rows))
    edges, held = _outline(x[rows], seconds, per_bucket=len(layers) + 1 if caption else 0)
    for phase, values in layers.items():
        colour = COLOURS[phase]
        filled = {
            "hoverinfo": "skip",
            "stackgroup": "steps",
            "fillcolor": colour,
            "line": {"color": colour, "shape": "hv", "width": 0},
        }
        series.append(_line(_PHASE_NAMES[phase], colour, edges, np.append(values[rows], 0)[held], joined=True) | filled)
    # The top layer's tooltip speaks for the whole step. Where a gap begins, that is the step which has just ended.
    series[-1] |= {"hoverinfo": "all", **_step_tooltip(steps, rows[np.maximum.accumulate(held)])}
    if caption is None and len(steps.lane_rows()) > 1:
        caption = Message("Steps of several ranks are interleaved. Filter to see one.")
    return Drawing(series, x_title, y_title, caption, x_kind=_x_kind(steps, x, trace))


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
        ENCODE: (steps["phase"] == ENCODE).astype(float),  # one request's picture
    }
    if not (steps["requests"] > 0).any() or not any((values > 0).any() for values in layers.values()):
        return _NO_BATCHES
    return replace(_stacked(trace, axis, layers, Message("Requests")), flat=_one_at_a_time(trace))


def _one_at_a_time(trace: Trace) -> bool:
    return not (trace.steps["requests"] > 1).any()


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
    return Drawing(series, Message("Requests in the step"), y_title, flat=_one_at_a_time(trace))


def _step_time(trace: Trace, axis: Axis) -> Drawing | Message:
    sizes, times = trace.steps["requests"], trace.steps["duration_ms"]
    series, total = [], 0
    for phase, name in _PHASE_NAMES.items():
        rows = np.flatnonzero((trace.steps["phase"] == phase) & (times > 0))
        total += len(rows)
        rows = rows[scatter_rows(sizes[rows], times[rows])]
        if len(rows):
            series.append(
                _line(name, COLOURS[phase], sizes[rows], times[rows], joined=False) | _step_tooltip(trace.steps, rows)
            )
    if not series:
        return _NO_TIMES
    drawn = sum(len(one["x"]) for one in series)
    caption = Message("Points that would overlap are drawn once.") if drawn < total else None
    wide = np.nanmax(times) > 30 * times[times > 0].min()
    titles = Message("Requests in the step"), Message("Step time, ms")
    return Drawing(series, *titles, caption, {"type": "log"} if wide else {}, flat=_one_at_a_time(trace))


def _time_by_phase(trace: Trace, axis: Axis) -> Drawing | Message:
    times = np.nan_to_num(trace.steps["duration_ms"])
    if not times.any():
        return _NO_TIMES
    rows = {phase: trace.steps["phase"] == phase for phase in COLOURS}
    rows = {phase: mask for phase, mask in rows.items() if phase != ENCODE or mask.any()}
    shares = {phase: times[mask].sum() / times.sum() for phase, mask in rows.items()}
    tokens = np.nansum([trace.steps["prefill_tokens"], trace.steps["decode_tokens"]], axis=0)
    figures = {Message("Total, ms"): times, Message("Steps"): np.ones(len(times))}
    figures |= {Message("Tokens"): tokens} if tokens.any() else {}
    bars = {
        "type": "bar",
        "x": [_PHASE_NAMES[phase] for phase in shares],
        "y": list(shares.values()),
        "text": [f"{share:.1%}" for share in shares.values()],
        "marker": {"color": [COLOURS[phase] for phase in shares]},
        **tooltip(
            {label: np.array([values[mask].sum() for mask in rows.values()]) for label, values in figures.items()}
        ),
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
    caption = thinned_caption(sum(len(one["x"]) for one in series), sum(len(rows) for *_, rows in lines))
    flat = not any((one["y"] > 0).any() for one in series)
    return Drawing(series, x_title, y_title, caption, x_kind=_x_kind(table, x, trace), flat=flat)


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
    table = queue_readings(trace, _gauge_table(trace, axis, "waiting"))
    if not table.has("waiting"):
        return Message("This needs queue lengths, as in a raw capture, vLLM's periodic lines or SGLang's log.")
    return _levels(trace, axis, table, {"waiting": Message("Waiting")}, Message("Requests"))


def _cache(trace: Trace, axis: Axis) -> Drawing | Message:
    if (table := _gauge_table(trace, axis, "kv_usage")).has("kv_usage"):
        drawing = _levels(trace, axis, table, {"kv_usage": Message("In use")}, Message("In use"))
        if table is trace.steps and table.has("kv_pool"):
            drawing.caption = drawing.caption or Message("The cache has several pools. Each point is the fullest one.")
        drawing.y_axis = {"tickformat": ".1~%"}
        return drawing
    if trace.samples.has("kv_free_blocks"):
        return _levels(trace, axis, trace.samples, {"kv_free_blocks": Message("Free blocks")}, Message("Free blocks"))
    return Message("This needs KV cache readings, as in kvcache.csv, a raw capture or a vLLM or SGLang log.")


CHARTS = {
    "batch_sizes": Chart(Message("Batch size, in requests"), _batch_sizes, zooms=True),
    "concurrency": Chart(Message("Concurrency, not batches"), _concurrency, zooms=True),
    "waterfall": Chart(Message("Request waterfall"), waterfall),
    "distribution": Chart(Message("How often each batch size ran"), _distribution),
    "tokens": Chart(Message("Tokens per step"), _tokens, zooms=True),
    "step_time": Chart(Message("Step time against batch size"), _step_time),
    "time_by_phase": Chart(Message("Share of time by phase"), _time_by_phase),
    "queue": Chart(Message("Queue length"), _queue, zooms=True),
    "kv_cache": Chart(Message("KV cache"), _cache, zooms=True),
}
