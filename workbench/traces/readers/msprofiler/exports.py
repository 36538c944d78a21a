"""The rows of msServiceProfiler's exports: batches, requests, the KV cache, and the early dump of all events."""

from collections.abc import Sequence
from math import isnan, nan

import numpy as np

from workbench.traces.readers.msprofiler.events import (
    EVENT,
    EXECUTION,
    MEMBERS,
    SCHEDULING,
    Event,
    decode_literal,
    decode_message,
    id_of,
)
from workbench.traces.readers.msprofiler.process import Processes
from workbench.traces.readers.msprofiler.raw import host_and_pid
from workbench.traces.readers.msprofiler.sheets import Sheet
from workbench.traces.recorder import Recorder
from workbench.traces.table import Request, Sample

Row = Sequence[object]

_SPAN_NAMES = {name.lower(): name for name in (*SCHEDULING, *EXECUTION)}


def add_batch(sheet: Sheet, row: Row, place: int, processes: Processes) -> None:
    """The export's own prefill and decode sizes are not used: they take every later chunk of a prompt for decode."""
    written = (sheet.text(row, "name") or "") if "name" in sheet else SCHEDULING[0]
    if not written.isidentifier():
        raise ValueError(written)
    processes.unnamed = "name" not in sheet
    start = sheet.moment(row, "start_datetime", "start_time")
    if not (name := _SPAN_NAMES.get(written.lower())):
        return
    duration = sheet.seconds(row, "during_time")
    if isnan(duration) and ("end_time" in sheet or "end_datetime" in sheet):
        duration = sheet.moment(row, "end_datetime", "end_time") - start
    start = place * 1000.0 if isnan(start) else start  # rows still give the order
    event = Event(batch_type=sheet.text(row, "batch_type"), dp_rank=sheet.text(row, "dp_rank"))
    if members := sheet.text(row, "res_list"):
        event.rid = decode_literal(members, MEMBERS)
    else:
        event.size = sheet.number(row, "batch_size")
    origin = sheet.text(row, "prof_id") or ""
    host, pid = host_and_pid(origin)
    host, pid = host or sheet.text(row, "hostname") or "", pid or sheet.text(row, "pid") or origin
    total, used = sheet.number(row, "total_blocks"), sheet.number(row, "used_blocks")
    if total and used and used > total:
        raise ValueError(used)
    processes.add(host, pid, name, start, start + duration, event)
    if total:
        status = Event(total_blocks=total, used_blocks=used, free_blocks=sheet.number(row, "free_blocks"))
        processes.add(host, pid, "KVCacheStatus", start, start, status)


def add_dumped_event(sheet: Sheet, row: Row, place: int, processes: Processes) -> None:
    message = sheet.text(row, "message") or "{}"
    event = decode_message(message.encode()) if message.lstrip("{").startswith("^") else decode_literal(message, EVENT)
    start, duration = sheet.moment(row, "start_time"), sheet.seconds(row, "during_time", unit=1e-6)
    if isnan(duration):
        duration = sheet.moment(row, "end_time") - start if sheet.text(row, "end_time") else 0
    start = place * 1000.0 if isnan(start) else start
    event.batch_type = event.batch_type or sheet.text(row, "batch_type")
    host, pid = sheet.text(row, "hostname") or "", sheet.text(row, "pid") or ""
    processes.add(host, pid, event.name or sheet.text(row, "name") or "", start, start + duration, event)


def add_request(sheet: Sheet, row: Row, lane: int, recorder: Recorder) -> None:
    start = sheet.moment(row, "start_datetime", "start_time_httpreq", "start_time")
    durations = ("queue_wait_time", "first_token_latency", "execution_time")
    queue, first_token, total = (sheet.seconds(row, name) * 1000 for name in durations)
    prompt, output = (
        _number(sheet, row, f"{side}_token_size", f"{side}tokensize", f"{side}tokensize=") for side in ("recv", "reply")
    )
    if (name := sheet.text(row, "http_rid")) is None:
        raise ValueError(row)
    hit_rate = _number(sheet, row, "cache_hit_rate")
    cached = float(np.round(prompt * (hit_rate / 100 if hit_rate > 1 else hit_rate)))
    times = start, queue, first_token or nan, total
    recorder.requests.add(Request(lane, recorder.text(id_of(name)), *times, prompt, output, not total > 0, cached))


def add_cache_status(sheet: Sheet, row: Row, lane: int, recorder: Recorder) -> None:
    start = sheet.moment(row, "start_datetime", "start_time", "timestamp")
    total, usage = _number(sheet, row, "total_blocks"), _number(sheet, row, "kvcache_usage_rate")
    # Where no total was recorded the exporter writes a usage of 0, which is not a measurement.
    if not (total > 0 or usage > 0):
        usage = nan
    free = _number(sheet, row, "free_blocks", "device_kvcache_left")
    recorder.samples.add(Sample(lane, start, kv_usage=usage / 100 if usage > 1 else usage, kv_free_blocks=free))


def _number(sheet: Sheet, row: Row, *names: str) -> float:
    return next((value for name in names if (value := sheet.number(row, name)) is not None), nan)
