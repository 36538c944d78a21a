"""msServiceProfiler's chrome_tracing.json, of 2024 and of 2026."""

from collections import defaultdict
from contextlib import suppress

import msgspec
import numpy as np

from workbench.traces.readers.jsonstream import ObjectStream
from workbench.traces.readers.msprofiler.events import EVENT, EVENTS, EXECUTION, SCHEDULING, Event, Id
from workbench.traces.readers.msprofiler.process import Process, Processes
from workbench.traces.table import Column

_PYTORCH_MARKS = (b'"schemaVersion"', b'"deviceProperties"', b'user_annotation"', b'"cpu_op"', b'"python_function"')
_FLOWS = frozenset("stf")


class _Entry(msgspec.Struct, gc=False):
    name: str | None = None
    ph: str = ""
    ts: float = 0
    dur: float | None = None
    pid: Id = ""
    args: msgspec.Raw = msgspec.Raw(b"{}")


class _Extras(msgspec.Struct):
    labels: str = ""
    batch_size: float | None = None


def recognises(head: bytes) -> bool:
    is_chrome_trace = head.lstrip().startswith((b"{", b"[")) and b'"ph"' in head
    return is_chrome_trace and not any(mark in head for mark in _PYTORCH_MARKS)


def read_chrome(processes: Processes) -> None:
    source = processes.source
    after = b'"traceEvents"' if b'"traceEvents"' in source.head else b""
    stream = ObjectStream(source, _Entry, after, needs=b'"args"')  # the long run of flow events has none
    for entries in stream:
        groups = defaultdict(list)
        for entry in [entry for entry in entries if entry.ph not in _FLOWS]:
            groups[entry.pid, entry.name or ""].append(entry)
        for (pid, name), group in sorted(groups.items(), key=lambda item: item[0][1] not in SCHEDULING):
            _add(processes.get("", pid), name, group)
    processes.unreadable += stream.unreadable


def _add(process: Process, name: str, entries: list[_Entry]) -> None:
    if name in EXECUTION and process.scheduled:
        process.add_runs(name, *_times(entries))
        return
    with suppress(ValueError, RecursionError):
        events = EVENTS.decode(b"[%b]" % b",".join([entry.args for entry in entries]))
        if name != "process_labels" and (name not in SCHEDULING or all(event.res_list for event in events)):
            process.add(name, *_times(entries), events)
            return
    readable, events = [], []
    for entry in entries:
        try:
            events.append(_event(process, name, entry))
            readable.append(entry)
        except (ValueError, RecursionError):
            process.unreadable += name in SCHEDULING or name in EXECUTION or bytes(entry.args) != b"null"
    if events:
        process.add(name, *_times(readable), events)


def _event(process: Process, name: str, entry: _Entry) -> Event:
    event = EVENT.decode(entry.args)
    if name == "process_labels":
        process.host = msgspec.json.decode(entry.args, type=_Extras).labels.partition(",")[0]
    elif name in SCHEDULING and event.res_list is None and event.size is None:
        event.size = msgspec.json.decode(entry.args, type=_Extras, strict=False).batch_size
    return event


def _times(entries: list[_Entry]) -> tuple[Column, Column]:
    starts = np.array([entry.ts for entry in entries])
    return starts / 1e6, (starts + [entry.dur or 0 for entry in entries]) / 1e6
