"""A trace's figures as labelled text, the same on the page, in a report and in a terminal."""

from collections.abc import Mapping
from typing import Any

from workbench.core.formatting import MISSING, format_number
from workbench.core.tables import Cell, Table, Translate
from workbench.messages import Message
from workbench.traces.trace import Trace

Figures = Mapping[str, Any]
Row = tuple[Message, str]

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
TERMS = Message(
    "A step is one run of the model on a batch of requests. Prefill reads a prompt, and decode writes a reply, as a "
    "rule one token a step. The KV cache holds what has been read. p50, p90 and p99 are the values that 50%, 90% and "
    "99% stay within."
)


def is_empty(figures: Figures) -> bool:
    return not (figures["steps"] or figures["samples"] or "requests" in figures)


def fidelity_line(trace: Trace) -> Message:
    word = {"exact": Message("exact"), "sampled": Message("sampled"), "concurrency": Message("concurrency")}
    meaning = {
        "exact": Message("the trace records every step"),
        "sampled": Message("the trace records only some steps"),
        "concurrency": Message("the trace records how many requests ran at once, and no steps"),
    }
    return Message(
        "{format}, fidelity: {fidelity} ({meaning}). {note}",
        format=FORMAT_NAMES[trace.format],
        fidelity=word[trace.fidelity],
        meaning=meaning[trace.fidelity],
        note=trace.fidelity_note,
    )


def filters_line(trace: Trace, say: Translate = str) -> str:
    return say(Message("Filters: {filters}.", filters="; ".join(map(say, trace.filters)) or Message("none")))


def headline(figures: Figures) -> list[Row]:
    """The few figures that every reader wants, without those that the trace lacks."""

    def of_each(label: Message) -> Message:
        """Servers' readings are not added up, since they were taken at different moments."""
        return Message("{figure}, on one server", figure=label) if len(figures["servers"]) > 1 else label

    rows = []
    if figures["steps"]:
        steps = Message("Steps") if figures["fidelity"] == "exact" else Message("Logged steps")
        rows = [
            (steps, _joined(figures, "steps")),
            (Message("Requests per prefill step, mean / max"), _joined(figures["prefill_requests"], "mean", "max")),
            (Message("Requests per decode step, mean / max"), _joined(figures["decode_requests"], "mean", "max")),
        ]
    elif figures["samples"]:
        rows = [(Message("Samples"), _joined(figures, "samples"))]
    if figures["decoding"]:
        rows.append((of_each(Message("Most requests in flight")), _joined(figures["running"], "max")))
    else:
        rows.append((of_each(Message("Requests running, mean / max")), _joined(figures["running"], "mean", "max")))
    rows += [
        (Message("Step time, median"), _joined(figures["step_ms"], "p50", unit=" ms")),
        (Message("Longest step"), _joined(figures["step_ms"], "max", unit=" ms")),
        (of_each(Message("Most requests queued")), _joined(figures["waiting"], "max")),
        (Message("Peak KV cache use"), f"{figures['kv_usage']['max']:.1%}" if figures["kv_usage"] else MISSING),
        (Message("Fullest cache pool"), figures["fullest_pool"] or MISSING),
        (Message("Requests"), _joined(figures.get("requests"), "count")),
    ]
    return [row for row in rows if row[1] != MISSING]


def details(figures: Figures) -> list[Row]:
    servers = len(figures["servers"])
    rows = [(Message("Seconds covered"), _joined(figures, "seconds"))]
    if figures["steps"]:
        # A log that leaves out decode steps has not measured zero.
        unlogged = figures["fidelity"] == "sampled" and not figures["decode_requests"]["sum"]
        figures = {**figures, "decode_requests": None, "decode_tokens": None} if unlogged else figures
        by_phase, times = figures["steps_by_phase"], figures["time_by_phase_ms"] or {}
        rows += [
            (Message("Steps: prefill / decode / mixed / other"), _joined(by_phase, *by_phase)),
            (Message("Of the other steps, encoding pictures"), format_number(figures["encode_steps"] or None)),
            (Message("Time encoding pictures"), _joined(times if "encode" in times else None, "encode", unit=" ms")),
            (Message("Mixed steps that cannot be split"), format_number(figures["unsplit_steps"] or None)),
            (Message("Prefill requests: sum / max"), _joined(figures["prefill_requests"], "sum", "max")),
            (Message("Decode requests: sum / max"), _joined(figures["decode_requests"], "sum", "max")),
            (Message("Prefill tokens: sum / max"), _joined(figures["prefill_tokens"], "sum", "max")),
            (Message("Decode tokens: sum / max"), _joined(figures["decode_tokens"], "sum", "max")),
            (Message("Requests in the largest batch"), _joined(figures["batch_size"], "max")),
            (Message("Step time, ms: p50 / p99 / max"), _joined(figures["step_ms"], "p50", "p99", "max")),
            (Message("Device time, ms: p50 / p99 / max"), _joined(figures["device_ms"], "p50", "p99", "max")),
        ]
    rows += [
        (Message("Servers, processes or ranks"), format_number(servers) if servers > 1 else MISSING),
        (Message("Most waiting or prefilling"), _joined(figures["waiting_or_prefilling"], "max")),
        (Message("Most decoding"), _joined(figures["decoding"], "max")),
    ]
    if requests := figures.get("requests"):
        rows += [
            (Message("Unfinished or failed requests"), _joined(requests, "unfinished")),
            (Message("Prompt tokens: sum / max"), _joined(requests["prompt_tokens"], "sum", "max")),
            (Message("Output tokens: sum / max"), _joined(requests["output_tokens"], "sum", "max")),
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
    return [(label, _joined(requests[key], "p50", "p90", "p99")) for key, label in labels.items() if requests[key]]


def everything(figures: Figures) -> list[Row]:
    return [*headline(figures), *details(figures), *latencies(figures)]


def table(*columns: list[Row]) -> Table:
    """One trace's rows as a table, or those of two traces under Before and After."""
    sides = [dict(rows) for rows in columns]
    labels = dict.fromkeys(label for side in sides for label in side)
    header: list[Cell] = ["", Message("Before"), Message("After")] if len(sides) > 1 else []
    return Table(header, [(label, *(side.get(label) for side in sides)) for label in labels])


def _joined(figures: Figures | None, *keys: str, unit: str = "") -> str:
    if not figures or figures[keys[0]] is None:
        return MISSING
    return " / ".join(format_number(figures[key]) for key in keys) + unit
