"""Results of `vllm bench serve --save-result --save-detailed`: requests as the client timed them, and no batches."""

import json
import re
from itertools import zip_longest
from math import nan
from statistics import median_low
from typing import Any

from workbench.core.formatting import format_bytes
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.traces.readers.context import Reading
from workbench.traces.recorder import Recorder
from workbench.traces.sources import Source
from workbench.traces.table import Request
from workbench.traces.trace import Lane

MAX_BYTES = 500_000_000
_PAUSE_FACTOR = 4
_KEYS = ("ttfts", "itls", "start_times", "input_lens", "output_lens", "errors")


def recognises(head: bytes) -> bool:
    marks = (b'"ttfts"', b'"input_lens"', b'"total_input_tokens"', b'"itls"')
    return head.lstrip().startswith((b"{", b"[")) and any(mark in head for mark in marks)


def read(source: Source, reading: Reading) -> None:
    text = ""
    if _has_request_times(source):
        with source.open_text() as stream:
            text = stream.read()
        source.cut_off |= not text[-4096:].rstrip().endswith(("}", "}]", "}\n]"))
    # --append-result writes several runs to one file.
    runs = list(zip_longest(*(_arrays(text, key) for key in _KEYS), fillvalue=[]))
    if not any(run[0] for run in runs):
        raise WorkbenchError(
            "{name} holds no batch information or request times. Run vllm bench serve with --save-detailed.",
            name=source.name,
        )
    recorder = reading.recorder("vllm-bench", source)
    recorder.set_fidelity(
        "concurrency",
        Message(
            "A client sees requests, not batches: this counts how many overlapped, and waiting cannot be told from "
            "prefill. Start vLLM with --enable-logging-iteration-details to log real batches."
        ),
    )
    recorder.note(Message("One gap between outputs can cover several tokens."))
    for number, run in enumerate(runs):
        lane = recorder.lane(source, Lane(process=str(number + 1) if len(runs) > 1 else ""))
        for place, values in enumerate(zip_longest(*run)):
            try:
                _record(recorder, lane, place, *values)
            except (TypeError, ValueError, OverflowError):
                recorder.unreadable[source.name] += not source.cut_off


def _has_request_times(source: Source) -> bool:
    """Goes through the file a megabyte at a time, so that one which will be refused is never held in memory."""
    size, found, tail = 0, False, b""
    for chunk in source.chunks():
        size += len(chunk)
        if max(size, source.size) > MAX_BYTES:
            raise LimitError(
                "{name} is over the limit of {limit} for benchmark results. Run fewer prompts.",
                name=source.name,
                limit=format_bytes(MAX_BYTES),
            )
        found, tail = found or b'"ttfts"' in tail + chunk, chunk[-8:]
    return found


def _arrays(text: str, key: str) -> list[list[Any]]:
    """Each array is decoded on its own, so that those before a cut survive it and the texts are never built."""
    arrays = []
    for match in re.finditer(rf'"{key}"\s*:\s*(?=\[)', text):
        try:
            arrays.append(json.JSONDecoder().raw_decode(text, match.end())[0])
        except (ValueError, RecursionError):
            break
    return arrays


def _record(recorder: Recorder, lane: int, place: int, ttft: float, gaps: list[float] | None, *rest: Any) -> None:
    start, prompt_tokens, output_tokens = (nan if value is None else float(value) for value in rest[:3])
    label = recorder.text(str(place))
    if rest[3] or float(ttft) == 0:
        recorder.requests.add(Request(lane, label, start, prompt_tokens=prompt_tokens, unfinished=True))
        return
    gaps_ms = [float(gap) * 1000 for gap in gaps or ()]
    first_token = float(ttft) * 1000
    total = nan if gaps is None else first_token + sum(gaps_ms)
    usual = median_low(gaps_ms or [0])
    paused = sum(gap - usual for gap in gaps_ms if gap > _PAUSE_FACTOR * usual) if usual else nan
    request = Request(lane, label, start, nan, first_token, total, prompt_tokens, output_tokens, paused_ms=paused)
    recorder.requests.add(request)
    recorder.gaps.extend(len(gaps_ms), lane=lane, start=start, duration_ms=gaps_ms)
