"""vLLM's log: a line for each step where that is switched on, and a sample of concurrency every ten seconds."""

import re
from math import nan

from workbench.messages import Message
from workbench.traces.readers.clock import StartEstimator, parse_stamp
from workbench.traces.readers.servers import Log
from workbench.traces.table import OTHER, Sample, Step
from workbench.traces.trace import Lane

MARKS = ("Iteration(", "Avg prompt throughput")

_STEP = re.compile(
    r"Iteration\(\d+\).{0,12}?: (\d+) context requests, (\d+) context tokens, (\d+) generation requests, "
    r"(\d+) generation tokens(?:, iteration elapsed time: ([\d.]+) ms)?"
)
_COUNTS = re.compile(r"(Running|Waiting|Pending): (\d+) reqs")
_KV_USAGE = re.compile(r"(?<!C)[A-Z]PU KV cache usage: ([\d.]+)%")
_STAMP = re.compile(r"(\d{4}-)?(\d\d-\d\d \d\d:\d\d:\d\d(?:[.,]\d+)?)")
_PROCESS = re.compile(r"pid=(\d+)")
_ENGINE = re.compile(r"Engine (\d+):|EngineCore_(?:DP)?(\d+)")
_LEAP_YEAR = 2000
_HALF_A_YEAR = 183 * 86400


class Parser:
    def __init__(self, log: Log, server: Lane) -> None:
        self._recorder, self._source, self._server = log.recorder, log.source, server
        self._estimator = StartEstimator()
        self._calendar = log.facts

    def feed(self, line: str) -> None:
        process, engine, usage = _PROCESS.search(line), _ENGINE.search(line), _KV_USAGE.search(line)
        rank = str(int(engine[1] or engine[2])) if engine else ""
        lane = self._recorder.lane(self._source, Lane(self._server.host, process[1] if process else "", rank))
        stamp, kv_usage = self._stamp(line), float(usage[1]) / 100 if usage else nan
        if "Iteration(" not in line:
            counts = {name: float(count) for name, count in _COUNTS.findall(line)}
            waiting = counts.get("Waiting", counts.get("Pending", nan))
            self._recorder.samples.add(Sample(lane, stamp, counts["Running"], waiting=waiting, kv_usage=kv_usage))
            return
        if not (match := _STEP.search(line)):
            raise ValueError(line)
        prefill, prefill_tokens, decode, decode_tokens, duration = (float(value or nan) for value in match.groups())
        if duration == 0:
            self._recorder.note(Message("Steps logged as 0 ms, as asynchronous scheduling does, are left untimed."))
            duration = nan
        start = self._estimator.start(lane, stamp, duration)
        if "(dummy)" in line:
            label = self._recorder.text("dummy")
            self._recorder.steps.add(Step(lane, OTHER, label, start, duration, 0, 0, 0, 0, 0, kv_usage=kv_usage))
        else:
            columns = {"prefill_tokens": prefill_tokens, "decode_tokens": decode_tokens, "kv_usage": kv_usage}
            self._recorder.batch(lane, "", prefill, decode, start=start, duration_ms=duration, **columns)

    def close(self) -> None:
        self._recorder.coarse_clock = True
        if len(self._recorder.steps):
            self._recorder.set_fidelity(
                "exact", Message("Every step is a real batch. The log is stamped to the second, and so are the times.")
            )
        else:
            self._recorder.set_fidelity(
                "concurrency",
                Message(
                    "These are samples of how many requests were running, not batches. "
                    "Start vLLM with --enable-logging-iteration-details to log real ones."
                ),
            )

    def _stamp(self, line: str) -> float:
        """Stamps have no year, so a jump back of over half a year is taken for New Year."""
        if not (match := _STAMP.search(line)):
            return nan
        year = self._calendar.get("year", _LEAP_YEAR)
        stamp = parse_stamp(f"{year}-{match[2]}")
        if stamp < self._calendar.get("last stamp", 0) - _HALF_A_YEAR:
            self._calendar["year"] = year + 1
            stamp = parse_stamp(f"{year + 1}-{match[2]}")
        self._calendar["last stamp"] = stamp
        return stamp
