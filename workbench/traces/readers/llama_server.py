"""llama-server's log: each request's timing and, in some builds, its prefill chunks, but no decode steps."""

import re
from dataclasses import dataclass
from math import isnan, nan

from workbench.messages import Message
from workbench.traces.readers.servers import Log
from workbench.traces.table import Request
from workbench.traces.trace import Lane

MARKS = ("| task ", " eval time = ")

_SLOT = re.compile(r"id +(\d+) \| task (\d+) \|")
_STAMP = re.compile(r"\b(\d{1,9})\.(\d\d)\.(\d{3})\.(\d{3}) ")
_TIMING = re.compile(r"(prompt )?eval time = +([\d.]+) ms / +(\d+) (?:tokens|runs)")
_CHUNK = re.compile(
    r"prompt (?:processing progress|processing done|done), n_(?:past|tokens) = (\d+), \S*n_tokens = (\d+)"
)
_RESUME = re.compile(r"(?:memory_seq_rm|kv cache rm) \[(\d+), end\)")
_WHOLE_PROMPT = re.compile(r"new prompt,.*(?:task\.n_tokens|n_prompt_tokens) = (\d+)")
_HELD_AT_THE_END = re.compile(r"stop processing: n_(?:tokens|past) = (\d+), truncated = 0")


@dataclass(eq=False)
class _Task:
    name: str
    start: float
    position: float = nan
    """How much of the prompt is in the cache."""
    prefill: tuple[float, float] = (nan, nan)
    decode: tuple[float, float] = (nan, nan)
    """Milliseconds and tokens."""
    released: bool = False
    """A task stays until its slot's next, since some builds print its timings after releasing it."""
    whole_prompt: float = nan
    resumed_at: float = nan
    held_at_the_end: float = nan
    first_step: float = nan
    last_step: float = nan

    @property
    def cached_tokens(self) -> float:
        """Builds differ in what they log. At its usual level the newest says only what the slot held in the end."""
        prefilled, generated = self.prefill[1], self.decode[1]
        # The last token of a reply is never fed, which some builds count and some do not.
        left_over = self.held_at_the_end - prefilled - generated
        readings = (self.whole_prompt - prefilled, self.resumed_at, 0 if left_over in (0, -1) else left_over + 1)
        return next((reading for reading in readings if reading >= 0), nan)


@dataclass
class _Batch:
    start: float
    tasks: list[_Task]
    prefill_tokens: float
    decode_tokens: float
    decoding: float


class Parser:
    def __init__(self, log: Log, server: Lane) -> None:
        self._recorder, self._lane = log.recorder, log.recorder.lane(log.source, server)
        self._slots: dict[str, _Task] = {}
        self._speaker: _Task | None = None
        self._batch: _Batch | None = None
        self._has_times = False

    def feed(self, line: str) -> None:
        stamp = _STAMP.search(line)
        self._has_times |= bool(stamp)
        now = int(stamp[1]) * 60 + float(f"{stamp[2]}.{stamp[3]}{stamp[4]}") if stamp else nan
        if slot := _SLOT.search(line):
            starts = "processing task" in line
            task = self._slots.get(slot[1])
            if starts or task is None or task.name != slot[2]:
                if not (starts or "prompt" in line or "print_timing" in line):
                    return  # housekeeping for a task that has ended
                self._end(slot[1])
                self._slots[slot[1]] = _Task(slot[2], now if starts else nan)
            self._speaker = self._slots[slot[1]]
            self._speaker.released |= "stop processing" in line
        # Timing lines may lack the slot's prefix; they follow a line that has it.
        if not (task := self._speaker):
            return
        if " eval time = " in line:
            if not (timing := _TIMING.search(line)):
                raise ValueError(line)
            setattr(task, "prefill" if timing[1] else "decode", (float(timing[2]), float(timing[3])))
        elif resume := _RESUME.search(line):
            task.position = float(resume[1])
            if isnan(task.resumed_at) and not isnan(task.whole_prompt):
                task.resumed_at = task.position
        elif whole := _WHOLE_PROMPT.search(line):
            task.whole_prompt = float(whole[1])
        elif held := _HELD_AT_THE_END.search(line):
            task.held_at_the_end = float(held[1])
        elif chunk := _CHUNK.search(line):
            self._add_chunk(task, now, float(chunk[1]), float(chunk[2]))

    def close(self) -> None:
        self._flush()
        for slot in list(self._slots):
            self._end(slot)
        if len(self._recorder.steps):
            reason = Message("Only steps with a prefill chunk are here: llama-server logs no decode steps.")
            self._recorder.set_fidelity("sampled", reason)
        else:
            self._recorder.set_fidelity("concurrency", Message("This log times requests, not batches."))
        if not self._has_times:
            self._recorder.note(
                Message("To see how requests overlap, start llama-server with --log-timestamps --log-prefix.")
            )
        self._recorder.note(
            Message("Time to first token is prompt time alone; sums of prompt tokens exclude cache hits.")
        )

    def _add_chunk(self, task: _Task, now: float, position: float, batch_tokens: float) -> None:
        """The logged size is the batch's so far: decode tokens, then other slots' chunks, then this one."""
        added, task.position = position - task.position, position
        if added == 0:
            return  # some builds log the last chunk as progress and again as done
        others = sum(not other.released for other in self._slots.values() if other is not task)
        if not others or not 0 < added <= batch_tokens:
            added = batch_tokens
        before, batch = batch_tokens - added, self._batch
        if batch and task not in batch.tasks and before == batch.prefill_tokens + batch.decode_tokens:
            batch.tasks.append(task)
            batch.prefill_tokens += added
        else:
            self._flush()
            self._batch = _Batch(now, [task], added, before, min(before, others))

    def _flush(self) -> None:
        if batch := self._batch:
            for task in batch.tasks:
                task.last_step = len(self._recorder.steps)
                task.first_step = task.last_step if isnan(task.first_step) else task.first_step
            tokens = {"prefill_tokens": batch.prefill_tokens, "decode_tokens": batch.decode_tokens}
            self._recorder.batch(self._lane, "", len(batch.tasks), batch.decoding, start=batch.start, **tokens)
        self._batch = None

    def _end(self, slot: str) -> None:
        if task := self._slots.pop(slot, None):
            if self._batch and task in self._batch.tasks:
                self._flush()
            (first_token, prompt_tokens), (decode_ms, output_tokens) = task.prefill, task.decode
            total, label = first_token + decode_ms, self._recorder.text(task.name)
            request = Request(self._lane, label, task.start, nan, first_token, total, prompt_tokens, output_tokens)
            request = request._replace(
                unfinished=not total >= 0,
                cached_tokens=task.cached_tokens,
                prefilled_tokens=prompt_tokens,
                prefill_ms=first_token,
                first_step=task.first_step,
                last_step=task.last_step,
            )
            self._recorder.requests.add(request)
