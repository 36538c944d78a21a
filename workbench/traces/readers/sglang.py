"""SGLang's scheduler log: every prefill batch, and one decode step in forty unless the interval was changed."""

import re
from math import nan

from workbench.messages import Message
from workbench.traces.readers.clock import parse_stamp
from workbench.traces.readers.servers import Log
from workbench.traces.trace import Lane

MARKS = ("Prefill batch", "Decode batch", "decode_log_interval", "decode-log-interval")

_BATCH = re.compile(r"(Prefill|Decode) batch(?: \[\d+\])?[.,]?")
_PAIR = re.compile(r"([#A-Za-z][\w -]{0,30}): (\d+(?:\.\d+)?%?)")
_PREFIX = re.compile(r"\[(\d{4}-\d\d-\d\d [\d:.,]+)?((?: ?[A-Z_]+\d+)*)\]")
_RANKS = re.compile(r"([A-Z_]+)(\d+)")
# As ServerArgs(...), a dictionary, YAML or the command line writes it.
_INTERVAL = re.compile(r"""decode[_-]log[_-]interval[\\'"]* ?[=:, ] ?[\\'"]*(\d{1,9})""")
# The name of a pool of the cache stands before "usage". What is pre-allocated is a part of one.
_POOL = re.compile(r"(?!pre-?allocated)(.*?) ?(?:token )?usage")


class Parser:
    def __init__(self, log: Log, server: Lane) -> None:
        self._recorder, self._source, self._server = log.recorder, log.source, server
        self._facts, self._has_batches = log.facts, False
        self._interval: int | None = None
        self._first_ranks: dict[str, dict[str, str]] = {}
        self._repeating_ranks: set[str] = set()

    def feed(self, line: str) -> None:
        if not (batch := _BATCH.search(line)):
            if interval := _INTERVAL.search(line):
                self._interval = self._facts["interval"] = int(interval[1])
            return
        prefix = _PREFIX.search(line, 0, batch.start())
        ranks = dict(_RANKS.findall(prefix[2])) if prefix else {}
        rank = ranks.get("DP", "")
        values = dict(_PAIR.findall(line, batch.end()))
        # The tensor and pipeline ranks of one data-parallel rank run the same batches, so only the first is counted.
        if self._first_ranks.setdefault(rank, ranks) != ranks:
            self._repeating_ranks.add(str(ranks))
            return
        lane = self._recorder.lane(self._source, self._server._replace(rank=rank))
        self._has_batches = True
        stamp = prefix[1] or "" if prefix else ""
        self._recorder.coarse_clock |= stamp[-3:-2] == ":"
        columns = {
            "start": parse_stamp(stamp),
            "waiting": float(values.get("#queue-req", nan)),
            **self._fullest_pool(values),
        }
        if batch[1] == "Prefill":
            size, tokens = float(values["#new-seq"]), float(values["#new-token"])
            self._recorder.batch(lane, "Prefill", size, 0, prefill_tokens=tokens, decode_tokens=0, **columns)
        else:
            self._recorder.batch(lane, "Decode", 0, float(values["#running-req"]), prefill_tokens=0, **columns)

    def _fullest_pool(self, values: dict[str, str]) -> dict[str, float]:
        """A hybrid model has a pool for each kind of layer, and the first to fill stops new requests."""
        pools = [
            (float(value[:-1]) / 100 if value.endswith("%") else float(value), pool[1])
            for key, value in values.items()
            if key.endswith("usage") and (pool := _POOL.fullmatch(key))
        ]
        usage, name = max(pools, default=(nan, ""))
        return {"kv_usage": usage, "kv_pool": self._recorder.text(name or "token") if len(pools) > 1 else nan}

    def close(self) -> None:
        self._recorder.repeats += len(self._repeating_ranks)
        interval = self._interval or self._facts.get("interval")
        if interval == 1 or not self._has_batches:
            return
        self._recorder.set_fidelity(
            "sampled",
            Message(
                "Every prefill batch is here, but decode is logged once in {interval} steps ({basis}), so decode "
                "counts and sums cover only those. Start SGLang with --decode-log-interval 1 to log every step.",
                interval=interval or 40,
                basis=Message("as the log states") if interval else Message("the default; the log does not say"),
            ),
        )
