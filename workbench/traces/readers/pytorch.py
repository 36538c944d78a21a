"""PyTorch profiler traces. They reach gigabytes, so only the events that name a step are ever decoded."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from math import inf, nan
from typing import Any, NamedTuple

from workbench.messages import Message
from workbench.traces.readers.annotations import APPROXIMATE, FAMILIES, HINT, Shape, parse_name
from workbench.traces.readers.context import Reading
from workbench.traces.recorder import Recorder
from workbench.traces.sources import Source
from workbench.traces.table import Step
from workbench.traces.trace import Lane

_CATEGORY = b'user_annotation"'
_MARGIN = 8192  # longer than any annotation event
_NEARBY = 600
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*"?(\d{1,19})')
_RANK = re.compile(rb'"distributedInfo".{0,20000}?"rank"\s*:\s*(\d{1,9})', re.DOTALL)
_HOST = re.compile(rb'"host_name"\s*:\s*"([^"\\]{1,200})"')
_DATA_PARALLEL_RANK = re.compile(r"(?<![a-z])dp[-_]?(\d+)", re.IGNORECASE)
_ARRAY_END = re.compile(rb"\}[\s,]*\]")


class _Span(NamedTuple):
    start_us: float
    duration_us: float
    name: str
    shape: Shape


def recognises(head: bytes) -> bool:
    marks = (b'"traceEvents"', b'"ph"', b'"schemaVersion"', b'"deviceProperties"')
    return head.lstrip().startswith((b"{", b"[")) and any(mark in head for mark in marks)


def read(source: Source, reading: Reading) -> None:
    recorder = reading.recorder("pytorch-profiler", source)
    scan = _Scan(source)
    spans: dict[tuple[str, bool], dict[str, list[_Span]]] = defaultdict(lambda: defaultdict(list))
    for event in scan.annotations():
        try:
            if event.get("ph") == "X" and (parsed := parse_name(event["name"])):
                span = _Span(float(event["ts"]), float(event["dur"]), event["name"], parsed[1])
                spans[parsed[0], event["cat"] != "user_annotation"][str(event.get("pid", ""))].append(span)
        except (KeyError, TypeError, ValueError, OverflowError):
            scan.unreadable += 1
    if scan.unreadable:
        recorder.unreadable[source.name] += scan.unreadable
    family = next((family for family in FAMILIES if spans[family, False] or spans[family, True]), None)
    if family is None:
        del recorder.files[source.name]
        return
    if family == APPROXIMATE:
        recorder.note(Message("This vLLM counts later chunks of a prompt with decode, so the split is approximate."))
    on_device = sorted(span for group in spans[family, True].values() for span in group)
    # A profile of the device alone has no host spans; its first device stands in.
    on_host = spans[family, False] or dict([next(iter(spans[family, True].items()))])
    base = int(scan.find(_BASE_TIME) or 0) / 1e9
    data_parallel = _DATA_PARALLEL_RANK.search(source.name)
    for process, group in on_host.items():
        rank = data_parallel[1] if data_parallel else scan.find(_RANK)
        lane = recorder.lane(source, Lane(scan.find(_HOST), process, rank))
        recorder.replicas[lane] = rank if data_parallel else ""
        _record(recorder, lane, _outermost(group), on_device, base)
    if not on_device:
        recorder.note(Message("Step times are the host's; the device may have run on after each."))


def _outermost(spans: list[_Span]) -> list[_Span]:
    kept: list[_Span] = []
    for span in sorted(spans):
        if not (kept and span.name == kept[-1].name and span.start_us < kept[-1].start_us + kept[-1].duration_us / 2):
            kept.append(span)
    return kept


def _record(recorder: Recorder, lane: int, spans: list[_Span], on_device: list[_Span], base: float) -> None:
    by_name = defaultdict(list)
    for span in on_device:
        by_name[span.name].append(span)
    runs = {name: _merged(group) for name, group in by_name.items()}
    used: dict[str, int] = defaultdict(int)
    for span in spans:
        # The device runs behind the host but in the same order.
        named = runs.get(span.name, [])
        place = max(used[span.name], bisect_left(named, (span.start_us, -inf)))
        used[span.name] = place + 1
        device_ms = (named[place][1] - named[place][0]) / 1000 if place < len(named) else nan
        start, label = base + span.start_us / 1e6, recorder.text(span.name)
        step = Step(lane, span.shape.phase, label, start, span.duration_us / 1000, *span.shape[1:])
        recorder.steps.add(step._replace(device_ms=device_ms))


def _merged(spans: list[_Span]) -> list[tuple[float, float]]:
    """A step is annotated once on each of the device's streams."""
    runs: list[tuple[float, float]] = []
    for start, duration, *_ in spans:
        if runs and start < runs[-1][1]:
            runs[-1] = runs[-1][0], max(runs[-1][1], start + duration)
        else:
            runs.append((start, start + duration))
    return runs


class _Scan:
    """A byte search for annotations, which also keeps the file's two ends, where its settings are."""

    def __init__(self, source: Source) -> None:
        self.unreadable = 0
        self._source, self._first, self._last = source, b"", b""
        self._lenient = json.JSONDecoder(strict=False)

    def find(self, pattern: re.Pattern[bytes]) -> str:
        match = pattern.search(self._first) or pattern.search(self._last)
        return match[1].decode(errors="replace") if match else ""

    def annotations(self) -> Iterator[dict[str, Any]]:
        data, searched = b"", 0
        for chunk in self._source.chunks():
            self._first = self._first or chunk
            data += chunk
            limit = max(searched, len(data) - _MARGIN)
            yield from self._between(data, searched, limit)
            dropped = max(0, limit - _MARGIN)
            self._last, data, searched = data, data[dropped:], limit - dropped
        last_event = self._last.rfind(b'"ph"')
        closed = last_event < 0 or _ARRAY_END.search(self._last, last_event)
        self._source.cut_off |= not (closed and self._last.rstrip().endswith((b"}", b"]")))
        yield from self._between(data, searched, len(data), forgiving=self._source.cut_off)

    def _between(self, data: bytes, place: int, limit: int, forgiving: bool = False) -> Iterator[dict[str, Any]]:
        while 0 <= (place := data.find(_CATEGORY, place)) < limit:
            if HINT.search(data, max(0, place - _NEARBY), place + _NEARBY):
                if event := self._enclosing(data, place):
                    yield event
                elif not (forgiving and data.find(b'"ph"', place + _NEARBY) < 0):
                    self.unreadable += 1
            place += len(_CATEGORY)

    def _enclosing(self, data: bytes, place: int) -> dict[str, Any] | None:
        opening = place
        for _ in range(4):  # `args` may come first, and hold objects
            if (opening := data.rfind(b"{", max(0, place - _MARGIN), opening)) < 0:
                return None
            try:
                event, length = self._lenient.raw_decode(data[opening : place + _MARGIN].decode("latin-1"))
            except (ValueError, RecursionError):
                continue
            if opening + length > place:
                return event
        return None
