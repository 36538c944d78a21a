"""Counting from the requests' own times how many were running or queued at once."""

import numpy as np

from workbench.traces.table import Column, Rows, Table


def add_concurrency(requests: Table, samples: Rows) -> None:
    """One sample for each moment at which a request arrived, got its first token or ended."""
    timed = requests.take(~np.isnan(requests["start"] + requests["first_token_ms"] + requests["total_ms"]))
    timed = timed.take(timed["unfinished"] == 0)
    for lane, rows in timed.lane_rows().items():
        arrived = timed["start"][rows]
        # Rounded, so that a request which ends as another begins does not overlap it by a float's error.
        first, ended = ((arrived + timed[name][rows] / 1000).round(6) for name in ("first_token_ms", "total_ms"))
        arrived = arrived.round(6)
        moments = np.unique(np.concatenate([arrived, first, ended]))
        before, after = _open_at(moments, arrived, first), _open_at(moments, first, ended)
        samples.extend(
            len(moments), lane=lane, start=moments, running=before + after, waiting_or_prefilling=before, decoding=after
        )


def add_queue_lengths(requests: Table, samples: Rows) -> None:
    """One sample for each moment at which a request joined the queue or left it."""
    queued = requests.take((requests["queue_ms"] > 0) & ~np.isnan(requests["start"]))
    for lane, rows in queued.lane_rows().items():
        joined = queued["start"][rows].round(6)
        left = (queued["start"][rows] + queued["queue_ms"][rows] / 1000).round(6)
        moments = np.unique(np.concatenate([joined, left]))
        samples.extend(len(moments), lane=lane, start=moments, waiting=_open_at(moments, joined, left))


def _open_at(moments: Column, starts: Column, ends: Column) -> Column:
    return np.searchsorted(np.sort(starts), moments, "right") - np.searchsorted(np.sort(ends), moments, "right")
