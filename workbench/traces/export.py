"""The tables of steps and of requests, for a spreadsheet or for pandas."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from workbench.core import tables
from workbench.traces.request_rows import request_columns
from workbench.traces.table import PHASES, Column, Sample, Step, Table, plain_values
from workbench.traces.trace import Trace

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 20_000
_REQUEST_MEASURES = ("queue_ms", "first_token_ms", "total_ms", "prompt_tokens", "output_tokens", "unfinished")


def steps_frame(trace: Trace) -> "pd.DataFrame":
    """One row for each step. What the source does not say is NaN."""
    import pandas as pd

    return pd.DataFrame(_step_columns(trace))


def steps_csv(trace: Trace, before: Trace | None = None) -> str:
    """The steps. A trace that has none gives its samples, or else its requests, under their own headings."""
    return _csv(trace, before, _main_columns)


def requests_csv(trace: Trace, before: Trace | None = None) -> str:
    """The requests, slowest first."""
    return _csv(trace, before, request_columns)


def _csv(trace: Trace, before: Trace | None, columns_of: Callable[[Trace], dict[str, Column]]) -> str:
    """A comparison has both sides' rows, with each one's side, name and filters in the last columns."""
    sides = [columns_of(one) for one in (before, trace) if one]
    names = list(dict.fromkeys(name for columns in reversed(sides) for name in columns))
    if before:
        names += ["side", "trace", "filters"]
        for columns, side, one in zip(sides, ("before", "after"), (before, trace), strict=True):
            labels = {"side": side, "trace": one.name, "filters": "; ".join(map(str, one.filters))}
            columns |= {name: np.full(len(columns["start_s"]), text, dtype=object) for name, text in labels.items()}
    return tables.Table(names, (row for columns in sides for row in _rows(columns, names))).to_csv()


def _rows(columns: dict[str, Column], names: list[str]) -> Iterator[tuple[tables.Cell, ...]]:
    empty = np.full(len(columns["start_s"]), None)
    for first in range(0, len(empty), _ROWS_AT_ONCE):
        block = (plain_values(columns.get(name, empty)[first : first + _ROWS_AT_ONCE]) for name in names)
        yield from zip(*block, strict=True)


def _main_columns(trace: Trace) -> dict[str, Column]:
    if len(trace.steps) or trace.fidelity != "concurrency":
        return _step_columns(trace)
    if len(trace.samples):
        return _columns(trace, trace.samples, "sample", Sample._fields[2:])
    return _columns(trace, trace.requests, "request", _REQUEST_MEASURES)


def _step_columns(trace: Trace) -> dict[str, Column]:
    steps, texts = trace.steps, np.array([*trace.texts, None], dtype=object)
    columns = {
        **_columns(trace, steps, "step", Step._fields[4:-1]),
        "phase": np.array(PHASES, dtype=object)[steps["phase"].astype(int)],
        "source_label": texts[steps["label"].astype(int)],
    }
    if steps.has("kv_pool"):
        columns["kv_pool"] = texts[np.nan_to_num(steps["kv_pool"], nan=-1).astype(int)]
    return columns


def _columns(trace: Trace, table: Table, kind: str, measures: tuple[str, ...]) -> dict[str, Column]:
    lanes = np.array(trace.lanes, dtype=object).reshape(-1, 4)[table["lane"]]
    return {
        kind: table["number"],
        **dict(zip(("host", "process", "rank"), lanes.T, strict=False)),
        "start_s": table["start"],
        **{name: table[name] for name in measures},
        "fidelity": np.full(len(table), trace.fidelity, dtype=object),
    }
