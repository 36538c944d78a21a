"""A trace in numbers, as plain values. A figure that the source cannot give is None, never 0."""

from typing import Any

import numpy as np

from workbench.traces.findings import find
from workbench.traces.request_rows import request_rows
from workbench.traces.table import PHASES, Column, Table, known
from workbench.traces.trace import Lane, Trace

SUMMARY_VERSION = 1
_SIZE_COLUMNS = ("prefill_requests", "decode_requests", "prefill_tokens", "decode_tokens")


def summarize(trace: Trace, before: Trace | None = None, *, requests: bool = True) -> dict[str, Any]:
    """What `workbench trace --json` prints. The summary of `before` stands under that key.

    `requests=False` leaves out `request_rows`, which has a row for every request.
    """
    findings = [finding.to_dict() for finding in find(trace)]
    summary = {**measure(trace), "findings": findings, "notes": [str(note) for note in trace.notes]}
    summary["filters"] = [str(one) for one in trace.filters]
    if requests:
        summary["request_rows"] = request_rows(trace)
    return {**summary, "before": summarize(before, requests=requests)} if before else summary


def measure(trace: Trace) -> dict[str, Any]:
    steps, samples = trace.steps, trace.samples
    phases = {name: steps["phase"] == code for code, name in enumerate(PHASES)}
    time_by_phase = {name: _rounded(np.nansum(steps["duration_ms"][rows])) for name, rows in phases.items()}
    # `steps_by_phase` has four fixed keys that add up to `steps`, so there encoding is among the other steps.
    encoding = phases.pop("encode")
    phases["other"] |= encoding
    if not encoding.any():
        del time_by_phase["encode"]
    figures = {
        "version": SUMMARY_VERSION,
        "format": trace.format,
        "fidelity": trace.fidelity,
        "fidelity_note": str(trace.fidelity_note),
        "steps": len(steps),
        "steps_by_phase": {name: int(rows.sum()) for name, rows in phases.items()},
        "encode_steps": int(encoding.sum()),
        "unsplit_steps": int(np.isnan(steps["prefill_requests"]).sum()),
        **{name: _sizes(steps[name]) for name in _SIZE_COLUMNS},
        "batch_size": _sizes(steps["requests"]),
        "seconds": _span(trace),
        "step_ms": spread(steps["duration_ms"]),
        "device_ms": spread(steps["device_ms"]),
        "time_by_phase_ms": time_by_phase if steps.has("duration_ms") else None,
        "samples": len(samples),
        **{name: _levels(samples[name]) for name in ("running", "waiting_or_prefilling", "decoding")},
        **{name: _gauge_levels(trace, name) for name in ("waiting", "kv_usage")},
        "fullest_pool": trace.fullest_pool,
        "servers": [lane._asdict() for lane in _lanes_in_use(trace)],
        "lanes": [
            {
                **trace.lanes[lane]._asdict(),
                "steps": len(rows),
                "requests": _rounded(np.nansum(steps["requests"][rows])),
            }
            for lane, rows in steps.lane_rows().items()
        ],
        "unreadable_rows": trace.unreadable_rows,
        "truncated": trace.truncated,
    }
    if len(trace.requests):
        figures["requests"] = _requests(trace)
    return figures


def _lanes_in_use(trace: Trace) -> list[Lane]:
    counts = sum(
        np.bincount(table["lane"], minlength=len(trace.lanes)) for table in (trace.steps, trace.samples, trace.requests)
    )
    return [trace.lanes[place] for place in np.flatnonzero(counts)]


def gauge(trace: Trace, name: str) -> Table:
    """The table with the more readings of a gauge that both steps and samples can carry."""
    tables = [table for table in (trace.samples, trace.steps) if name in table.columns]
    return max(tables, key=lambda table: len(known(table[name])))


def queue_readings(trace: Trace, usual: Table) -> Table:
    """The samples if they saw a longer queue than the `usual` table, as they do when one forms between two steps."""
    peak, usual_peak = (known(table["waiting"]).max(initial=0) for table in (trace.samples, usual))
    return trace.samples if peak > usual_peak else usual


def spread(values: Column) -> dict[str, float] | None:
    if not len(values := known(values)):
        return None
    figures = (values.mean(), *np.percentile(values, (50, 90, 99)), values.max())
    return dict(zip(("mean", "p50", "p90", "p99", "max"), map(_rounded, figures), strict=True))


def _sizes(values: Column) -> dict[str, float | None]:
    """The mean is over the steps that have any."""
    measured = known(values)
    if len(values) and not measured.any() and len(measured) < len(values):
        return {"sum": None, "max": None, "mean": None}
    present = measured[measured > 0]
    mean = _rounded(present.mean()) if len(present) else None
    return {"sum": _rounded(present.sum()), "max": _rounded(present.max(initial=0)), "mean": mean}


def _levels(values: Column) -> dict[str, float] | None:
    if not len(values := known(values)):
        return None
    return {"sum": _rounded(values.sum()), "max": _rounded(values.max()), "mean": _rounded(values.mean())}


def _gauge_levels(trace: Trace, name: str) -> dict[str, float] | None:
    """The peak counts wherever it was read: at a step, or between two."""
    levels = _levels(gauge(trace, name)[name])
    return levels and {**levels, "max": _rounded(np.nanmax(np.concatenate([trace.steps[name], trace.samples[name]])))}


def _span(trace: Trace) -> float | None:
    table = trace.steps if len(trace.steps) else trace.samples
    if not table.has("start"):
        return None
    ends = table["start"] + (np.nan_to_num(table["duration_ms"]) / 1000 if table is trace.steps else 0)
    return _rounded(np.nanmax(ends) - np.nanmin(table["start"]))


def _requests(trace: Trace) -> dict[str, Any]:
    done = trace.requests.take(trace.requests["unfinished"] == 0)
    longer = done.take(done["output_tokens"] > 1)
    per_token = (longer["total_ms"] - longer["first_token_ms"]) / (longer["output_tokens"] - 1)
    return {
        "count": len(trace.requests),
        "unfinished": len(trace.requests) - len(done),
        "prompt_tokens": _sizes(done["prompt_tokens"]),
        "output_tokens": _sizes(done["output_tokens"]),
        "queue_ms": spread(done["queue_ms"]),
        "time_to_first_token_ms": spread(done["first_token_ms"]),
        "between_tokens_ms": spread(trace.gaps["duration_ms"] if len(trace.gaps) else per_token),
        "between_tokens_basis": "gaps" if len(trace.gaps) else "request means",
        "gaps": len(trace.gaps),
        "total_ms": spread(done["total_ms"]),
    }


def _rounded(value: float) -> float:
    value = round(float(value), 6)
    return int(value) if value.is_integer() else value
