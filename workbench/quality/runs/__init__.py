"""Saved runs: what was measured, on which files, with which settings and on which machine.

Each kind of run describes its result as an `Outcome`, and `record` adds the rest. Listing, showing, comparing and
exporting need nothing more, so a run opens without the code that measured it.
"""

from workbench.quality.runs.outcome import Chart, Outcome, Point, Section
from workbench.quality.runs.recording import record
from workbench.quality.runs.saved import SavedRun
from workbench.quality.runs.store import RunStore

__all__ = ["Chart", "Outcome", "Point", "RunStore", "SavedRun", "Section", "record"]
