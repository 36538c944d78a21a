"""The batches that one process recorded under one span name, classified as they arrive."""

from collections.abc import Sequence
from math import nan
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike

from workbench.traces.readers.msprofiler.classify import UNSTATED, BatchPhases, classify, stated_phase
from workbench.traces.readers.msprofiler.events import Event, Id, Member, Members, id_of, members_of
from workbench.traces.table import DECODE, OTHER, PREFILL, Column, Table

_COLUMNS = (*BatchPhases._fields, "start", "end", "requests", "tag", "first_id")
_TAG = attrgetter("code", "batch_type", "dp_rank")
SIGNATURE_LENGTH = 64


class Batches:
    def __init__(self, keep_members: bool, may_repeat: bool) -> None:
        self.tags: dict[tuple[Id | None, Id | None, Id | None], int] = {}
        """Each distinct code, text and data-parallel rank."""
        self.members: dict[int, list[tuple[str, int]]] = {}
        """By batch, its requests' ids and phases: of the first batches, or with `keep_members` of all."""
        self.cached_tokens: dict[str, float | None] = {}
        """With `keep_members`, what each request had already computed when it first ran."""
        self.mislabelled = 0
        self._keep_members, self._may_repeat = keep_members, may_repeat
        self._blocks: list[Column] = []
        self._count = 0
        self._at_counter_zero: dict[int, list[str]] = {}
        self._uncounted: dict[int, tuple[Members, int]] = {}

    def __len__(self) -> int:
        return self._count

    def add(self, starts: ArrayLike, ends: ArrayLike, events: Sequence[Event]) -> int:
        """Returns how many events could not be read."""
        batches = list(map(_members, events))
        sizes = np.array(
            [-1 if batch is None else event.size or len(batch) for event, batch in zip(events, batches, strict=True)]
        )
        rows = np.flatnonzero(sizes > 0)
        kept = [batches[row] or [] for row in rows.tolist()]
        labels = list(map(_TAG, events))
        for label in dict.fromkeys(labels):
            self.tags.setdefault(label, len(self.tags))
        tags = np.array(list(map(self.tags.__getitem__, labels)), dtype=int)[rows]
        stated = np.array([_stated(code, text) for code, text, _ in self.tags], dtype=int)[tags]
        found, phases = classify(kept, sizes[rows], stated)
        self._remember(range(self._count, self._count + len(kept)), kept, found, phases)
        for row, batch in enumerate(kept):
            if batch and type(first := batch[0]) is Member and first.iter is None and first.iter_size is not None:
                self._uncounted[self._count + row] = batch, stated[row]
        for row in np.flatnonzero(stated == OTHER).tolist():
            self.mislabelled += any(isinstance(member, Member) and bool(member.iter) for member in kept[row])
        # A request is in one batch at a time, so its id is enough to tell a repeated span from another batch.
        first_ids = (
            [hash(id_of(batch[0] if batch else None)) for batch in kept] if self._may_repeat else [0] * len(kept)
        )
        times = np.asarray(starts)[rows], np.asarray(ends)[rows]
        self._blocks.append(np.column_stack([*found, *times, sizes[rows], tags, first_ids]))
        self._count += len(kept)
        return int((sizes < 0).sum())

    def _remember(self, places: Sequence[int], batches: list[Members], found: BatchPhases, phases: Column) -> None:
        """Keep what later corrections need, which for most batches is nothing."""
        for row in np.flatnonzero(found.by_counters & (found.prefill_requests > 0)).tolist():
            self._at_counter_zero[places[row]] = [
                id_of(one) for one in batches[row] if type(one) is Member and one.iter == 0
            ]
        if self._keep_members or min(places, default=SIGNATURE_LENGTH) < SIGNATURE_LENGTH:
            run = iter(phases.tolist())
            for place, batch in zip(places, batches, strict=True):
                self.members[place] = [(id_of(member), next(run)) for member in batch]
        if self._keep_members:
            for row in np.flatnonzero(found.prefill_requests > 0).tolist():
                for member in batches[row]:
                    if type(member) is Member and member.type == 0:
                        self.cached_tokens.setdefault(id_of(member), member.computed)

    def table(self, role: str) -> Table:
        """The batches in order of their start. `place` is where each came in."""
        cells = np.concatenate(self._blocks)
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
        places = sorted(self._uncounted, key=lambda place: cells[place, _COLUMNS.index("start")])
        batches = [self._uncounted[place][0] for place in places]
        for member in (member for batch in batches for member in batch if isinstance(member, Member)):
            name = id_of(member)
            member.iter = totals[name] = totals[name] + (member.iter_size or 0) if name in totals else 0
        if places:
            stated = np.array([self._uncounted[place][1] for place in places])
            found, phases = classify(batches, cells[places, _COLUMNS.index("requests")], stated)
            cells[places, : len(found)] = np.column_stack(found)
            self._remember(places, batches, found, phases)

    def _correct_decode_node(self, table: Table) -> None:
        """A request's last appearance with counter 0 is decode. Before that it is only waiting for its KV cache."""
        seen: set[str] = set()
        for place in sorted(self._at_counter_zero, key=lambda place: (table["start"][place], place), reverse=True):
            last = set(self._at_counter_zero[place]) - seen
            seen |= last
            table["decode_requests"][place] += len(last)
            table["decode_tokens"][place] = nan if last else table["decode_tokens"][place]
            table["prefill_requests"][place] = table["prefill_tokens"][place] = 0
            table["phase"][place] = DECODE if table["decode_requests"][place] else OTHER
            if place in self.members:
                for index, (name, phase) in enumerate(self.members[place]):
                    if phase == PREFILL:
                        self.members[place][index] = name, DECODE if name in last else UNSTATED


def _members(event: Event) -> Members | None:
    """None if they cannot be read."""
    members = event.rid or event.res_list
    try:
        return members if type(members) is list else members_of(event)
    except ValueError:
        return None


def _stated(code: Id | None, text: Id | None) -> int:
    return stated_phase(text) if stated_phase(code) == UNSTATED else stated_phase(code)


def _make_other(table: Table, rows: Column) -> None:
    table["phase"][rows] = OTHER
    for name in BatchPhases._fields[1:5]:
        table[name][rows] = 0
