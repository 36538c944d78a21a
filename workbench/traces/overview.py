"""A trace's figures as labelled text, the same on the page, in a report and in a terminal."""

from collections.abc import Mapping
from typing import Any

from workbench.messages import Message
from workbench.traces.trace import Trace

Figures = Mapping[str, Any]
Row = tuple[Message, str]

MISSING = "–"
FORMAT_NAMES = {
    "msserviceprofiler": "msServiceProfiler",
    "pytorch-profiler": "PyTorch profiler",
    "vllm-log": "vLLM",
    "sglang-log": "SGLang",
    "tensorrt-llm": "TensorRT-LLM",
    "llama-server-log": "llama-server",
    "vllm-bench": "vllm bench serve",
    "workbench": "Edge LLM Workbench",
}


def fidelity_line(trace: Trace) -> Message:
    word = {"exact": Message("exact"), "sampled": Message("sampled"), "concurrency": Message("concurrency")}
    return Message(
        "{format}, fidelity: {fidelity}. {note}",
        format=FORMAT_NAMES[trace.format],
        fidelity=word[trace.fidelity],
        note=trace.fidelity_note,
    )


def headline(figures: Figures) -> list[Row]:
    """The few figures that every reader wants, less those that the trace lacks."""
    requests = figures.get("requests", {})
    rows = [
        (Message("Step time, median"), _pick(figures["step_ms"], "p50", unit=" ms")),
        (Message("Longest step"), _pick(figures["step_ms"], "max", unit=" ms")),
        (Message("Longest queue"), _pick(figures["waiting"], "max")),
        (Message("Peak KV cache use"), f"{figures['kv_usage']['max']:.1%}" if figures["kv_usage"] else MISSING),
        (Message("Requests"), _pick(requests, "count")),
    ]
    if figures["running"]:
        rows.insert(
            0,
            (
                Message("Running, mean / max") if not figures["decoding"] else Message("Most in flight"),
                _pick(figures["running"], *(["max"] if figures["decoding"] else ["mean", "max"])),
            ),
        )
    if figures["steps"]:
        rows[:0] = [
            (Message("Steps") if figures["fidelity"] == "exact" else Message("Logged steps"), _pick(figures, "steps")),
            (Message("Prefill size, mean / max"), _pick(figures["prefill_requests"], "mean", "max")),
            (Message("Decode size, mean / max"), _pick(figures["decode_requests"], "mean", "max")),
        ]
    elif figures["samples"]:
        rows.insert(0, (Message("Samples"), _pick(figures, "samples")))
    return [row for row in rows if row[1] != MISSING]


def details(figures: Figures) -> list[Row]:
    rows = [(Message("Seconds covered"), _pick(figures, "seconds"))]
    if figures["steps"]:
        # A log that leaves out decode steps has not measured zero.
        unlogged = figures["fidelity"] == "sampled" and not figures["decode_requests"]["sum"]
        figures = {**figures, "decode_requests": None, "decode_tokens": None} if unlogged else figures
        rows += [
            (
                Message("Steps: prefill / decode / mixed / other"),
                _pick(figures["steps_by_phase"], "prefill", "decode", "mixed", "other"),
            ),
            (Message("Mixed steps that cannot be split"), number(figures["unsplit_steps"] or None)),
            (Message("Prefill requests: sum / max"), _pick(figures["prefill_requests"], "sum", "max")),
            (Message("Decode requests: sum / max"), _pick(figures["decode_requests"], "sum", "max")),
            (Message("Prefill tokens: sum / max"), _pick(figures["prefill_tokens"], "sum", "max")),
            (Message("Decode tokens: sum / max"), _pick(figures["decode_tokens"], "sum", "max")),
            (Message("Largest batch"), _pick(figures["batch_size"], "max")),
            (Message("Step time, ms: p50 / p99 / max"), _pick(figures["step_ms"], "p50", "p99", "max")),
            (Message("Device time, ms: p50 / p99 / max"), _pick(figures["device_ms"], "p50", "p99", "max")),
        ]
    rows += [
        (Message("Most waiting or prefilling"), _pick(figures["waiting_or_prefilling"], "max")),
        (Message("Most decoding"), _pick(figures["decoding"], "max")),
    ]
    if requests := figures.get("requests"):
        rows += [
            (Message("Unfinished or failed requests"), _pick(requests, "unfinished")),
            (Message("Prompt tokens: sum / max"), _pick(requests["prompt_tokens"], "sum", "max")),
            (Message("Output tokens: sum / max"), _pick(requests["output_tokens"], "sum", "max")),
        ]
    return [row for row in rows if row[1] != MISSING]


def latencies(figures: Figures) -> list[Row]:
    if not (requests := figures.get("requests")):
        return []
    labels = {
        "queue_ms": Message("Queue wait, ms: p50 / p90 / p99"),
        "time_to_first_token_ms": Message("Time to first token, ms: p50 / p90 / p99"),
        "between_tokens_ms": Message("Between tokens, ms: p50 / p90 / p99")
        if requests["gaps"]
        else Message("Mean between tokens, ms: p50 / p90 / p99"),
        "total_ms": Message("Whole request, ms: p50 / p90 / p99"),
    }
    return [(label, _pick(requests[key], "p50", "p90", "p99")) for key, label in labels.items() if requests[key]]


def everything(figures: Figures) -> list[Row]:
    return [*headline(figures), *details(figures), *latencies(figures)]


def side_by_side(*columns: list[Row]) -> list[tuple[Message, list[str]]]:
    tables = [dict(rows) for rows in columns]
    labels = dict.fromkeys(label for table in tables for label in table)
    return [(label, [table.get(label, MISSING) for table in tables]) for label in labels]


def number(value: float | None) -> str:
    if value is None:
        return MISSING
    if value >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def _pick(figures: Figures | None, *keys: str, unit: str = "") -> str:
    if not figures or figures[keys[0]] is None:
        return MISSING
    return " / ".join(number(figures[key]) for key in keys) + unit
