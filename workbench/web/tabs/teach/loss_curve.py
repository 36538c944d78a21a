"""The loss over the steps of training, as a small SVG: redrawing a chart library's figure would take CPU from it."""

import math
from collections.abc import Sequence
from html import escape

from workbench.web.i18n import Translator

_WIDTH, _HEIGHT = 600, 120
_LEAST_LOSS = 1e-4


def loss_curve(losses: Sequence[tuple[int, float]], steps: float, t: Translator) -> str:
    """The scale is logarithmic, since most of a run is spent on the last tenth of the loss."""
    if len(losses) < 2:
        return ""
    heights = [math.log(max(loss, _LEAST_LOSS)) for _, loss in losses]
    top, span, last = max(heights), max(heights) - min(heights) or 1, max(steps, losses[-1][0])
    points = " ".join(
        f"{_WIDTH * step / last:.1f},{_HEIGHT * (top - height) / span:.1f}"
        for (step, _), height in zip(losses, heights, strict=True)
    )
    caption = t(
        "Loss: {first:.3f} at first, and {loss:.3f} at step {step:,}. Lower is better; the scale is logarithmic.",
        first=losses[0][1],
        loss=losses[-1][1],
        step=losses[-1][0],
    )
    return (
        '<figure class="loss-curve">'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" aria-hidden="true">'
        f'<polyline points="{points}"/></svg><figcaption class="wb-note">{escape(caption)}</figcaption></figure>'
    )
