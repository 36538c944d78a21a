"""Following each request from arrival to reply, across the processes of a capture."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf, isnan, nan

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
    cached_tokens: float | None = None
    queueings: list[float] = field(default_factory=list)
    """When it entered the waiting queue."""
    pushed_out: list[float] = field(default_factory=list)

    @property
    def admitted(self) -> float:
        """When it left the queue, by the queue's own events, or else by its state, or else by its first batch."""
        return next(
            (self.moments[key] for key in ("dequeued", "stopped waiting", "scheduled") if key in self.moments), nan
        )

    def reach(self, milestone: str, time: float) -> None:
        self.moments[milestone] = min(time, self.moments.get(milestone, time))

    def absorb(self, other: "Life") -> None:
        for milestone, time in other.moments.items():
            self.reach(milestone, time)
        self.prompt_tokens = other.prompt_tokens if isnan(self.prompt_tokens) else self.prompt_tokens
        self.output_tokens = other.output_tokens if isnan(self.output_tokens) else self.output_tokens
        self.cached_tokens = other.cached_tokens if self.cached_tokens is None else self.cached_tokens
        # Judged within one process, since on a decode node every request queues a second time.
        self.pushed_out += [*other.pushed_out, *(time for time in other.queueings if time > other.admitted)]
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
            waiting = event.waiting_change if name == "ReqState" else 0
            queues = waiting > 0 or (milestone == "queued" and "wait" in str(event.queue_name).lower())
            pushed_out = name == "SwapOut" or (name == "ReqState" and event.loses_cache)
            try:
                members = members_of(event) if milestone or prompt or output or waiting or pushed_out else []
            except ValueError:
                continue  # the request keeps its other events, and shows as unfinished if it needed this one
            for member in members:
                life = self.lives[id_of(member)]
                if milestone:
                    life.reach(milestone, start if milestone == "arrived" else end)
                if waiting < 0:
                    life.reach("stopped waiting", end)
                if queues:
                    life.queueings.append(start)
                if pushed_out:
                    life.pushed_out.append(start)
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
    queued = moments.get("queued", arrived)
    queue = (life.admitted - (queued if queued <= life.admitted else arrived)) * 1000
    tokens = life.prompt_tokens, life.output_tokens
    # An execution span may time only the launch, so a prefill is over at the latest when decoding is first scheduled.
    # That is also when the first token exists, though a reply that is not streamed sends it only with the last.
    prefilled = min(max(signs, default=nan), moments.get("decode scheduled", inf))
    first_token, total = (prefilled - arrived) * 1000, (moments.get("ended", nan) - arrived) * 1000
    absences = _absences(life, outputs)
    request = Request(lane, recorder.text(name), arrived, queue, first_token, total, *tokens, isnan(total))._replace(
        cached_tokens=nan if life.cached_tokens is None else life.cached_tokens,
        prefill_ms=(prefilled - min(life.admitted, moments.get("scheduled", inf))) * 1000,
        pushed_out=len(absences),
        pushed_out_ms=sum(absences) * 1000 if absences else nan,
    )
    recorder.requests.add(request)
    gaps = [(later - earlier) * 1000 for earlier, later in pairwise(outputs)]
    recorder.gaps.extend(len(gaps), lane=lane, start=arrived, duration_ms=gaps)


def _absences(life: Life, outputs: list[float]) -> list[float]:
    """The seconds from each time that it was pushed out until its next token. Several events may mark the same one."""
    resumed = [*outputs, life.moments.get("ended", inf)]
    # A recomputation shows that it lost its cache after the token before, even where no state says so.
    recomputed = [outputs[bisect_right(outputs, end) - 1] for end in life.prefill_ends if outputs and end > outputs[0]]
    left_at: dict[int, float] = {}
    for time in sorted([*life.pushed_out, *recomputed]):
        left_at.setdefault(bisect_right(outputs, time), time)
    return [max(0, resumed[place] - time) for place, time in left_at.items()]
