"""The rows that every reader yields, and the columns they are kept in. NaN is "the source does not say"."""

from array import array
from collections.abc import Mapping, Sequence
from math import isnan, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Column = NDArray[Any]

PHASES = ("prefill", "decode", "mixed", "other", "encode")
PREFILL, DECODE, MIXED, OTHER, ENCODE = range(5)

# No count, time or duration comes near this; a larger value is damage, and would overflow sums.
_LARGEST = 1e12


class Step(NamedTuple):
    """One batch. `lane` and `label` are places in the trace's lists of lanes and texts."""

    lane: int
    phase: int
    label: int
    start: float = nan
    duration_ms: float = nan
    requests: float = nan
    prefill_requests: float = nan
    decode_requests: float = nan
    prefill_tokens: float = nan
    decode_tokens: float = nan
    waiting: float = nan
    kv_usage: float = nan
    device_ms: float = nan
    kv_pool: float = nan
    """Of a cache with several pools, the place in the trace's texts of the fullest one's name."""


class Sample(NamedTuple):
    """The server's state at one moment, which is not a batch."""

    lane: int
    start: float = nan
    running: float = nan
    waiting_or_prefilling: float = nan
    decoding: float = nan
    waiting: float = nan
    kv_usage: float = nan
    kv_free_blocks: float = nan


class Request(NamedTuple):
    """One request. `first_token_ms` and `total_ms` run from its arrival; the other durations are parts of them."""

    lane: int
    label: int
    start: float = nan
    queue_ms: float = nan
    first_token_ms: float = nan
    total_ms: float = nan
    prompt_tokens: float = nan
    output_tokens: float = nan
    unfinished: float = 0
    cached_tokens: float = nan
    prefilled_tokens: float = nan
    """The prompt without what was cached."""
    prefill_ms: float = nan
    lost_tokens: float = nan
    """How much of its prompt an earlier request may have read already, and the cache did not supply."""
    encode_ms: float = nan
    prefill_stalled_ms: float = nan
    """The part of its prefill that went to other requests' prompts."""
    decode_stalled_ms: float = nan
    pushed_out: float = nan
    pushed_out_ms: float = nan
    warm_up_ms: float = nan
    paused_ms: float = nan
    """Delays in its output for which the source gives no reason."""
    first_step: float = nan
    last_step: float = nan


class Gap(NamedTuple):
    """The wait between two outputs of the request that arrived at `start`."""

    lane: int
    start: float
    duration_ms: float


def phase_of(prefill: float, decode: float) -> int:
    if prefill > 0:
        return MIXED if decode > 0 else PREFILL
    return DECODE if decode > 0 else OTHER


def known(values: Column) -> Column:
    return values[~np.isnan(values)]


def plain_values(column: Column) -> list[Any]:
    """For JSON and CSV: NaN becomes None, and a whole number is written without ".0"."""
    if column.dtype.kind != "f":
        return column.tolist()
    values = [int(value) if value.is_integer() else value for value in column.round(6).tolist()]
    return [None if isnan(value) else value for value in values]


class Table:
    """Named columns of equal length."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self.columns = dict(columns)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.columns["lane"])

    def has(self, name: str) -> bool:
        return not np.isnan(self.columns[name]).all()

    def take(self, rows: Column) -> "Table":
        """The rows picked by a mask or by their places."""
        return Table({name: column[rows] for name, column in self.columns.items()})

    def lane_rows(self) -> dict[int, Column]:
        """The places of each lane's rows, in order."""
        order = np.argsort(self["lane"], kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self["lane"][order])) + 1)
        return {int(self["lane"][rows[0]]): rows for rows in groups if len(rows)}


class Rows:
    """A table being written, at eight bytes a cell."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = fields
        self._cells = array("d")

    def __len__(self) -> int:
        return len(self._cells) // len(self._fields)

    def add(self, row: Sequence[float]) -> None:
        self._cells.fromlist(list(row))  # unlike extend, this adds nothing when a cell is bad

    def extend(self, count: int, **columns: ArrayLike) -> None:
        block = np.full((count, len(self._fields)), nan)
        for name, values in columns.items():
            block[:, self._fields.index(name)] = values
        self._cells.frombytes(block.tobytes())

    def table(self) -> Table:
        columns = np.frombuffer(self._cells).reshape(-1, len(self._fields)).T.copy()
        columns[~((columns >= 0) & (columns < _LARGEST))] = nan
        return Table(dict(zip(self._fields, columns, strict=True)))
