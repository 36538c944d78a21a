"""What to change, in plain words. Each check states its evidence and stays silent without enough of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from workbench.messages import Message
from workbench.traces.causes import CAUSES, main_causes
from workbench.traces.table import DECODE, PREFILL, Column, Table, known
from workbench.traces.trace import Trace
from workbench.traces.warm_up import FEWEST_STEPS, warm_up_rows

STALL_FACTOR, STALL_MS = 4, 50
PINNED_SHARE = 0.2
FULL = 0.9
IDLE_SECONDS, IDLE_FACTOR, IDLE_SHARE = 1.0, 20, 0.1
IMBALANCE = 1.5
WARM_UP_SKEW = 1.2
SLOW_FIRST_TOKEN_MS = 3000


@dataclass(frozen=True)
class Finding:
    kind: str
    title: Message
    evidence: Message
    advice: Message

    def to_dict(self) -> dict[str, str]:
        return {name: str(value) for name, value in vars(self).items()}


def find(trace: Trace) -> list[Finding]:
    lanes = {lane: trace.steps.take(rows) for lane, rows in trace.steps.lane_rows().items()}
    first_of_each = (next(check(trace, lanes), None) for check in CHECKS)
    return [finding for finding in first_of_each if finding]


Lanes = dict[int, Table]


def _slow_first_token(trace: Trace, lanes: Lanes) -> Iterator[Finding]:
    slow = trace.requests.take(trace.requests["first_token_ms"] >= SLOW_FIRST_TOKEN_MS)
    causes = main_causes(slow, until_first_token=True)
    # A queue behind a cap has a finding of its own.
    left_out = (None, "queued") if len(slow) and next(_pinned_at_cap(trace, lanes), None) else (None,)
    explained = [row for row, cause in enumerate(causes) if cause not in left_out]
    if not explained:
        return
    row = max(explained, key=slow["first_token_ms"].__getitem__)
    cause, cached, prefilled = CAUSES[str(causes[row])], slow["cached_tokens"][row], slow["prefilled_tokens"][row]
    evidence = Message(
        "Requests that waited {limit:.0f} s or more: {count:,} of {total:,}. "
        "Request {request} waited {seconds:,.1f} s. Main cause: {cause}.",
        limit=SLOW_FIRST_TOKEN_MS / 1000,
        count=len(slow),
        total=len(trace.requests),
        request=trace.texts[int(slow["label"][row])][:80],
        seconds=slow["first_token_ms"][row] / 1000,
        cause=cause.name,
    )
    if causes[row] in ("cache miss", "long prompt") and cached >= 0:
        evidence = Message(
            "{evidence} Of its {whole:,.0f} prompt tokens, {cached:,.0f} were cached.",
            evidence=evidence,
            whole=cached + prefilled,
            cached=cached,
        )
    yield Finding("slow_first_token", Message("First tokens come late."), evidence, cause.advice)


def _stalled_decode(trace: Trace, lanes: Lanes) -> Iterator[Finding]:
    stalls: list[tuple[float, int]] = []
    usual = []
    for steps in lanes.values():
        decode_ms = known(steps["duration_ms"][steps["phase"] == DECODE])
        if len(decode_ms) < FEWEST_STEPS:
            continue
        median = np.median(decode_ms)
        long = steps["duration_ms"] > max(STALL_FACTOR * median, median + STALL_MS)
        held_up = (steps["decode_requests"] > 0) | _interrupts_decode(steps)
        rows = long & held_up & (steps["prefill_requests"] > 0)
        rows[warm_up_rows(steps)] = False
        if rows.any():
            stalls += zip(steps["duration_ms"][rows].tolist(), steps["number"][rows].tolist(), strict=True)
            usual.append(median)
    if stalls:
        worst, number = max(stalls)
        yield Finding(
            "decode_stalled",
            Message("Decode stalls behind long prefills."),
            Message(
                "Prefill steps that held up decoding requests: {count:,}. The longest, step {step}, took "
                "{worst:,.0f} ms; a decode step takes {usual:,.1f} ms.",
                count=len(stalls),
                step=number,
                worst=worst,
                usual=float(np.median(usual)),
            ),
            Message(
                "Prefill in smaller chunks: --max-num-batched-tokens in vLLM, --chunked-prefill-size in SGLang, "
                "prefill_chunk in the workbench."
            ),
        )


def _interrupts_decode(steps: Table) -> Column:
    """Prefill steps between two decode steps, of which the later has more requests than were newly prefilled."""
    places = np.arange(len(steps))
    alone = steps["phase"] == PREFILL
    before = np.maximum.accumulate(np.where(alone, 0, places))
    after = np.minimum.accumulate(np.where(alone, places[-1], places)[::-1])[::-1]
    decoding = steps["decode_requests"]
    return alone & (decoding[before] > 0) & (decoding[after] > steps["prefill_requests"])


def _pinned_at_cap(trace: Trace, lanes: Lanes) -> Iterator[Finding]:
    sampled = (trace.samples.take(rows) for rows in trace.samples.lane_rows().values())
    for table in (*lanes.values(), *sampled):
        is_steps = "requests" in table.columns
        if is_steps and (pinned := _pinned(table, table["requests"])):
            evidence = Message(
                "{share:.0%} of steps ran {cap:,.0f} requests, the most seen, while up to {queue:,.0f} waited.",
                **pinned,
            )
        elif not is_steps and (pinned := _pinned(table, table["running"])):
            evidence = Message(
                "{share:.0%} of busy samples show {cap:,.0f} running, the most seen, while up to {queue:,.0f} waited.",
                **pinned,
            )
        elif is_steps and (pinned := _pinned(table, table["prefill_tokens"] + table["decode_tokens"])):
            evidence = Message(
                "{share:.0%} of steps ran {cap:,.0f} tokens, the most seen, while up to {queue:,.0f} requests waited.",
                **pinned,
            )
        else:
            continue
        title = Message("Batches are pinned at a cap while a queue waits.")
        yield Finding("pinned_at_cap", title, evidence, _advice_on_a_cap(table))


def _advice_on_a_cap(table: Table) -> Message:
    was_full = known(table["kv_usage"][table["waiting"] > 0]) >= FULL
    if not was_full.any():
        return Message(
            "If the KV cache has room, raise that cap: --max-num-seqs or --max-num-batched-tokens in vLLM, "
            "--max-running-requests in SGLang, slots in the workbench."
        )
    if was_full.mean() < 0.5:
        return Message("The cache was near full at times while they waited. Give it more memory first.")
    return Message("The cache was near full while they waited, so it sets the limit. Give it more memory first.")


def _pinned(table: Table, sizes: Column) -> dict[str, float] | None:
    busy = sizes[sizes > 0]
    rows = (sizes == busy.max(initial=1)) & (table["waiting"] > 0)
    if rows.sum() < max(FEWEST_STEPS, PINNED_SHARE * len(busy)):
        return None
    return {"share": rows.sum() / len(busy), "cap": busy.max(), "queue": table["waiting"][rows].max()}


def _cache_near_full(trace: Trace, lanes: Lanes) -> Iterator[Finding]:
    usage = max(
        known(trace.samples["kv_usage"]), known(trace.steps["kv_usage"]), key=lambda values: values.max(initial=-1)
    )
    evidence = None
    if usage.max(initial=0) >= FULL:
        evidence = Message(
            "Use peaked at {peak:.1%}, and was at least {level:.0%} in {share:.1%} of readings.",
            peak=usage.max(),
            level=FULL,
            share=(usage >= FULL).mean(),
        )
        if pool := trace.fullest_pool:
            evidence = Message("The fullest pool is {pool}. {evidence}", pool=pool, evidence=evidence)
    for rows in trace.samples.lane_rows().values():
        # With no reading of the usage, free blocks stand in: the cache has at least as many as were ever free.
        free = known(trace.samples["kv_free_blocks"][rows])
        if not len(usage) and len(free) and free.min() < (1 - FULL) * free.max():
            evidence = Message(
                "Free blocks fell to {least:,.0f} of at least {most:,.0f}.", least=free.min(), most=free.max()
            )
    if evidence:
        yield Finding(
            "kv_cache_near_full",
            Message("The KV cache is near full."),
            evidence,
            Message(
                "Requests will wait or be preempted. Give the cache more memory, quantize it, or run fewer at once."
            ),
        )


def _idle_gaps(trace: Trace, lanes: Lanes) -> Iterator[Finding]:
    if trace.fidelity != "exact":
        return
    for lane, steps in lanes.items():
        intervals = np.diff(steps["start"])
        if len(known(intervals)) < FEWEST_STEPS:
            continue
        gaps = intervals - np.nan_to_num(np.fmax(steps["duration_ms"], steps["device_ms"])[:-1]) / 1000
        idle = gaps > max(IDLE_SECONDS * (1 + trace.coarse_clock), IDLE_FACTOR * np.nanmedian(intervals))
        idle &= _someone_waited(trace, lane, steps, gaps)
        gaps[~idle] = 0
        if idle.any() and (share := gaps[idle].sum() / np.nansum(intervals)) >= IDLE_SHARE:
            yield Finding(
                "idle_gaps",
                Message("The engine sits idle while requests wait."),
                Message(
                    "Gaps with no step: {count:,}, making {share:.0%} of the time. The longest, after step {step}, "
                    "lasts {longest:,.1f} s.",
                    count=int(idle.sum()),
                    share=share,
                    step=int(steps["number"][np.nanargmax(gaps)]),
                    longest=np.nanmax(gaps),
                ),
                Message("Requests were waiting, so look at the scheduler, the tokenizer and the host's CPU."),
            )


def _someone_waited(trace: Trace, lane: int, steps: Table, gaps: Column) -> Column:
    """For each gap, whether a queue was left before it, or a request was open in its middle."""
    requests = trace.requests.take((trace.requests["lane"] == lane) & ~np.isnan(trace.requests["total_ms"]))
    middles = steps["start"][1:] - gaps / 2
    open_until = np.fmax.accumulate(np.append(-np.inf, requests["start"] + requests["total_ms"] / 1000))
    return (steps["waiting"][:-1] > 0) | (open_until[np.searchsorted(requests["start"], middles)] > middles)


def _unbalanced_ranks(trace: Trace, lanes: Lanes) -> Iterator[Finding]:
    for role in ("", "prefill", "decode"):
        # An unnamed process that never decodes may be a prefill node, whose load is of another kind.
        loads = {
            lane: np.nansum(steps["requests"])
            for lane, steps in lanes.items()
            if trace.lanes[lane].role == role
            and (role or trace.lanes[lane].rank or (steps["decode_requests"] > 0).any())
        }
        if len(loads) < 2:
            continue
        busiest = max(loads, key=loads.__getitem__)
        peers = [lane for lane in loads if _overlap(lanes[lane], lanes[busiest])]
        lightest = min(peers, key=loads.__getitem__)
        if len(lanes[busiest]) >= 2 * FEWEST_STEPS and loads[busiest] > IMBALANCE * loads[lightest]:
            yield Finding(
                "unbalanced_ranks",
                Message("Ranks carry unequal loads."),
                Message(
                    "Summed over its batches, {busiest} ran {most:,.0f} requests and {lightest} ran {least:,.0f}.",
                    busiest=str(trace.lanes[busiest]),
                    most=loads[busiest],
                    lightest=str(trace.lanes[lightest]),
                    least=loads[lightest],
                ),
                Message("Route requests by load, not in turn or by a sticky key."),
            )


def _overlap(one: Table, other: Table) -> bool:
    """A restarted server is a new process, and not a peer of the old one."""
    return not (one["start"][0] > other["start"][-1] or other["start"][0] > one["start"][-1])


def _warm_up(trace: Trace, lanes: Lanes) -> Iterator[Finding]:
    for steps in lanes.values():
        if rows := warm_up_rows(steps):
            durations = steps["duration_ms"]
            mean, without = np.nanmean(durations), np.nanmean(np.delete(durations, rows))
            slowest = max(rows, key=durations.__getitem__)
            if mean >= WARM_UP_SKEW * without:
                yield Finding(
                    "warm_up",
                    Message("A warm-up step skews the means."),
                    Message(
                        "Step {step} took {duration:,.0f} ms. The mean step takes {mean:,.1f} ms with warm-up and "
                        "{without:,.1f} ms without.",
                        step=int(steps["number"][slowest]),
                        duration=durations[slowest],
                        mean=mean,
                        without=without,
                    ),
                    Message("Start the range after it, or send a request before measuring."),
                )


CHECKS: tuple[Callable[[Trace, Lanes], Iterator[Finding]], ...] = (
    _slow_first_token,
    _stalled_decode,
    _pinned_at_cap,
    _cache_near_full,
    _idle_gaps,
    _unbalanced_ranks,
    _warm_up,
)
