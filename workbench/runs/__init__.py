"""Saved runs: what was measured, on which files, with which settings and on which machine.

Each kind of run describes its result as an `Outcome`, and `record` adds the rest. Listing, showing, comparing and
exporting need nothing more, so a run opens without the code that measured it.
"""

from workbench.runs.outcome import Chart, Outcome, Point, Section
from workbench.runs.recording import record
from workbench.runs.saved import SavedRun
from workbench.runs.store import RunStore

__all__ = ["Chart", "Outcome", "Point", "RunStore", "SavedRun", "Section", "record"]
