"""Telling a batch's phase: each request's `type`, then `batchType`, then `batch_type`, then step counters."""

import re
from functools import lru_cache
from math import nan

from workbench.traces.readers.msprofiler.events import Id, Member, Members
from workbench.traces.table import DECODE, MIXED, OTHER, PREFILL, phase_of

# Phase, prefill and decode requests, prefill and decode tokens, and whether counters alone decided.
Verdict = tuple[int, float, float, float, float, bool]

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
def stated_phase(label: Id | None) -> int | None:
    """The phase that a code or a word states, if it states one."""
    if label is None:
        return None
    try:
        code = float(label)
    except (ValueError, OverflowError):
        phases = {_WORDS[word] for word in re.findall("[a-z]+", str(label).lower()) if word in _WORDS}
        if OTHER in phases:
            return OTHER
        return MIXED if len(phases) > 1 else next(iter(phases), None)
    return None if code != code else _CODES.get(code, OTHER)  # type: ignore[call-overload]


def member_phase(member: Member | Id | None, stated: int | None) -> int | None:
    if isinstance(member, Member) and member.type in (0, 1):
        return DECODE if member.type else PREFILL
    if stated is not None and stated != MIXED:
        return stated
    if isinstance(member, Member) and member.iter is not None:
        return DECODE if member.iter > 0 else PREFILL
    return None


def classify(members: Members, size: float, stated: int | None) -> Verdict:
    """This runs for every batch of a capture, so it applies `member_phase`'s rule without calling it."""
    prefill = decode = typed = 0
    prefill_tokens = decode_tokens = 0.0
    open_to_counters = stated is None or stated == MIXED
    for member in members:
        if type(member) is not Member:
            continue
        if (kind := member.type) is not None and (kind == 0 or kind == 1):
            typed += 1
        elif not open_to_counters:
            if stated == OTHER:
                continue
            kind = stated
        elif (kind := member.iter) is None:
            continue
        if (tokens := member.tokens) is None and (tokens := member.tokens_gauge) is None:
            tokens = nan
        if kind > 0:  # type: ignore[operator]
            decode += 1
            decode_tokens += tokens
        else:
            prefill += 1
            prefill_tokens += tokens
    if typed or stated is None:
        return phase_of(prefill, decode), prefill, decode, prefill_tokens, decode_tokens, not typed
    if stated == PREFILL:
        return PREFILL, size, 0, prefill_tokens if prefill == size else nan, 0, False
    if stated == DECODE:
        return DECODE, 0, size, 0, decode_tokens if decode == size else nan, False
    if stated == OTHER:
        return OTHER, 0, 0, 0, 0, False
    # Counters that put a whole mixed batch on one side are wrong, as they are under chunked prefill.
    if size in (prefill, decode) or not (prefill or decode):
        return MIXED, nan, nan, nan, nan, False
    return MIXED, prefill, decode, prefill_tokens, decode_tokens, False
