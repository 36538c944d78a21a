"""The table of requests, slowest first: as plain values, and as labelled text for people."""

from operator import itemgetter
from typing import Any

import numpy as np

from workbench.core import tables
from workbench.core.formatting import MISSING
from workbench.messages import Message
from workbench.traces.breakdown import decode_ms
from workbench.traces.causes import CAUSES, elapsed_ms, main_causes
from workbench.traces.table import Column, Table, plain_values
from workbench.traces.trace import Trace

Row = dict[str, Any]

EXPLANATION = Message(
    "The main cause is the largest part of a request's time. Queued: it waited for room to run. Cache miss: it "
    "reused almost nothing of an earlier, long prompt. Stalled: its steps were reading other prompts. Pushed out: it "
    "lost its cache to other requests. A dash means that the trace cannot tell."
)
_HEADINGS = {
    "total_ms": Message("Total, ms"),
    "first_token_ms": Message("First token, ms"),
    "queue_ms": Message("Queue, ms"),
    "encode_ms": Message("Pictures, ms"),
    "prefill_ms": Message("Prefill, ms"),
    "prompt_tokens": Message("Prompt tokens"),
    "cached_tokens": Message("Cached tokens"),
    "decode_ms": Message("Decode, ms"),
    "output_tokens": Message("Output tokens"),
    "per_token_ms": Message("ms per token"),
    "stalled_ms": Message("Stalled, ms"),
    "pushed_out_ms": Message("Pushed out, ms"),
}


def slowest_first(trace: Trace, limit: int | None = None) -> Table:
    return trace.requests.take(np.argsort(-elapsed_ms(trace.requests), kind="stable")[:limit])


def request_columns(trace: Trace, limit: int | None = None) -> dict[str, Column]:
    requests = slowest_first(trace, limit)
    lanes = np.array(trace.lanes, dtype=object).reshape(-1, 4)[requests["lane"]]
    stalls = requests["prefill_stalled_ms"], requests["decode_stalled_ms"]
    later_tokens = np.where(requests["output_tokens"] > 1, requests["output_tokens"] - 1, np.nan)
    times = {
        **{name: requests[name] for name in ("total_ms", "first_token_ms", "queue_ms", "encode_ms", "prefill_ms")},
        "decode_ms": decode_ms(requests),
        "per_token_ms": decode_ms(requests) / later_tokens,
        "stalled_ms": np.where(np.isnan(np.fmax(*stalls)), np.nan, np.nansum(stalls, axis=0)),
        "pushed_out_ms": requests["pushed_out_ms"],
    }
    return {
        "request": np.array(trace.texts, dtype=object)[requests["label"].astype(int)],
        **dict(zip(("host", "process", "rank"), lanes.T, strict=False)),
        "start_s": requests["start"],
        **{name: values.round(3) for name, values in times.items()},
        # llama-server's own count leaves out what was cached.
        "prompt_tokens": np.fmax(requests["prompt_tokens"], requests["prefilled_tokens"] + requests["cached_tokens"]),
        **{
            name: requests[name] for name in ("cached_tokens", "output_tokens", "pushed_out", "first_step", "last_step")
        },
        "finished": requests["unfinished"] == 0,
        "cause": np.array(main_causes(requests), dtype=object),
    }


def request_rows(trace: Trace, limit: int | None = None) -> list[Row]:
    """What the trace cannot tell is None."""
    columns = request_columns(trace, limit)
    return [dict(zip(columns, row, strict=True)) for row in zip(*map(plain_values, columns.values()), strict=True)]


def request_table(trace: Trace, limit: int) -> tables.Table:
    """Columns that the trace has nothing for are left out, but for the cause."""
    rows = request_rows(trace, limit)
    servers = [" ".join(filter(None, (row["host"], row["process"], row["rank"]))) for row in rows]
    for row, server in zip(rows, servers, strict=True):
        row["server"] = server if len(set(servers)) > 1 else None
    figures = tables.table_of(
        rows,
        [
            (Message("Server"), itemgetter("server")),
            *((heading, itemgetter(name)) for name, heading in _HEADINGS.items()),
            (Message("Outcome"), lambda row: "" if row["finished"] else Message("failed or unfinished")),
        ],
    )
    return tables.Table(
        [Message("Request"), Message("Main cause"), *figures.header],
        [
            [row["request"][:80], CAUSES[row["cause"]].name if row["cause"] else MISSING, *cells]
            for row, cells in zip(rows, figures.rows, strict=True)
        ],
    )


def table_title(trace: Trace, limit: int) -> Message:
    if len(trace.requests) <= limit:
        return Message("Requests, slowest first")
    return Message("The slowest {shown:,} of {total:,} requests", shown=limit, total=len(trace.requests))
