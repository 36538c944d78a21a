"""Telling a batch's phase: each request's `type`, then `batchType`, then `batch_type`, then step counters.

The first of these that says anything decides, batch by batch:

1. Each request's `type`.
2. `batchType`: 0 and 2 (Extend) are prefill, 1 decode, 3 mixed; Dummy and unknown codes are other.
3. The `batch_type` text, in any case or spacing.
4. Step counters: 0 is prefill, above 0 decode. On a node that emitted only `prefillRes`, any batch that is not prefill
   is other. On one that emitted only `decodeRes`, a request's last appearance with counter 0 is decode, and earlier
   ones count as nothing.

One scheduling span is counted per process, and its time is the matching `modelExec`. A mixed batch that nothing splits
keeps its size and is counted in `unsplit_steps`. `source_label` keeps the source's own word. Queue length comes from
`Enqueue` and `Dequeue`. A batch whose requests name several `dp` ranks stays one batch.

This differs on purpose from msServiceProfiler 26.0.0:

- Every mixed batch is split, not only `Prefill, Decode`, and a null counter is not taken for decode.
- Each row stands alone, so one `batchType` does not erase the type of other rows. The text "1" is the code 1.
- A prompt's second chunk follows `type` and is not decode, so the first token comes after the last chunk.
- A node's role corrects only counters, not lower-case labels. A process with both result events has no role.
- Requests that decode in a batch labelled Other are counted. `batch.csv` alone keeps the label, with a note.
- NaN is missing, sizes sort as numbers, and only batches are steps.
- Where a column is missing, the next rule is used, and unreadable rows are counted.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from math import isnan, nan
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from workbench.traces.readers.msprofiler.events import Id, Member, Members
from workbench.traces.table import DECODE, MIXED, OTHER, PREFILL, Column

UNSTATED = -1

_CODES = {0: PREFILL, 1: DECODE, 2: PREFILL, 3: MIXED}
_WORDS = {
    "prefill": PREFILL,
    "extend": PREFILL,
    "decode": DECODE,
    "verify": DECODE,
    "mixed": MIXED,
    "mix": MIXED,
    "dummy": OTHER,
    "idle": OTHER,
    "draft": OTHER,
    "other": OTHER,
}


@lru_cache(maxsize=256)
def stated_phase(label: Id | None) -> int:
    """The phase that a code or a word states."""
    if label is None:
        return UNSTATED
    try:
        code = float(label)
    except (ValueError, OverflowError):
        phases = {_WORDS[word] for word in re.findall("[a-z]+", str(label).lower()) if word in _WORDS}
        if OTHER in phases:
            return OTHER
        return MIXED if len(phases) > 1 else next(iter(phases), UNSTATED)
    return UNSTATED if isnan(code) else _CODES.get(code, OTHER)  # type: ignore[call-overload]


class BatchPhases(NamedTuple):
    """A value for each batch."""

    phase: Column
    prefill_requests: Column
    decode_requests: Column
    prefill_tokens: Column
    decode_tokens: Column
    by_counters: Column


def classify(batches: Sequence[Members], sizes: Column, stated: Column) -> tuple[BatchPhases, Column]:
    """Many batches at once, which is what makes a capture quick. Also gives every member's phase, in one run."""
    owner = np.repeat(np.arange(len(batches)), list(map(len, batches)))
    kind, counter, tokens = _member_columns(batches)
    typed, label = (kind == 0) | (kind == 1), stated[owner]
    by_counter = np.where(counter > 0, DECODE, np.where(counter == 0, PREFILL, UNSTATED))
    phases = np.where(
        typed, np.where(kind == 0, PREFILL, DECODE), np.where(np.isin(label, (UNSTATED, MIXED)), by_counter, label)
    )

    def total(values: Column) -> Column:
        return np.bincount(owner, values, minlength=len(batches)).astype(float)

    prefill, decode = (total(phases == side) for side in (PREFILL, DECODE))
    prefill_tokens, decode_tokens = (total(np.where(phases == side, tokens, 0)) for side in (PREFILL, DECODE))
    untyped = total(typed) == 0
    phase = np.where(prefill > 0, np.where(decode > 0, MIXED, PREFILL), np.where(decode > 0, DECODE, OTHER))
    phase = np.where(untyped & (stated != UNSTATED), stated, phase)
    for side, requests, side_tokens in ((PREFILL, prefill, prefill_tokens), (DECODE, decode, decode_tokens)):
        unlisted = untyped & (stated == side) & (requests != sizes)
        requests[unlisted], side_tokens[unlisted] = sizes[unlisted], nan
    # Counters that put a whole mixed batch on one side are wrong, as they are under chunked prefill.
    unsplit = (phase == MIXED) & ((prefill == sizes) | (decode == sizes) | (prefill + decode == 0))
    for column in (prefill, decode, prefill_tokens, decode_tokens):
        column[unsplit] = nan
    return BatchPhases(phase, prefill, decode, prefill_tokens, decode_tokens, untyped & (stated == UNSTATED)), phases


def _member_columns(batches: Sequence[Members]) -> tuple[Column, Column, Column]:
    """Each member's type, counter and scheduled tokens."""
    members = list(chain.from_iterable(batches))
    if set(map(type, members)) != {Member}:
        members = [member if isinstance(member, Member) else Member() for member in members]

    def column(name: str) -> Column:
        values = list(map(attrgetter(name), members))
        absent = not values or (values[0] is None and values.count(None) == len(values))
        return np.full(len(values), nan) if absent else np.array(values, dtype=float)

    return column("type"), column("iter"), np.fmax(column("tokens"), column("tokens_gauge"))
