"""What a chart's drawing consists of, and the colours and captions that all charts share."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from workbench.messages import Message
from workbench.traces.table import DECODE, ENCODE, MIXED, OTHER, PREFILL, Column

Axis = Literal["time", "step"]
Series = dict[str, Any]

COLOURS = {PREFILL: "#f08c3a", DECODE: "#4f7cf0", MIXED: "#c765d6", OTHER: "#8a93a6", ENCODE: "#2fb08a"}


@dataclass
class Drawing:
    series: list[Series]
    x_title: Message
    y_title: Message
    caption: Message | None = None
    y_axis: dict[str, Any] = field(default_factory=dict)
    x_kind: Axis | None = None
    """What the x axis counts, if it runs along the trace."""
    flat: bool = False
    """It has little to show, such as a batch size that is always 1."""


def tooltip(figures: dict[Message, Column]) -> Series:
    """A series' keys for a tooltip with a line for each figure that is known. `figures.py` writes its template."""
    shown = {label: values for label, values in figures.items() if not np.isnan(values).all()}
    if not shown:
        return {}
    return {"tooltip": list(shown), "customdata": np.column_stack(list(shown.values())).astype(np.float32)}


def thinned_caption(shown: int, total: int) -> Message | None:
    if shown >= total:
        return None
    return Message(
        "The peaks: {shown:,} of {total:,} points. Narrow the range for finer ones.", shown=shown, total=total
    )
