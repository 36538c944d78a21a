"""The workbench's own step log, as `/trace` serves it."""

from math import nan

import msgspec

from workbench.core import steplog
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.traces.concurrency import add_queue_lengths
from workbench.traces.readers.context import Reading
from workbench.traces.recorder import Recorder
from workbench.traces.sources import Source
from workbench.traces.table import ENCODE, Request, Step
from workbench.traces.trace import Lane


class _Version(msgspec.Struct):
    version: int = steplog.VERSION


def recognises(head: bytes) -> bool:
    first_line = head.lstrip().partition(b"\n")[0]
    return first_line.startswith(b"{") and f'"{steplog.FORMAT}"'.encode() in first_line


def read(source: Source, reading: Reading) -> None:
    recorder = reading.recorder("workbench", source)
    lane = recorder.lane(source, Lane())
    decoder = msgspec.json.Decoder(steplog.Step | steplog.RequestRecord)
    with source.open_text() as text:
        lines = filter(str.strip, text)
        header = _read_header(next(lines, ""), source.name)
        for line in lines:
            try:
                _record(decoder.decode(line), header, recorder, lane)
            except (ValueError, OverflowError, RecursionError):
                if line.endswith("\n"):
                    recorder.unreadable[source.name] += 1
                else:
                    source.cut_off = True
    # A step counts only the requests that it had no room for, and misses those that arrived while it ran.
    requests = recorder.requests.table()
    add_queue_lengths(requests.take(requests["lane"] == lane), recorder.samples)
    if header.dropped_steps:
        recorder.note(Message("Older steps that the log no longer held: {count:,}.", count=header.dropped_steps))
    if not (recorder or recorder.unreadable or source.cut_off):
        raise WorkbenchError("{name} holds no steps yet. Send the model a message first.", name=source.name)


def _read_header(line: str, name: str) -> steplog.Header:
    try:
        # The version comes first, since a later one may change any other field.
        if (version := msgspec.json.decode(line, type=_Version).version) > steplog.VERSION:
            raise WorkbenchError(
                "{name} is a version {version} step log, from a newer release. Upgrade the workbench.",
                name=name,
                version=version,
            )
        return msgspec.json.decode(line, type=steplog.Header)
    except (ValueError, RecursionError) as error:
        raise WorkbenchError("The first line of {name} is damaged. Download the log again.", name=name) from error


def _record(
    record: steplog.Step | steplog.RequestRecord, header: steplog.Header, recorder: Recorder, lane: int
) -> None:
    if isinstance(record, steplog.RequestRecord):
        recorder.requests.add(_request(record, lane, recorder.text(str(record.id))))
        return
    # The rest of the cache is prefixes, which are given up when room is needed.
    usage = record.active_cache_tokens / header.cache_capacity if header.cache_capacity else nan
    if record.encoded_tiles:
        step = Step(lane, ENCODE, recorder.text(f"{record.encoded_tiles} tiles"), record.start, record.seconds * 1000)
        no_batch = dict.fromkeys(
            ("requests", "prefill_requests", "decode_requests", "prefill_tokens", "decode_tokens"), 0
        )
        recorder.steps.add(step._replace(waiting=record.waiting, kv_usage=usage, **no_batch))
    else:
        recorder.batch(
            lane,
            "",
            record.prefill_requests,
            record.decode_requests,
            start=record.start,
            duration_ms=record.seconds * 1000,
            prefill_tokens=record.prefill_tokens,
            decode_tokens=record.decode_tokens,
            waiting=record.waiting,
            kv_usage=usage,
        )


def _request(record: steplog.RequestRecord, lane: int, label: int) -> Request:
    queue, first_token, total = (
        nan if moment is None else (moment - record.arrived) * 1000
        for moment in (record.started, record.first_token, record.ended)
    )
    return Request(
        lane,
        label,
        record.arrived,
        total if record.started is None and record.finish_reason == "cancelled" else queue,
        first_token,
        total,
        record.prompt_tokens,
        record.completion_tokens,
        unfinished=record.finish_reason in ("error", "cancelled"),
        cached_tokens=nan if record.started is None else record.cached_tokens,
        encode_ms=record.encode_seconds * 1000 or nan,
        decode_stalled_ms=record.stalled_seconds * 1000 or nan,
        pushed_out=record.pushed_out,
        pushed_out_ms=record.pushed_out_seconds * 1000 or nan,
    )
