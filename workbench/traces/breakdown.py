"""Dividing each request's time into its parts, from its own times and from the steps that ran meanwhile.

This is done once, on the whole trace, so that narrowing it later does not change why a request was slow.
"""

import numpy as np

from workbench.traces.table import DECODE, ENCODE, Column, Table, known
from workbench.traces.warm_up import warm_up_rows

# Sums of rounded times may miss a step's edge by this much.
_EDGE_SECONDS = 2e-6
_FEWEST_FOR_A_PACE = 4
# A chat template's first tokens match nearly always, so a miss is rarely exactly 0.
_MISS_SHARE = 0.1
# How many requests back a prompt's beginning is looked for.
_RECENT_REQUESTS = 32


def add_breakdown(requests: Table, steps: Table, exact: bool) -> None:
    """Fill in the requests' columns that their reader left unknown and that the trace can give."""
    _fill(
        requests, "prefill_ms", requests["first_token_ms"] - requests["queue_ms"] - np.nan_to_num(requests["encode_ms"])
    )
    _fill(requests, "prefilled_tokens", requests["prompt_tokens"] - requests["cached_tokens"])
    step_rows = steps.lane_rows() if len(requests) else {}
    for lane, rows in requests.lane_rows().items():
        requests["lost_tokens"][rows] = _lost_tokens(requests.take(rows))
        if lane not in step_rows or not (own_steps := steps.take(step_rows[lane])).has("start"):
            continue
        own_steps, own = own_steps.take(~np.isnan(own_steps["start"])), requests.take(rows)
        _find_steps(own, own_steps)
        if exact and own_steps.has("duration_ms"):
            _divide_prefill(own, own_steps)
            _divide_decode(own, own_steps)
        for name, column in own.columns.items():
            requests[name][rows] = column
    _fill(requests, "paused_ms", _slower_than_peers(requests))


def decode_ms(requests: Table) -> Column:
    return np.maximum(requests["total_ms"] - requests["first_token_ms"], 0)


def _lost_tokens(requests: Table) -> Column:
    """A trace has no texts, so this goes by lengths: a prompt can begin with no more than an earlier request held."""
    cached = requests["cached_tokens"]
    prompt = cached + np.fmin(requests["prefilled_tokens"], requests["prompt_tokens"])
    held = prompt + np.nan_to_num(requests["output_tokens"])
    admitted, first_token, _ = moments(requests)
    reusable, continues = np.zeros(len(requests)), np.zeros(len(requests), dtype=bool)
    for back in range(1, min(_RECENT_REQUESTS + 1, len(requests))):
        was_read = ~(first_token[:-back] > admitted[back:] + _EDGE_SECONDS)
        reusable[back:] = np.fmax(reusable[back:], held[:-back] * was_read)
        # It found all of that request's prompt, so what it did not find is new.
        continues[back:] |= (cached[back:] >= (1 - _MISS_SHARE) * prompt[:-back]) & (cached[back:] <= held[:-back])
    missed = (cached < _MISS_SHARE * prompt) & ~continues
    return np.where(missed, np.maximum(np.minimum(reusable, prompt) - cached, 0), 0)


def _slower_than_peers(requests: Table) -> Column:
    """Where no steps tell of stalls, a reply's length explains only the time it takes at the server's best."""
    later_tokens, excess = requests["output_tokens"] - 1, np.full(len(requests), np.nan)
    pace = decode_ms(requests) / np.where(later_tokens >= _FEWEST_FOR_A_PACE, later_tokens, np.nan)
    for rows in requests.lane_rows().values():
        if len(paces := known(pace[rows])):
            excess[rows] = (pace[rows] - np.percentile(paces, 10)) * later_tokens[rows]
    return np.where(np.isnan(requests["decode_stalled_ms"]) & ~(requests["pushed_out"] > 0), excess, np.nan)


def moments(requests: Table) -> tuple[Column, Column, Column]:
    """In the trace's seconds: when each request left the queue, began decoding, and ended."""
    working = requests["prefill_ms"] + np.nan_to_num(requests["encode_ms"])
    admitted = np.fmax(np.nan_to_num(requests["queue_ms"]), requests["first_token_ms"] - working)
    ended = np.fmax(requests["total_ms"], requests["first_token_ms"])
    start = requests["start"]
    return start + admitted / 1000, start + requests["first_token_ms"] / 1000, start + ended / 1000


def _fill(table: Table, name: str, values: Column) -> None:
    table.columns[name] = np.where(np.isnan(table[name]), np.maximum(values, 0), table[name])


def _places(steps: Table, begin: Column, end: Column) -> tuple[Column, Column]:
    """For each stretch of time, the first step whose middle lies in it, and the first after it."""
    middles = np.maximum.accumulate(steps["start"] + np.nan_to_num(steps["duration_ms"]) / 2000)
    return np.searchsorted(middles, begin - _EDGE_SECONDS), np.searchsorted(middles, end + _EDGE_SECONDS)


def _sum_between(steps: Table, values: Column, begin: Column, end: Column) -> Column:
    sums = np.append(0, np.cumsum(np.nan_to_num(values)))
    first, after = _places(steps, begin, end)
    return np.where(np.isnan(begin + end), np.nan, sums[after] - sums[first])


def _find_steps(requests: Table, steps: Table) -> None:
    admitted, _, ended = moments(requests)
    first, after = _places(steps, admitted, ended)
    found = (after > first) & ~np.isnan(ended)
    numbers = np.append(steps["number"], np.nan)
    requests.columns["first_step"] = np.where(found, numbers[first], np.nan)
    requests.columns["last_step"] = np.where(found, numbers[after - 1], np.nan)


def _divide_prefill(requests: Table, steps: Table) -> None:
    """Prompts that are prefilled together share the time in proportion to their tokens."""
    admitted, first_token, _ = moments(requests)
    warm_up = np.zeros(len(steps))
    rows = warm_up_rows(steps)
    warm_up[rows] = steps["duration_ms"][rows]
    if rows:
        requests.columns["warm_up_ms"] = _sum_between(steps, warm_up, admitted, first_token)
    prefill_ms = np.maximum(requests["prefill_ms"] - np.nan_to_num(requests["warm_up_ms"]), 0)
    all_tokens = _sum_between(steps, steps["prefill_tokens"], admitted, first_token)
    own_tokens = np.fmin(requests["prefilled_tokens"], requests["prompt_tokens"])
    if steps.has("prefill_tokens"):
        others_share = np.maximum(all_tokens - own_tokens, 0) / np.maximum(all_tokens, 1)
        requests.columns["prefill_stalled_ms"] = prefill_ms * others_share


def _divide_decode(requests: Table, steps: Table) -> None:
    _, first_token, ended = moments(requests)
    decode_steps = known(steps["duration_ms"][steps["phase"] == DECODE])
    usual = np.median(decode_steps) if len(decode_steps) else 0
    # A step that also decodes would have taken the usual time anyway.
    delay = np.maximum(steps["duration_ms"] - usual * (steps["decode_requests"] != 0), 0)
    reads_prompts = (steps["prefill_requests"] != 0) | (steps["phase"] == ENCODE)
    stalled = _sum_between(steps, delay * reads_prompts, first_token, ended)
    recorded, pushed_out = requests["decode_stalled_ms"], requests["pushed_out"] > 0
    beyond_its_tokens = (ended - first_token) * 1000 - np.nan_to_num(recorded) - usual * (requests["output_tokens"] - 1)
    _fill(requests, "pushed_out_ms", np.where(pushed_out, beyond_its_tokens, np.nan))
    # The steps do not speak for a request that was absent from them, or that began decoding before the first of them.
    stalled = np.maximum(stalled - np.nan_to_num(requests["pushed_out_ms"]), 0)
    use_recorded = (pushed_out & ~np.isnan(recorded)) | (first_token < steps["start"][0] - _EDGE_SECONDS)
    requests.columns["decode_stalled_ms"] = np.where(use_recorded, recorded, stalled)
    # Time in which the engine ran nothing is no part of writing a long reply.
    following = np.append(steps["start"][1:], np.nan)
    idle = (following - steps["start"]) * 1000 - steps["duration_ms"]
    pauses = np.append(0, np.where(idle > max(1000, 20 * usual), idle, 0)[:-1])
    requests.columns["paused_ms"] = np.where(pushed_out, np.nan, _sum_between(steps, pauses, first_token, ended))
