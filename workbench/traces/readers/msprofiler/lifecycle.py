"""Following each request from arrival to reply, across the processes of a capture."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import isnan, nan

from workbench.traces.readers.msprofiler.events import Event, id_of, members_of
from workbench.traces.recorder import Recorder
from workbench.traces.table import Request

# Only the earliest of each matters.
_MILESTONES = {
    "httpReq": "arrived",
    "Enqueue": "queued",
    "ReqEnQueue": "queued",
    "Dequeue": "dequeued",
    "ReqDeQueue": "dequeued",
    "detokenize": "detokenized",
    "decode": "detokenized",
    "sendResponse": "sent",
    "httpRes": "ended",
}


@dataclass
class Life:
    moments: dict[str, float] = field(default_factory=dict)
    prompt_tokens: float = nan
    output_tokens: float = nan
    prefill_ends: list[float] = field(default_factory=list)
    decode_ends: list[float] = field(default_factory=list)
    lane: int | None = None

    def reach(self, milestone: str, time: float) -> None:
        self.moments[milestone] = min(time, self.moments.get(milestone, time))

    def absorb(self, other: "Life") -> None:
        for milestone, time in other.moments.items():
            self.reach(milestone, time)
        self.prompt_tokens = other.prompt_tokens if isnan(self.prompt_tokens) else self.prompt_tokens
        self.output_tokens = other.output_tokens if isnan(self.output_tokens) else self.output_tokens
        self.prefill_ends += other.prefill_ends
        self.decode_ends += other.decode_ends
        # A request belongs to the scheduler that decoded it.
        self.lane = other.lane if self.lane is None or other.decode_ends else self.lane


class Lifecycles:
    """One process's view of its requests, under the ids that it used."""

    def __init__(self) -> None:
        self.lives: dict[str, Life] = defaultdict(Life)
        self.links: dict[str, str] = {}
        """From the engine's id to the HTTP id."""

    def add(self, name: str, starts: Sequence[float], ends: Sequence[float], events: Sequence[Event]) -> None:
        milestone = _MILESTONES.get(name)
        for start, end, event in zip(starts, ends, events, strict=True):
            if event.link_from is not None and event.link_to is not None:
                self.links[id_of(event.link_to)] = id_of(event.link_from)
                continue
            prompt, output = (
                event.prompt_tokens or event.old_prompt_tokens,
                event.output_tokens or event.old_output_tokens,
            )
            try:
                members = members_of(event) if milestone or prompt or output else []
            except ValueError:
                continue  # the request keeps its other events, and shows as unfinished if it needed this one
            for member in members:
                life = self.lives[id_of(member)]
                if milestone:
                    life.reach(milestone, start if milestone == "arrived" else end)
                life.prompt_tokens, life.output_tokens = prompt or life.prompt_tokens, output or life.output_tokens


def record_request(recorder: Recorder, lane: int, name: str, life: Life) -> None:
    moments = life.moments
    if "arrived" not in moments:
        return
    arrived = moments["arrived"]
    decodes = sorted(life.decode_ends)
    # The first token follows the last prefill chunk. A prefill after decoding began is a recomputation.
    prefills = [end for end in life.prefill_ends if not decodes or end < decodes[0]]
    outputs = [max(prefills), *decodes] if prefills else decodes
    signs = [*outputs[:1], *(moments[key] for key in ("detokenized", "sent") if key in moments)]
    first_token, total = (max(signs, default=nan) - arrived) * 1000, (moments.get("ended", nan) - arrived) * 1000
    queue = (moments.get("dequeued", nan) - moments.get("queued", arrived)) * 1000
    tokens = life.prompt_tokens, life.output_tokens
    recorder.requests.add(Request(lane, recorder.text(name), arrived, queue, first_token, total, *tokens, isnan(total)))
    gaps = [(later - earlier) * 1000 for earlier, later in pairwise(outputs)]
    recorder.gaps.extend(len(gaps), lane=lane, start=arrived, duration_ms=gaps)
