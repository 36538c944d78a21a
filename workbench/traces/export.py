"""The table of steps, for a spreadsheet or for pandas."""

import math
from typing import TYPE_CHECKING

import numpy as np

from workbench.core import tables
from workbench.traces.table import PHASES, Column, Request, Sample, Step, Table
from workbench.traces.trace import Trace

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 20_000


def steps_frame(trace: Trace) -> "pd.DataFrame":
    """One row for each step. What the source does not say is NaN."""
    import pandas as pd

    return pd.DataFrame(_step_columns(trace))


def steps_csv(trace: Trace) -> str:
    """The steps. A trace that has none gives its samples, or else its requests, under their own headings."""
    if len(trace.steps) or trace.fidelity != "concurrency":
        columns = _step_columns(trace)
    elif len(trace.samples):
        columns = _columns(trace, trace.samples, "sample", Sample._fields[2:])
    else:
        columns = _columns(trace, trace.requests, "request", Request._fields[3:])
    rows = (
        row
        for first in range(0, len(columns["start_s"]), _ROWS_AT_ONCE)
        for row in zip(*(_cells(column[first : first + _ROWS_AT_ONCE]) for column in columns.values()), strict=True)
    )
    return tables.Table(list(columns), rows).to_csv()


def _step_columns(trace: Trace) -> dict[str, Column]:
    steps = trace.steps
    return {
        **_columns(trace, steps, "step", Step._fields[4:]),
        "phase": np.array(PHASES, dtype=object)[steps["phase"].astype(int)],
        "source_label": np.array(trace.texts, dtype=object)[steps["label"].astype(int)],
    }


def _columns(trace: Trace, table: Table, kind: str, measures: tuple[str, ...]) -> dict[str, Column]:
    lanes = np.array(trace.lanes, dtype=object).reshape(-1, 4)[table["lane"]]
    return {
        kind: table["number"],
        **dict(zip(("host", "process", "rank"), lanes.T, strict=False)),
        "start_s": table["start"],
        **{name: table[name] for name in measures},
        "fidelity": np.full(len(table), trace.fidelity, dtype=object),
    }


def _cells(column: Column) -> list[tables.Cell]:
    """NaN becomes an empty cell, and a whole number is written without ".0"."""
    if column.dtype.kind != "f":
        return column.tolist()
    values = [int(value) if value.is_integer() else value for value in column.round(6).tolist()]
    return [None if math.isnan(value) else value for value in values]
