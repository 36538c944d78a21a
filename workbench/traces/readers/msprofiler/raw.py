"""Raw captures, in the `Mstx` and `slice` layouts.

SQLite filters each range of rows and joins it into one text per column, on a second thread, while msgspec decodes the
range before. A range that does not decode whole is read again row by row.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np

from workbench.traces.readers.msprofiler.events import (
    CARETS,
    EVENTS,
    EXECUTION,
    SCHEDULING,
    Event,
    decode_message,
    id_of,
    unwrapped,
)
from workbench.traces.readers.msprofiler.process import Processes

_ROWS_AT_ONCE = 8000
_RUN = "^name^:^modelExec^"
# The states that say why a request waited. The others change with every token.
_RARE_STATES = ("WAITING", "SWAPPED", "RECOMPUTE", "PREEMPTED", "0+", "4+", "5+")
_NUMBERS = msgspec.json.Decoder(list[int])

Range = tuple[int, int]


class Layout(NamedTuple):
    table: str
    attributes: str
    end: str
    name: str
    # SQL conditions that skip the most frequent events, which come with every token and describe no batch.
    without_states: str
    without_responses: str
    lean_attributes: str
    """Once a process is known to schedule, its execution spans are needed only for their times."""
    separator: str


MSTX = Layout(
    table="Mstx",
    attributes="rtrim(message, ',')",
    end="endTimestamp",
    name="",
    without_states="message NOT GLOB '*ReqState^*'",
    without_responses="message NOT GLOB '*sendResponse^*'",
    lean_attributes=f"CASE WHEN instr(message, '{_RUN}') THEN '{_RUN}' ELSE rtrim(message, ',') END",
    separator="},{",
)
SLICE = Layout(
    table="slice",
    attributes="CASE WHEN args <> '' THEN args ELSE '{}' END",
    end="coalesce(end_time, timestamp + duration)",
    name="name",
    without_states="name <> 'ReqState'",
    without_responses="name <> 'sendResponse'",
    lean_attributes=f"CASE WHEN args <> '' AND name NOT IN {EXECUTION} THEN args ELSE '{{}}' END",
    separator=",",
)


def read_raw(database: sqlite3.Connection, tables: set[str], processes: Processes) -> None:
    meta: dict[str, str] = {}
    newer = "mstx" not in tables
    if "meta" in tables:
        with suppress(sqlite3.DatabaseError):
            meta = {str(name): str(value) for name, value in database.execute("SELECT name, value FROM Meta")}
            columns = {row[1].lower() for row in database.execute("PRAGMA table_info(Meta)")}
            newer |= "slice" in tables and "slice" in columns
    host = meta.get("hostname") or host_and_pid(processes.source.name.partition(".db")[0])[0]
    _Reader(database, SLICE if newer else MSTX, host, processes).read()
    for process in processes.by_key.values():
        process.parent = id_of(meta.get("ppid", ""))


def host_and_pid(name: str) -> tuple[str, str]:
    """From `ms_service_<host>-<pid>`, which names a capture's file and, in exports, its process."""
    host, _, pid = name.removeprefix("ms_service_").rpartition("-")
    return (host, pid) if name.startswith("ms_service_") else ("", "")


class _Reader:
    def __init__(self, database: sqlite3.Connection, layout: Layout, host: str, processes: Processes) -> None:
        self._database, self._layout, self._host, self._processes = database, layout, host, processes
        wanted = f"{layout.without_responses} AND {layout.without_states}"
        if processes.with_requests:
            rare_states = (f"instr({layout.attributes}, '{state}')" for state in _RARE_STATES)
            wanted = " OR ".join((layout.without_states, *rare_states))
        self._rows = f"FROM {layout.table} WHERE rowid BETWEEN ? AND ? AND ({wanted}) IS NOT FALSE"

    def read(self) -> None:
        ranges = self._ranges()
        with ThreadPoolExecutor(1) as pool:
            upcoming = pool.submit(self._fetch, ranges[0], None)
            for place, rows in enumerate(ranges):
                self._processes.source.report(place, len(ranges))
                columns = upcoming.result()
                if place + 1 < len(ranges):
                    upcoming = pool.submit(self._fetch, ranges[place + 1], self._scheduler())
                if not (columns and self._add_joined(*columns)):
                    upcoming.result()  # the connection serves one thread at a time
                    self._add_singly(rows)

    def _ranges(self) -> list[Range]:
        table = self._layout.table
        with suppress(sqlite3.DatabaseError, TypeError):
            first, last = (
                self._database.execute(f"SELECT {end}(rowid) FROM {table}").fetchone()[0] for end in ("min", "max")
            )
            if last - first < 1e9:
                starts = range(first, last + 1, _ROWS_AT_ONCE)
                return [(start, min(last, start + _ROWS_AT_ONCE - 1)) for start in starts] or [(0, 0)]
        return [(-(1 << 63), (1 << 63) - 1)]

    def _scheduler(self) -> str | None:
        return next((process.pid for process in self._processes.by_key.values() if process.scheduled), None)

    def _fetch(self, rows: Range, scheduler: str | None) -> tuple[int, str, bytes, bytes, bytes, bytes | None] | None:
        """The count, the pid, and the joined starts, ends, attributes and names, if one process wrote them all."""
        if rows[1] - rows[0] > _ROWS_AT_ONCE:
            return None
        layout = self._layout
        attributes = layout.lean_attributes if scheduler else layout.attributes
        joined = ["timestamp", layout.end, f"{attributes}, '{layout.separator}'"]
        names = f"CAST(group_concat({layout.name}, char(30)) AS BLOB)" if layout.name else "NULL"
        columns = ", ".join(f"CAST(group_concat({column}) AS BLOB)" for column in joined)
        with suppress(sqlite3.DatabaseError):
            query = f"SELECT count(*), min(pid), max(pid), {columns}, {names} {self._rows}"
            count, pid, highest, *texts = self._database.execute(query, rows).fetchone()
            if not count or (pid == highest and scheduler in (None, id_of(pid)) and all(texts[:3])):
                return count, id_of(pid), *texts  # type: ignore[return-value]
        return None

    def _add_joined(self, count: int, pid: str, starts: bytes, ends: bytes, text: bytes, names: bytes | None) -> bool:
        if not count:
            return True
        try:
            events = EVENTS.decode(b"[%b]" % text if self._layout is SLICE else b"[{%b}]" % text.translate(CARETS))
            began, ended = (
                np.array(_NUMBERS.decode(b"[%b]" % times), dtype=np.int64) / 1e9 for times in (starts, ends)
            )
            if any(map(attrgetter("msg"), events)):
                events = [unwrapped(event) for event in events]
            labels = names.decode().split("\x1e") if names else [event.name or "" for event in events]
        except (ValueError, OverflowError, RecursionError):
            return False
        if not len(events) == len(began) == len(ended) == len(labels) == count:
            return False
        places = defaultdict(list)
        for place, name in enumerate(labels):
            places[name].append(place)
        process = self._processes.get(self._host, pid)
        for name in sorted(places, key=lambda name: name not in SCHEDULING):
            rows = np.array(places[name])
            process.add(name, began[rows], ended[rows], [events[place] for place in places[name]])
        return True

    def _add_singly(self, rows: Range) -> None:
        for start, end, pid, message, name in self._single_rows(rows):
            try:
                event: Event = unwrapped(decode_message(message or b""))
                times = float(start) / 1e9, float(end or start) / 1e9
            except (TypeError, ValueError):
                self._processes.unreadable += 1
            else:
                self._processes.add(self._host, pid or "", str(name or event.name or ""), *times, event)
        self._processes.flush()

    def _single_rows(self, rows: Range) -> Iterator[tuple[float, float, str, bytes, str]]:
        layout = self._layout
        columns = (
            f"timestamp, {layout.end}, CAST(pid AS TEXT), CAST({layout.attributes} AS BLOB), {layout.name or 'NULL'}"
        )
        try:
            yield from self._database.execute(f"SELECT {columns} {self._rows}", rows)
        except sqlite3.OperationalError:
            raise  # not this layout's columns
        except sqlite3.DatabaseError:
            self._processes.source.cut_off = True
