"""The record of an engine's steps and finished requests: chat writes it, traces reads it. It holds no text.

The file is JSON Lines: a header, then one record per line, told apart by `kind`. Times are Unix seconds.
Every field added since the first release has a default, so older files open as they are.
"""

from collections import deque

import msgspec

FORMAT = "workbench-steplog"
VERSION = 1
CAPACITY = 50_000


class Header(msgspec.Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    engine: str = ""
    model: str = ""
    slots: int = 0
    cache_capacity: int = 0
    dropped_steps: int = 0
    """Older steps that no longer fit in the log."""


class Step(msgspec.Struct, tag="step", tag_field="kind", gc=False):
    start: float
    seconds: float
    prefill_requests: int
    prefill_tokens: int
    decode_requests: int
    decode_tokens: int
    """Tokens fed for decoding, drafts included."""
    waiting: int
    cache_tokens: int
    """Cache cells in use after the step, prefixes kept for later turns included."""
    active_cache_tokens: int = 0
    """The part of `cache_tokens` that running requests hold, which cannot be given up."""
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    encoded_tiles: int = 0
    """Tiles of a picture that the vision encoder worked on. Such a step feeds no tokens."""


class RequestRecord(msgspec.Struct, tag="request", tag_field="kind", gc=False):
    id: int
    arrived: float
    started: float | None
    first_token: float | None
    ended: float
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    finish_reason: str
    pushed_out: int = 0
    """How often it lost its cache to other requests and was queued again."""
    stalled_seconds: float = 0.0
    """Time that its decoding spent in steps that also prefilled other requests' prompts."""
    encode_seconds: float = 0.0
    """Time spent encoding its pictures, between `started` and `first_token`."""
    pushed_out_seconds: float = 0.0
    """Time from losing its cache until it had been prefilled again, summed over `pushed_out`."""


class StepLog:
    """The newest `capacity` steps, and a tenth as many requests."""

    def __init__(self, header: Header, capacity: int = CAPACITY) -> None:
        self._header = header
        self._steps: deque[Step] = deque(maxlen=capacity)
        self._requests: deque[RequestRecord] = deque(maxlen=max(1, capacity // 10))
        self._steps_seen = 0

    def add(self, record: Step | RequestRecord) -> None:
        if isinstance(record, Step):
            self._steps.append(record)
            self._steps_seen += 1
        else:
            self._requests.append(record)

    def dump(self) -> bytes:
        header = msgspec.structs.replace(self._header, dropped_steps=self._steps_seen - len(self._steps))
        return msgspec.json.Encoder().encode_lines([header, *self._steps, *self._requests])
