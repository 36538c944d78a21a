"""SGLang's scheduler log: every prefill batch, and one decode step in forty unless the interval was changed."""

import re
from math import nan

from workbench.messages import Message
from workbench.traces.readers.clock import parse_stamp
from workbench.traces.recorder import Recorder
from workbench.traces.sources import Source
from workbench.traces.trace import Lane

MARKS = ("Prefill batch", "Decode batch", "decode_log_interval=")

_BATCH = re.compile(r"(Prefill|Decode) batch(?: \[\d+\])?[.,]?")
_PAIR = re.compile(r"([#a-z][a-z -]{0,30}): (\d+(?:\.\d+)?)")
_PREFIX = re.compile(r"\[(\d{4}-\d\d-\d\d [\d:.,]+)?((?: ?[A-Z_]+\d+)*)\]")
_RANKS = re.compile(r"([A-Z_]+)(\d+)")
_INTERVAL = re.compile(r"decode_log_interval=(\d{1,9})")


class Parser:
    def __init__(self, recorder: Recorder, source: Source, host: str) -> None:
        self._recorder, self._source, self._host = recorder, source, host
        self._interval: int | None = None
        self._first_ranks: dict[str, dict[str, str]] = {}
        self._repeating_ranks: set[str] = set()

    def feed(self, line: str) -> None:
        if not (batch := _BATCH.search(line)):
            if interval := _INTERVAL.search(line):
                self._interval = int(interval[1])
            return
        prefix = _PREFIX.search(line, 0, batch.start())
        ranks = dict(_RANKS.findall(prefix[2])) if prefix else {}
        rank = ranks.get("DP", "")
        values = {key.strip(): float(value) for key, value in _PAIR.findall(line, batch.end())}
        # The tensor and pipeline ranks of one data-parallel rank run the same batches, so only the first is counted.
        if self._first_ranks.setdefault(rank, ranks) != ranks:
            self._repeating_ranks.add(str(ranks))
            return
        lane = self._recorder.lane(self._source, Lane(self._host, rank=rank))
        stamp = prefix[1] or "" if prefix else ""
        self._recorder.coarse_clock |= stamp[-3:-2] == ":"
        columns = {
            "start": parse_stamp(stamp),
            "waiting": values.get("#queue-req", nan),
            "kv_usage": max((value for key, value in values.items() if key.endswith("token usage")), default=nan),
        }
        if batch[1] == "Prefill":
            size, tokens = values["#new-seq"], values["#new-token"]
            self._recorder.batch(lane, "Prefill", size, 0, prefill_tokens=tokens, decode_tokens=0, **columns)
        else:
            self._recorder.batch(lane, "Decode", 0, values["#running-req"], prefill_tokens=0, **columns)

    def close(self) -> None:
        self._recorder.repeats += len(self._repeating_ranks)
        if self._interval == 1:
            return
        self._recorder.set_fidelity(
            "sampled",
            Message(
                "Every prefill batch is here, but decode is logged once in {interval} steps ({basis}), so decode "
                "counts and sums cover only those. Start SGLang with --decode-log-interval 1 to log every step.",
                interval=self._interval or 40,
                basis=Message("as the log states") if self._interval else Message("the default; the log does not say"),
            ),
        )
