"""Finding the first steps of a server that was still compiling or loading."""

import numpy as np

from workbench.traces.table import Table, known

FEWEST_STEPS = 5
WARM_UP_STEPS, WARM_UP_FACTOR = 3, 5


def warm_up_rows(steps: Table) -> list[int]:
    """First steps that are far slower than later ones, even allowing for their prompts."""
    durations, later = steps["duration_ms"], slice(WARM_UP_STEPS, None)
    if len(known(durations[later])) < FEWEST_STEPS or not steps["first"][0]:
        return []
    rows = []
    for row in range(WARM_UP_STEPS):
        alike = known(durations[later][steps["prefill_requests"][later] > 0])
        if not steps["prefill_requests"][row] > 0:
            expected = np.nanpercentile(durations[later], 90)
        elif len(alike):
            most_tokens = np.nan_to_num(steps["prefill_tokens"][later]).max()
            expected = alike.max() * np.fmax(1, steps["prefill_tokens"][row] / max(most_tokens, 1))
        else:  # only decode to compare with, which a prefill may well outlast many times
            expected = np.nanmedian(durations[later]) * np.fmax(20, steps["prefill_tokens"][row] / 50)
        if durations[row] > WARM_UP_FACTOR * expected:
            rows.append(row)
    return rows
