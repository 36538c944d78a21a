"""A check of a build on the real device that needs no other copy of the model to compare with."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from workbench.core.progress import OnProgress, Progress
from workbench.engines.axera.backend import open_backend
from workbench.engines.axera.source import Prepared
from workbench.engines.worker.backend import Backend, Feed
from workbench.messages import Message
from workbench.settings import Settings

_TEXT = " ".join(f"Ferry {number} leaves pier {number % 7} at {number % 12 + 1} o'clock." for number in range(60))
_PAST_THE_FIRST_SLICE = 12


def prefill_against_decode(prepared: Prepared, settings: Settings, progress: OnProgress) -> tuple[int, float] | None:
    """How many tokens were fed, and how far apart the logits are when they go in by slices and one by one.

    The two ways use different shape groups, masks and copies of the cache, so a wrong guess about any of those shows
    as a large distance. None for a build that has no prefill.
    """
    with closing(open_backend(prepared, settings, progress)) as backend:
        limits = backend.capabilities
        if limits.batch_size == 1:
            return None
        count = min(limits.batch_size + _PAST_THE_FIRST_SLICE, limits.context)
        tokens = backend.vocabulary.encode_prompt(_TEXT)[:count]
        sliced, single = (_last_logits(backend, tokens, most, progress) for most in (len(tokens), 1))
    return len(tokens), float(np.linalg.norm(sliced - single) / np.linalg.norm(single - single.mean()))


def _last_logits(backend: Backend, tokens: Sequence[int], most: int, progress: OnProgress) -> NDArray[np.float32]:
    position = backend.keep(0, 0)
    while True:
        progress(Progress(Message("Comparing prefill with decode"), position, len(tokens)))
        fed = tokens[position : position + min(most, backend.prefill_room(position))]
        is_last = position + len(fed) == len(tokens)
        logits = backend.step([Feed(0, position, fed, int(is_last))])
        if is_last:
            return np.array(logits[0])
        position += len(fed)
