"""TensorRT-LLM's iteration statistics: the JSON of /metrics, and the lines of `print_iter_log`."""

import re
from math import nan

import msgspec

from workbench.messages import Message
from workbench.traces.readers.clock import StartEstimator, parse_stamp
from workbench.traces.readers.context import Reading
from workbench.traces.readers.jsonstream import ObjectStream
from workbench.traces.readers.servers import Log
from workbench.traces.sources import Source
from workbench.traces.trace import Lane

MARKS = ("num_scheduled_requests",)

_PAIR = re.compile(r"\b(\w{1,40})'?\s?[:=] ?(\d+(?:\.\d+)?(?:e-?\d+)?)(s\b)?")


class _Batching(msgspec.Struct, rename="camel"):
    num_context_requests: float
    num_gen_requests: float | None = None
    num_scheduled_requests: float = nan
    num_ctx_tokens: float = nan


class _Cache(msgspec.Struct, rename="camel"):
    used_num_blocks: float = nan
    max_num_blocks: float = nan


class _Record(msgspec.Struct, rename="camel"):
    iter: int | None = None
    timestamp: str = ""
    latency_ms: float = msgspec.field(default=nan, name="iterLatencyMS")
    num_queued_requests: float = nan
    attention_dp_rank: int | None = None
    inflight_batching_stats: _Batching | None = None
    static_batching_stats: _Batching | None = None
    kv_cache_stats: _Cache | None = None


def recognises(head: bytes) -> bool:
    return head.lstrip().startswith((b"{", b"[")) and b'BatchingStats"' in head


def read(source: Source, reading: Reading) -> None:
    recorder = reading.recorder("tensorrt-llm", source)
    stream = ObjectStream(source, _Record)
    seen: set[tuple[object, ...]] = set()
    for record in (record for records in stream for record in records):
        if not (batching := record.inflight_batching_stats or record.static_batching_stats):
            stream.unreadable += 1
            continue
        # Polls of /metrics can overlap.
        key = record.attention_dp_rank, record.iter, record.timestamp
        if record.iter is not None and key in seen:
            continue
        seen.add(key)
        prefill, decode = batching.num_context_requests, batching.num_gen_requests
        cache = record.kv_cache_stats or _Cache()
        recorder.coarse_clock |= record.timestamp[-3:-2] == ":"
        recorder.batch(
            recorder.lane(source, Lane(rank="" if record.attention_dp_rank is None else str(record.attention_dp_rank))),
            "",
            prefill,
            batching.num_scheduled_requests - prefill if decode is None else decode,
            start=parse_stamp(record.timestamp, month_first=True),
            duration_ms=record.latency_ms,
            prefill_tokens=batching.num_ctx_tokens,
            waiting=record.num_queued_requests,
            kv_usage=cache.used_num_blocks / cache.max_num_blocks if cache.max_num_blocks else nan,
        )
    if stream.unreadable:
        recorder.unreadable[source.name] += stream.unreadable


class Parser:
    def __init__(self, log: Log, server: Lane) -> None:
        self._recorder, self._source, self._server = log.recorder, log.source, server
        self._estimator = StartEstimator()

    def feed(self, line: str) -> None:
        values = {key: float(value) * (1000 if seconds else 1) for key, value, seconds in _PAIR.findall(line)}
        prefill = values.get("num_ctx_requests", 0) if "states = {}" in line else values["num_ctx_requests"]
        rank = values.get("global_rank", values.get("rank"))
        lane = self._recorder.lane(self._source, self._server._replace(rank="" if rank is None else f"{rank:.0f}"))
        self._recorder.replicas[lane] = ""
        stamp = parse_stamp(line.partition("timestamp")[2], month_first=True)
        duration = values.get("host_step_time", values.get("elapsed_time", nan))
        self._recorder.batch(
            lane,
            "",
            prefill,
            values["num_scheduled_requests"] - prefill,
            start=self._estimator.start(lane, stamp, duration),
            duration_ms=duration,
            prefill_tokens=values.get("num_ctx_tokens", nan),
            decode_tokens=values.get("num_generation_tokens", nan),
            kv_usage=values.get("kv_cache_util", nan),
        )

    def close(self) -> None:
        self._recorder.coarse_clock = True
        self._recorder.note(Message("TensorRT-LLM's decode tokens include padding; its request counts do not."))
