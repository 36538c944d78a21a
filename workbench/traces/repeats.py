"""Finding lanes that only repeat another: a file given twice, or the ranks of one tensor-parallel group."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from workbench.traces.table import Column, Table
from workbench.traces.trace import Lane

_SHAPE = ("phase", "requests", "prefill_requests", "prefill_tokens", "decode_tokens")
_CLOCK_SKEW_SECONDS = 60
_SHARE_IN_COMMON = 0.9
_MOST_GROUPS = 256


def repeated_lanes(tables: Sequence[Table], lanes: Sequence[Lane], replicas: Mapping[int, str]) -> list[int]:
    """`tables` begins with the steps. Of each group of copies, the lane with the most steps is kept."""
    if len(lanes) < 2:
        return []
    repeated = _copies(tables, lanes) if len(set(lanes)) < len(lanes) else []
    steps = tables[0]
    rows = {lane: rows for lane, rows in steps.lane_rows().items() if lane in replicas and lane not in repeated}
    kept: list[int] = []
    for lane in sorted(rows, key=lambda lane: (-len(rows[lane]), len(lanes[lane].rank), lanes[lane])):
        others = (other for other in islice(kept, _MOST_GROUPS) if replicas[other] == replicas[lane])
        is_repeat = any(
            _ran_same_batches(
                steps.take(rows[lane]), steps.take(rows[other]), clocks_may_differ=lanes[other].rank != lanes[lane].rank
            )
            for other in others
        )
        (repeated if is_repeat else kept).append(lane)
    return repeated


def _copies(tables: Sequence[Table], lanes: Sequence[Lane]) -> list[int]:
    contents: list[list[int]] = [[] for _ in lanes]
    for table in tables:
        cells = np.column_stack([column for name, column in table.columns.items() if name != "lane"])
        for lane, rows in table.lane_rows().items():
            contents[lane].append(hash(cells[rows].tobytes()))
    first: dict[object, int] = {}
    return [
        place
        for place, lane in enumerate(lanes)
        if contents[place] and first.setdefault((lane, *contents[place]), place) != place
    ]


def _ran_same_batches(steps: Table, longer: Table, clocks_may_differ: bool) -> bool:
    shapes, others = _shapes(steps), _shapes(longer)
    if clocks_may_differ and np.array_equal(shapes, others):
        return not abs(steps["start"][0] - longer["start"][0]) > _CLOCK_SKEW_SECONDS
    # Ranks start and stop recording a step or two apart, so pair each step with the nearest in time.
    midpoints = (longer["start"][1:] + longer["start"][:-1]) / 2
    nearest = np.searchsorted(midpoints, steps["start"])
    together = np.abs(steps["start"] - longer["start"][nearest]) <= np.fmax(steps["duration_ms"] / 1000, 0.001)
    return bool(np.mean(together & (shapes == others[nearest]).all(axis=1)) >= _SHARE_IN_COMMON)


def _shapes(steps: Table) -> Column:
    return np.nan_to_num(np.column_stack([steps[name] for name in _SHAPE]), nan=-1)
