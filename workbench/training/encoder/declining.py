"""Choosing when an encoder declines: how far from the cases a prompt may be, and how unsure the answer."""

import numpy as np
from msgspec.structs import replace

from workbench.engines.encoder.decoding import Guess
from workbench.engines.encoder.form import Form
from workbench.training.declining import DECLINED_SHARE, HIGHEST, Trial, threshold_for

_LOWEST = 0.02


def with_threshold(form: Form, trial: Trial[Guess]) -> Form:
    if on_topic := [guess.cosine for guess in (*trial.right, *trial.wrong)]:
        low = float(np.quantile(on_topic, DECLINED_SHARE))
        far = float(np.median([guess.cosine for guess in trial.off_topic] or [0]))
        gap = max(low - far, 0.1)
        form = replace(form, familiar=(round(low - gap / 4, 3), round(gap / 10, 3)))
    return replace(form, threshold=threshold_for(confidences(form, trial).right or [HIGHEST], _LOWEST))


def confidences(form: Form, trial: Trial[Guess]) -> Trial[float]:
    right, wrong, off_topic = ([guess.confidence(form) for guess in guesses] for guesses in trial)
    return Trial(right, wrong, off_topic)
