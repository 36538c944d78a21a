"""Choosing when to decline, on the validation cases and on off-topic sentences that training never saw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from workbench.engines.encoder.decoding import Guess
from workbench.engines.encoder.form import Form
from workbench.messages import Message
from workbench.runs import Section

# Of the right answers. It is well under the 5% that is promised, since a few dozen cases give only a rough quantile.
_DECLINED_SHARE = 0.025
_MARGIN = 0.8
_LOWEST, _HIGHEST = 0.02, 0.5
_SHOWN = (0.1, 0.3, 0.5, 0.7, 0.9)


class Trial(NamedTuple):
    right: Sequence[Guess]
    wrong: Sequence[Guess]
    off_topic: Sequence[Guess]


def with_threshold(form: Form, trial: Trial) -> Form:
    if on_topic := [guess.cosine for guess in (*trial.right, *trial.wrong)]:
        low = float(np.quantile(on_topic, _DECLINED_SHARE))
        far = float(np.median([guess.cosine for guess in trial.off_topic] or [0]))
        gap = max(low - far, 0.1)
        form = replace(form, familiar=(low - gap / 4, gap / 10))
    confidences = sorted(guess.confidence(form) for guess in trial.right) or [_HIGHEST]
    lowest_kept = confidences[max(0, int(_DECLINED_SHARE * (len(confidences) + 1)) - 1)]
    return replace(form, threshold=round(float(np.clip(_MARGIN * lowest_kept, _LOWEST, _HIGHEST)), 3))


def trade(form: Form, trial: Trial) -> Section:
    def declined(guesses: Sequence[Guess], threshold: float) -> str | None:
        return f"{sum(guess.confidence(form) < threshold for guess in guesses)}/{len(guesses)}" if guesses else None

    def name(threshold: float) -> Message | str:
        return Message("{threshold} (chosen)", threshold=threshold) if threshold == form.threshold else str(threshold)

    rows = [[name(one), *(declined(guesses, one) for guesses in trial)] for one in sorted({*_SHOWN, form.threshold})]
    header = [Message("Confidence below"), Message("Right answers"), Message("Wrong answers"), Message("Off topic")]
    caption = Message("On the validation cases, and on off-topic sentences that training did not see.")
    return Section(Message("What a threshold declines"), header, rows, caption)
