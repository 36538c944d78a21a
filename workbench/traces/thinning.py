"""Choosing the few thousand rows of a long series that a chart is sent. They are real rows, and include every peak."""

import numpy as np

from workbench.traces.table import Column

BUCKETS = 800


def peak_rows(x: Column, *series: Column, buckets: int = BUCKETS) -> Column:
    """For each equal stretch of `x`, the row where each series is highest. A short series is kept whole."""
    rows = np.flatnonzero(~np.isnan(x))
    if (np.diff(x[rows]) < 0).any():
        rows = rows[np.argsort(x[rows], kind="stable")]
    if len(rows) <= buckets * len(series):
        return rows
    placed = x[rows]
    starts = np.unique(np.searchsorted(placed, np.linspace(placed[0], placed[-1], buckets, endpoint=False)))
    lengths = np.diff(starts, append=len(rows))
    chosen = [np.array([0, len(rows) - 1])]
    for values in series:
        values = np.where(np.isnan(values[rows]), -np.inf, values[rows])
        peaks = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, starts), lengths))
        chosen.append(peaks[np.searchsorted(peaks, starts)])
    return rows[np.unique(np.concatenate(chosen))]


def scatter_rows(x: Column, y: Column, cells: int = 28) -> Column:
    """One row for each occupied cell of a grid, so that outliers survive. A short series is kept whole."""
    rows = np.flatnonzero(~np.isnan(x + y))
    if len(rows) <= cells * cells:
        return rows
    across, up = (
        ((values - values.min()) / (np.ptp(values) or 1) * (cells - 1)).astype(int)
        for values in (x[rows], np.log1p(y[rows]))
    )
    occupants = np.full(cells * cells, -1)
    occupants[across * cells + up] = rows
    return np.union1d(occupants[occupants >= 0], rows[[y[rows].argmax()]])
