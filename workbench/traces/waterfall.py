"""The chart with a bar for each request, divided into its stages."""

from html import escape

import numpy as np

from workbench.messages import Message
from workbench.traces.drawing import COLOURS, Axis, Drawing, thinned_caption, tooltip
from workbench.traces.table import DECODE, ENCODE, OTHER, PREFILL
from workbench.traces.thinning import peak_rows
from workbench.traces.trace import Trace

_MOST_REQUESTS = 150


def waterfall(trace: Trace, axis: Axis) -> Drawing | Message:
    requests = trace.requests.take(~np.isnan(np.fmax(trace.requests["total_ms"], trace.requests["first_token_ms"])))
    if not len(requests):
        return Message("This needs requests: a raw capture, request.csv, a llama-server log or benchmark results.")
    total = len(requests)
    places = np.arange(total, dtype=float)
    requests = requests.take(
        peak_rows(places, requests["first_token_ms"], requests["total_ms"], buckets=_MOST_REQUESTS // 2)
    )
    encoded = np.nan_to_num(requests["queue_ms"]) + requests["encode_ms"]
    last_stage = Message("Decoding") if requests.has("first_token_ms") else Message("Served")
    stages = (
        (Message("Queued"), COLOURS[OTHER], requests["queue_ms"]),
        (Message("Encoding pictures"), COLOURS[ENCODE], encoded),
        (Message("To first token"), COLOURS[PREFILL], requests["first_token_ms"]),
        (last_stage, COLOURS[DECODE], requests["total_ms"]),
    )
    figures = {
        Message("Total, ms"): requests["total_ms"],
        Message("Prompt tokens"): np.fmax(
            requests["prompt_tokens"], requests["prefilled_tokens"] + requests["cached_tokens"]
        ),
        Message("Cached tokens"): requests["cached_tokens"],
        Message("Output tokens"): requests["output_tokens"],
    }
    names = [escape(trace.texts[int(label)][:80]) for label in requests["label"]]
    arrived, reached, series = np.nan_to_num(requests["start"]), np.zeros(len(requests)), []
    for name, colour, end_ms in stages:
        if not np.isnan(end_ms).all():
            end = np.fmax(end_ms / 1000, reached)
            bars = {"x": end - reached, "base": arrived + reached, "y": np.arange(1, len(requests) + 1)}
            look = {"name": name, "hovertext": names, "marker": {"color": colour, "line": {"width": 0}}}
            hover = tooltip({Message("{stage}, ms", stage=name): (end - reached) * 1000, **figures})
            series.append({"type": "bar", "orientation": "h", **bars, **look, **hover})
            reached = end
    x_title = Message("Seconds") if requests.has("start") else Message("Seconds from each request's start")
    caption = thinned_caption(len(requests), total)
    x_kind: Axis | None = "time" if requests.has("start") else None
    return Drawing(series, x_title, Message("Request"), caption, {"autorange": "reversed"}, x_kind)
