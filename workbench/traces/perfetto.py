"""A trace as Chrome trace JSON, which Perfetto and chrome://tracing open. Each scheduler is a process there."""

import heapq
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import msgspec
import numpy as np

from workbench.traces.breakdown import moments
from workbench.traces.request_rows import request_rows, slowest_first
from workbench.traces.summary import gauge, queue_readings
from workbench.traces.table import PHASES, Column, Table, plain_values
from workbench.traces.trace import Trace

Event = dict[str, Any]

_STEP_FIGURES = ("requests", "prefill_requests", "decode_requests", "prefill_tokens", "decode_tokens")
_GAUGES = ("running", "decoding", "waiting", "kv_usage", "kv_free_blocks")
_STEP_TRACK = 1
_UNTIMED_STEP_MS = 1
_EVENTS_AT_ONCE = 20_000


def chrome_trace(trace: Trace, before: Trace | None = None) -> bytes:
    """Steps, gauges and requests. What has no start time is laid end to end, on a track whose name says so."""
    sides = [("Before: ", before), ("After: ", trace)] if before else [("", trace)]
    process_ids, blocks = count(1), []
    for side, one in sides:
        events = _events(one, side, [next(process_ids) for _ in one.lanes])
        while block := list(islice(events, _EVENTS_AT_ONCE)):
            blocks.append(msgspec.json.encode(block)[1:-1])
    return b'{"displayTimeUnit":"ms","traceEvents":[%b]}' % b",".join(blocks)


def _events(trace: Trace, side: str, pids: list[int]) -> Iterator[Event]:
    for pid, server in zip(pids, trace.lanes, strict=True):
        name = f"{side}{trace.name} {server}".strip().encode(errors="replace").decode()
        yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
    for lane, rows in trace.steps.lane_rows().items():
        yield from _steps(trace.steps.take(rows), pids[lane], trace.fidelity == "exact")
    queue = queue_readings(trace, gauge(trace, "waiting"))
    for table in (trace.steps, trace.samples):
        for name in _GAUGES:
            if name not in table.columns or (name == "waiting" and table is not queue):
                continue
            rows = np.flatnonzero(~np.isnan(table["start"] + table[name]))
            columns = (table["lane"][rows], _microseconds(table["start"][rows]), table[name][rows])
            for lane, time, value in zip(*map(plain_values, columns), strict=True):
                yield {"ph": "C", "name": name, "pid": pids[lane], "tid": 0, "ts": time, "args": {"value": value}}
    yield from _requests(trace, pids)


def _microseconds(seconds: Column) -> Column:
    return (seconds * 1e6).round()


def _track_name(pid: int, track: int, name: str) -> Event:
    return {"ph": "M", "name": "thread_name", "pid": pid, "tid": track, "args": {"name": name}}


def _steps(steps: Table, pid: int, exact: bool) -> Iterator[Event]:
    name, starts, lengths = "Steps" if exact else "Logged steps", steps["start"], steps["duration_ms"] / 1000
    if np.isnan(starts).any():
        room = np.nan_to_num(lengths, nan=_UNTIMED_STEP_MS / 1000)
        name, starts = f"{name}, in order (no start times)", np.cumsum(room) - room
    yield _track_name(pid, _STEP_TRACK, name)
    starts = _microseconds(starts)
    # Perfetto drops a slice that overlaps the next without holding it. `duration_ms` keeps the true length.
    lengths = np.minimum(_microseconds(lengths), np.diff(starts, append=np.inf))
    names = ("step", "duration_ms", *_STEP_FIGURES)
    columns = (steps["phase"], starts, lengths, steps["number"], *(steps[name] for name in names[1:]))
    for phase, start, length, *figures in zip(*map(plain_values, columns), strict=True):
        shape = {"ph": "i", "s": "t"} if length is None else {"ph": "X", "dur": length}
        args = {name: value for name, value in zip(names, figures, strict=True) if value is not None}
        yield {**shape, "name": PHASES[phase], "cat": "step", "pid": pid, "tid": _STEP_TRACK, "ts": start, "args": args}


def _requests(trace: Trace, pids: list[int]) -> Iterator[Event]:
    """Each request with its stages under it, on the first track that is free when it arrives."""
    requests, rows = slowest_first(trace), request_rows(trace)
    title = "Requests" if requests.has("start") else "Requests, in order (no start times)"
    if not requests.has("start"):
        order = np.argsort(requests["number"])
        room = np.nan_to_num(np.fmax(requests["total_ms"], requests["first_token_ms"]))[order] / 1000
        requests["start"][order] = np.cumsum(room) - room
    edges = _microseconds(np.column_stack([requests["start"], *moments(requests)]))
    busy_until: dict[int, list[tuple[float, int]]] = {pid: [] for pid in pids}
    for place in np.argsort(edges[:, 0], kind="stable").tolist():
        arrived, admitted, first_token, ended = plain_values(edges[place])
        if arrived is None:
            continue
        pid, row = pids[requests["lane"][place]], rows[place]
        tracks, ended = busy_until[pid], arrived if ended is None else ended
        if tracks and tracks[0][0] <= arrived:
            track = heapq.heappop(tracks)[1]
        else:
            track = _STEP_TRACK + 1 + len(tracks)
            yield _track_name(pid, track, title)
        heapq.heappush(tracks, (ended, track))
        where = {"ph": "X", "cat": "request", "pid": pid, "tid": track}
        args = {name: value for name, value in row.items() if value not in (None, "")}
        yield {**where, "name": f"request {row['request']}", "ts": arrived, "dur": ended - arrived, "args": args}
        reading = "waiting or prefilling" if row["prefill_ms"] is None else "prefilling"
        stages = (("queued", arrived, admitted), (reading, admitted, first_token), ("decoding", first_token, ended))
        for name, begin, end in stages:
            if begin is not None and end is not None and begin < min(end, ended):
                yield {**where, "name": name, "ts": begin, "dur": min(end, ended) - begin}
