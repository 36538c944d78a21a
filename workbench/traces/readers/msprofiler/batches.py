"""The batches that one process recorded under one span name, classified as they arrive."""

from array import array
from collections.abc import Iterable, Sequence
from math import nan

import numpy as np

from workbench.traces.readers.msprofiler.classify import classify, member_phase, stated_phase
from workbench.traces.readers.msprofiler.events import Event, Id, Member, Members, id_of, members_of
from workbench.traces.table import DECODE, MIXED, OTHER, PREFILL, Column, Table

_VERDICT = ("phase", "prefill_requests", "decode_requests", "prefill_tokens", "decode_tokens", "by_counters")
_COLUMNS = (*_VERDICT, "start", "end", "requests", "tag")
SIGNATURE_LENGTH = 64


class Batches:
    def __init__(self, keep_members: bool) -> None:
        self.tags: dict[tuple[Id | None, Id | None, Id | None], int] = {}
        """Each distinct code, text and data-parallel rank."""
        self.members: dict[int, list[tuple[str, int | None]]] = {}
        """By batch, its requests' ids and phases: of the first batches, or with `keep_members` of all."""
        self.mislabelled = 0
        self._keep_members = keep_members
        self._cells = array("d")
        self._count = 0
        self._first_timers: dict[int, list[str]] = {}
        self._uncounted: dict[int, tuple[Members, int | None]] = {}

    def __len__(self) -> int:
        return self._count

    def add(self, starts: Iterable[float], ends: Iterable[float], events: Sequence[Event]) -> int:
        """Returns how many events could not be read."""
        cells: list[float] = []
        unreadable, tags = 0, self.tags
        for start, end, event in zip(starts, ends, events, strict=True):
            members = event.rid
            if type(members) is list:
                size: float = len(members)
            else:
                try:
                    members = members_of(event)
                except ValueError:
                    unreadable += 1
                    continue
                size = event.size or len(members)
            if not size:
                continue
            stated = None if event.code is None else stated_phase(event.code)
            if stated is None and event.batch_type is not None:
                stated = stated_phase(event.batch_type)
            verdict = classify(members, size, stated)
            if verdict[0] != DECODE or self._keep_members or self._count < SIGNATURE_LENGTH or stated is not None:
                self._remember(members, stated, counted=verdict[5] and verdict[1] > 0)
            cells += verdict
            cells += start, end, size, tags.setdefault((event.code, event.batch_type, event.dp_rank), len(tags))
            self._count += 1
        self._cells.fromlist(cells)
        return unreadable

    def _remember(self, members: Members, stated: int | None, counted: bool) -> None:
        """Keep what later corrections need, which for most batches is nothing."""
        place, first = self._count, members[0] if members else None
        if self._keep_members or place < SIGNATURE_LENGTH:
            self.members[place] = _phases(members, stated)
        if isinstance(first, Member) and first.iter_size is not None and first.iter is None:
            self._uncounted[place] = members, stated
        elif counted:
            self._first_timers[place] = _at_counter_zero(members)
        elif stated == OTHER:
            self.mislabelled += any(isinstance(member, Member) and bool(member.iter) for member in members)

    def table(self, role: str) -> Table:
        """The batches in order of their start. `place` is where each came in."""
        cells = np.frombuffer(self._cells).reshape(-1, len(_COLUMNS)).copy()
        self._count_from_sizes(cells)
        table = Table({**dict(zip(_COLUMNS, cells.T, strict=True)), "place": np.arange(len(cells))})
        table.columns["lane"] = table["tag"]
        if role == "prefill":
            _make_other(table, (table["by_counters"] > 0) & (table["phase"] != PREFILL))
        elif role == "decode":
            self._correct_decode_node(table)
        return table.take(np.argsort(table["start"], kind="stable"))

    def _count_from_sizes(self, cells: Column) -> None:
        """Older vLLM hooks write `iter_size`: the counter is 0 at first, then the total of the later sizes."""
        totals: dict[str, float] = {}
        for place in sorted(self._uncounted, key=lambda place: cells[place, len(_VERDICT)]):
            members, stated = self._uncounted[place]
            for member in members:
                if isinstance(member, Member):
                    name = id_of(member)
                    member.iter = totals[name] = totals[name] + (member.iter_size or 0) if name in totals else 0
            cells[place, : len(_VERDICT)] = verdict = classify(members, len(members), stated)
            if verdict[5]:
                self._first_timers[place] = _at_counter_zero(members)
            if place in self.members:
                self.members[place] = _phases(members, stated)

    def _correct_decode_node(self, table: Table) -> None:
        """A request's last appearance with counter 0 is decode. Before that it is only waiting for its KV cache."""
        seen: set[str] = set()
        for place in sorted(self._first_timers, key=lambda place: (table["start"][place], place), reverse=True):
            last = set(self._first_timers[place]) - seen
            seen |= last
            table["decode_requests"][place] += len(last)
            table["decode_tokens"][place] = nan if last else table["decode_tokens"][place]
            table["prefill_requests"][place] = table["prefill_tokens"][place] = 0
            table["phase"][place] = DECODE if table["decode_requests"][place] else OTHER
            if place in self.members:
                self.members[place] = [
                    (name, (DECODE if name in last else None) if phase in (PREFILL, MIXED) else phase)
                    for name, phase in self.members[place]
                ]


def _phases(members: Members, stated: int | None) -> list[tuple[str, int | None]]:
    return [(id_of(member), member_phase(member, stated)) for member in members]


def _at_counter_zero(members: Members) -> list[str]:
    return [id_of(member) for member in members if type(member) is Member and member.iter == 0]


def _make_other(table: Table, rows: Column) -> None:
    table["phase"][rows] = OTHER
    for name in _VERDICT[1:5]:
        table[name][rows] = 0
