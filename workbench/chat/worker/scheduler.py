"""Continuous batching over any back end: what goes into each step, and what becomes of its logits."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.chat.contract import EngineUnavailableError, Event, FinishReason
from workbench.chat.worker.backend import Backend, Feed
from workbench.chat.worker.generation import Generation
from workbench.chat.worker.slots import Slot, Slots
from workbench.core.steplog import Step, StepLog
from workbench.errors import WorkbenchError

Emit = Callable[[int, Event | WorkbenchError], None]

# Cache kept free per running reply when another is admitted, so that it is not pushed straight out again.
_GROWING_ROOM = 16
# A grammar may force several tokens at once. A longer run than this goes in as a prompt does.
_LONGEST_DECODE = 16


@dataclass(slots=True)
class _Work:
    """One generation's share of a step."""

    generation: Generation
    feed: Feed
    draft: list[int]
    accepted: int = 0


class Scheduler:
    """Not thread-safe: one loop calls `add`, `cancel` and `step`. Events leave through `emit(number, event)`."""

    def __init__(self, backend: Backend, emit: Emit, log: StepLog, *, prefill_chunk: int, draft_tokens: int) -> None:
        self._backend = backend
        self._limits = backend.capabilities
        self._emit = emit
        self._log = log
        self._prefill_chunk = prefill_chunk
        self._draft_tokens = min(draft_tokens, self._limits.max_outputs - 1)
        self._slots = Slots(backend)
        self._waiting: deque[Generation] = deque()
        self._running: dict[Generation, Slot] = {}  # oldest first

    @property
    def busy(self) -> bool:
        return bool(self._running or self._waiting)

    def add(self, generation: Generation) -> None:
        self._waiting.append(generation)
        if generation.finish_reason:  # its grammar left no choice at all
            self._finish(generation, generation.finish_reason)

    def cancel(self, number: int) -> None:
        for generation in (*self._running, *self._waiting):
            if generation.number == number:
                self._finish(generation, "cancelled")

    def step(self) -> None:
        started = time.time()
        self._admit()
        decodes = self._plan_decodes()
        batch = decodes + self._plan_prefills(sum(len(work.feed.tokens) for work in decodes))
        self._slots.make_room(sum(len(work.feed.tokens) for work in batch))
        try:
            logits = self._backend.step([work.feed for work in batch])
        except WorkbenchError as error:
            for work in batch:
                self._fail(work.generation, error)
            return
        row = 0
        for work in batch:
            self._apply(work, logits[row : row + work.feed.outputs])
            row += work.feed.outputs
        self._record(started, decodes, batch[len(decodes) :])

    @property
    def _reserved(self) -> int:
        """The cache that the running replies fill once everything known of them has been fed."""
        return sum(len(generation.tokens) for generation in self._running)

    def _admit(self) -> None:
        # When the replies outgrow the shared cache, the youngest steps aside and later resumes where it was.
        while self._reserved > self._limits.context:
            generation, slot = self._running.popitem()
            self._slots.release(slot)
            self._waiting.appendleft(generation)
        while self._waiting and self._slots.any_idle:
            generation = self._waiting[0]
            if self._reserved + len(generation.tokens) + _GROWING_ROOM * len(self._running) > self._limits.context:
                return
            slot = self._running[self._waiting.popleft()] = self._slots.claim(generation.tokens)
            if generation.started is None:
                generation.started, generation.cached_tokens = (
                    time.time(),
                    min(len(slot.tokens), generation.prompt_tokens),
                )

    def _is_decoding(self, generation: Generation) -> bool:
        held = len(self._running[generation].tokens)
        longest = min(_LONGEST_DECODE, self._limits.batch_size // len(self._running), self._backend.prefill_room(held))
        return generation.first_token is not None and len(generation.tokens) - held <= max(1, longest)

    def _plan_decodes(self) -> list[_Work]:
        decoding = {generation: slot for generation, slot in self._running.items() if self._is_decoding(generation)}
        known = sum(len(generation.tokens) - len(slot.tokens) for generation, slot in decoding.items())
        # Drafts are cheap only while the batch is small enough for memory traffic, not arithmetic, to set its cost.
        spare = self._draft_tokens + 1 - len(self._running)
        spare = min(spare, self._limits.context - self._reserved, self._limits.batch_size - known)
        decodes = []
        for generation, slot in decoding.items():
            limit = min(spare, generation.room - 1)
            draft = generation.draft(limit) if limit > 0 else []
            spare -= len(draft)
            held = len(slot.tokens)
            decodes.append(
                _Work(generation, Feed(slot.index, held, generation.tokens[held:] + draft, 1 + len(draft)), draft)
            )
        return decodes

    def _plan_prefills(self, decode_tokens: int) -> list[_Work]:
        pending = [
            (generation, slot) for generation, slot in self._running.items() if not self._is_decoding(generation)
        ]
        budget = self._limits.batch_size - decode_tokens
        if decode_tokens:  # others are waiting for their next token
            budget = min(budget, self._prefill_chunk)
        # Shortest first, so that a quick question is not held up behind a long document.
        pending.sort(key=lambda pair: len(pair[0].tokens) - len(pair[1].tokens))
        prefills, taken = [], 0
        for generation, slot in pending:
            start, length = len(slot.tokens), len(generation.tokens)
            end = min(length, start + min(budget, self._backend.prefill_room(start)) - taken)
            if end == length > start + 1 and self._limits.batch_dependent and generation.sampler.repeatable:
                end -= 1  # a repeat of this prompt feeds its last token alone, and should get the same logits
            if end > start:
                feed = Feed(slot.index, start, generation.tokens[start:end], int(end == length))
                prefills.append(_Work(generation, feed, []))
                taken += end - start
        return prefills

    def _apply(self, work: _Work, logits: NDArray[np.float32]) -> None:
        generation, slot = work.generation, self._running[work.generation]
        slot.tokens += work.feed.tokens
        if not work.feed.outputs:
            return
        try:
            work.accepted = generation.advance(logits, work.draft)
        except WorkbenchError as error:
            self._fail(generation, error)
            return
        if work.draft:
            generation.drafter.record(len(work.draft), work.accepted)
            self._slots.truncate(slot, len(slot.tokens) - len(work.draft) + work.accepted)
        for event in generation.take_events():
            self._emit(generation.number, event)
        if generation.finish_reason:
            self._finish(generation, generation.finish_reason)

    def _finish(self, generation: Generation, reason: FinishReason) -> None:
        self._remove(generation, reason)
        for event in generation.finish(reason):
            self._emit(generation.number, event)

    def _fail(self, generation: Generation, error: WorkbenchError) -> None:
        self._slots.forget(self._running[generation])
        self._remove(generation, "error")
        self._emit(generation.number, EngineUnavailableError.of(error.message))

    def _remove(self, generation: Generation, reason: str) -> None:
        if generation in self._running:
            self._slots.release(self._running.pop(generation))
        else:
            self._waiting.remove(generation)
        self._log.add(generation.record(reason))

    def _record(self, started: float, decodes: list[_Work], prefills: list[_Work]) -> None:
        self._log.add(
            Step(
                start=started,
                seconds=time.time() - started,
                prefill_requests=len(prefills),
                prefill_tokens=sum(len(work.feed.tokens) for work in prefills),
                decode_requests=len(decodes),
                decode_tokens=sum(len(work.feed.tokens) for work in decodes),
                waiting=len(self._waiting),
                cache_tokens=self._slots.cached_tokens,
                active_cache_tokens=sum(len(slot.tokens) for slot in self._running.values()),
                drafted_tokens=sum(len(work.draft) for work in decodes),
                accepted_tokens=sum(work.accepted for work in decodes),
            )
        )
