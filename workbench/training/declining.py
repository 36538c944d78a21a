"""Choosing the confidence below which a model declines, and showing what that trades."""

from collections.abc import Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from workbench.messages import Message
from workbench.runs import Section

Answer = TypeVar("Answer")
OFF_TOPIC = Path(__file__).parent / "data" / "off_topic.txt"
"""Model-written sentences, of which those far from the user's cases teach the model to decline."""
HELD_OUT_EVERY = 5
# Of the right answers. It is well under the 5% that is promised, since a few dozen cases give only a rough quantile.
DECLINED_SHARE = 0.025
HIGHEST = 0.5
_MARGIN = 0.8
_SHOWN = (0.1, 0.3, 0.5, 0.7, 0.9)


class Trial(NamedTuple, Generic[Answer]):
    """A model's answers to the validation cases, and to off-topic sentences that training never saw."""

    right: Sequence[Answer]
    wrong: Sequence[Answer]
    off_topic: Sequence[Answer]


def threshold_for(right: Sequence[float], lowest: float = 0.0) -> float:
    """`right` holds the confidences of the right answers, and must not be empty."""
    lowest_kept = sorted(right)[max(0, int(DECLINED_SHARE * (len(right) + 1)) - 1)]
    return float(f"{min(max(_MARGIN * lowest_kept, lowest), HIGHEST):.3g}")


def trade(threshold: float, trial: Trial[float]) -> Section:
    def declined(confidences: Sequence[float], below: float) -> str | None:
        return f"{sum(one < below for one in confidences)}/{len(confidences)}" if confidences else None

    def name(below: float) -> Message | str:
        return Message("{threshold} (chosen)", threshold=below) if below == threshold else str(below)

    rows = [[name(one), *(declined(confidences, one) for confidences in trial)] for one in sorted({*_SHOWN, threshold})]
    header = [Message("Confidence below"), Message("Right answers"), Message("Wrong answers"), Message("Off topic")]
    caption = Message("On the validation cases, and on off-topic sentences that training did not see.")
    return Section(Message("What a threshold declines"), header, rows, caption)
