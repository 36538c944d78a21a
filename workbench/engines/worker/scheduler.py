"""Continuous batching over any back end: what goes into each step, and what becomes of its logits."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.core.steplog import Step, StepLog
from workbench.engines.contract import EngineUnavailableError
from workbench.engines.events import Encoding, Event, FinishReason
from workbench.engines.worker.backend import Backend, Feed
from workbench.engines.worker.drafting import StepCosts
from workbench.engines.worker.encoding import TileQueue
from workbench.engines.worker.generation import Generation
from workbench.engines.worker.prefixes import Prefix
from workbench.engines.worker.slots import Slot, Slots
from workbench.engines.worker.vision import Tile
from workbench.errors import CancelledError, WorkbenchError
from workbench.prompts.request import InvalidRequestError

Emit = Callable[[int, Event | WorkbenchError], None]

# Cache kept free per running reply when another is admitted, so that it is not pushed straight out again.
_GROWING_ROOM = 16
# A grammar may force several tokens at once. A longer run than this goes in as a prompt does.
_LONGEST_DECODE = 16
# A request waits for a prefix that another is computing, if that saves it this many tokens.
_WORTH_WAITING = 32
# llama.cpp lets every token of an uneven batch attend over all of the batch's sequences. So a feed of this many
# tokens gets a call of its own, and so do the decodes once their sequences are this long together.
_FED_ALONE = 48
_DEEP_DECODES = 1024
# A seeded prompt goes in by steps that end at multiples of this, however fast the machine is just now.
_REPEATABLE_STEP = 64


@dataclass(slots=True)
class _Work:
    """One generation's share of a step."""

    generation: Generation
    feed: Feed
    draft: list[int]
    accepted: int = 0

    @property
    def goes_alone(self) -> bool:
        holds_a_tile = min(self.feed.tokens) < 0
        return holds_a_tile or len(self.feed.tokens) >= _FED_ALONE


class Scheduler:
    """One loop calls `add`, `cancel` and `step`; only `interrupt` is for other threads.

    Events leave through `emit(number, event)`.
    """

    def __init__(
        self,
        backend: Backend,
        emit: Emit,
        log: StepLog,
        *,
        prefill_chunk: int,
        draft_tokens: int,
        memory_bytes: int = 0,
    ) -> None:
        self._backend = backend
        self._limits = backend.capabilities
        self._emit = emit
        self._log = log
        self._prefill_chunk = prefill_chunk
        self._draft_tokens = min(draft_tokens, self._limits.max_outputs - 1)
        self._costs = StepCosts()
        self.slots = Slots(backend, memory_bytes)
        self._waiting: deque[Generation] = deque()
        self._running: dict[Generation, Slot] = {}  # oldest first
        self._tile_queue = TileQueue()
        self._pushed_out_at: dict[Generation, float] = {}
        self._fed_alone: int | None = None
        self._interrupted: set[int] = set()
        self._repeatable_step = min(_REPEATABLE_STEP, self._limits.batch_size)

    @property
    def busy(self) -> bool:
        return bool(self._running or self._waiting)

    def add(self, generation: Generation) -> None:
        self._waiting.append(generation)
        if generation.finish_reason:  # its grammar left no choice at all
            self._finish(generation, generation.finish_reason)

    def interrupt(self, number: int) -> None:
        """Cut short a long call that works for this request alone. `cancel` must follow."""
        self._interrupted.add(number)
        if self._fed_alone == number:
            self._backend.interrupt()

    def cancel(self, number: int) -> None:
        self._interrupted.discard(number)
        for generation in (*self._running, *self._waiting):
            if generation.number == number:
                self._finish(generation, "cancelled")
        self._tile_queue.drop_unless_among(self._tiles_to_encode())

    def step(self) -> None:
        started = time.time()
        self._admit()
        self._push_out()
        decodes = self._plan_decodes()
        prefills = []
        if len(decodes) < len(self._running):
            prefills = self._plan_prefills(_tokens_in(decodes))
            if (tiles := self._tiles_to_encode()) and (self._tile_queue.is_due or not (decodes or prefills)):
                self._encode(self._tile_queue.next_of(tiles), started)
                return
        self.slots.make_room(_tokens_in(decodes + prefills))
        for batch in _separate_calls(decodes, prefills):
            self._run(batch)
        seconds = time.time() - started
        if prefills:
            for work in decodes:
                work.generation.stalled_seconds += seconds
        elif self._draft_tokens:
            self._costs.record(_tokens_in(decodes), seconds)
        self._record(started, seconds, decodes, prefills)

    @property
    def _reserved(self) -> int:
        """The cache that the running replies fill once everything known of them has been fed."""
        unfed = sum(len(generation.tokens) - len(slot.tokens) for generation, slot in self._running.items())
        return self.slots.running_tokens + unfed

    def _admit(self) -> None:
        for generation in list(self._waiting):
            if not self.slots.any_idle:
                return
            repeats = self._must_repeat(generation)
            if repeats:
                match = self.slots.find_repeatable(generation.tokens, generation.keys.held, self._repeatable_step)
            else:
                match = self.slots.find(generation.tokens, generation.keys.held)
            if self._awaits_prefix(generation, match.length):
                continue
            needed = len(generation.tokens) - match.shared_with_running + _GROWING_ROOM * len(self._running)
            if self._reserved + needed > self._limits.context:
                return
            self._waiting.remove(generation)
            slot = self._running[generation] = self.slots.claim(match, generation.keys)
            if repeats:
                slot.repeatable = 0 if self._limits.has_window else len(slot.tokens)
                steps = range(self._repeatable_step, generation.prompt_tokens, self._repeatable_step)
                generation.checkpoint_lengths = set(steps[-2:])  # any others would cut its steps short
            slot.one_off = generation.one_off
            if generation.started is None:
                generation.started = time.time()
                generation.cached_tokens = min(len(slot.tokens), generation.prompt_tokens)

    def _must_repeat(self, generation: Generation) -> bool:
        """A seeded request is computed the same way every time, as long as it has the engine to itself."""
        is_alone = all(other is generation for other in self._running)
        return generation.seeded and is_alone and self._limits.batch_dependent

    def _awaits_prefix(self, generation: Generation, reusable_now: int) -> bool:
        if not self._limits.shares_cells:
            return False
        for other, slot in self._running.items():
            if other.first_token is None:
                coming = Prefix(other.tokens, opened_by=slot.opened_by)
                common = self.slots.may_reuse(coming, generation.tokens[:-1], generation.keys.held)
                if len(slot.tokens) < common and common - reusable_now >= _WORTH_WAITING:
                    other.checkpoint_lengths.add(common)
                    return True
        return False

    def _push_out(self) -> None:
        """When the replies outgrow the shared cache, the youngest steps aside and later resumes where it was."""
        while len(self._running) > 1 and self._reserved > self._limits.context:
            generation, slot = self._running.popitem()
            generation.pushed_out += 1
            self._pushed_out_at.setdefault(generation, time.time())
            self.slots.release(slot)
            self._waiting.appendleft(generation)

    def _is_decoding(self, generation: Generation) -> bool:
        if generation.first_token is None:
            return False
        held = len(self._running[generation].tokens)
        unfed, share = len(generation.tokens) - held, self._limits.batch_size // len(self._running)
        return unfed <= 1 or unfed <= min(_LONGEST_DECODE, share, self._backend.prefill_room(held))

    def _plan_decodes(self) -> list[_Work]:
        decoding = {generation: slot for generation, slot in self._running.items() if self._is_decoding(generation)}
        planned = sum(len(generation.tokens) - len(slot.tokens) for generation, slot in decoding.items())
        spare = self._draft_tokens + 1 - len(self._running)
        if spare > 0:
            spare = min(spare, self._limits.context - self._reserved, self._limits.batch_size - planned)
        if self._limits.needs_checkpoints and len(self._running) > 1:
            spare = 0  # such a model's batch may be computed in parts, and only the last part can be undone
        decodes = []
        for generation, slot in decoding.items():
            held, limit = len(slot.tokens), min(spare, generation.room - 1)
            if self._limits.needs_checkpoints:  # nothing can be undone of a longer feed, forced tokens included
                limit = min(limit, self._limits.max_outputs - (len(generation.tokens) - held))
            draft = generation.draft(limit, self._costs, others=planned - 1) if limit > 0 else []
            spare, planned = spare - len(draft), planned + len(draft)
            feed = Feed(
                slot.index, held, generation.tokens[held:] + draft, 1 + len(draft), self._must_repeat(generation)
            )
            decodes.append(_Work(generation, feed, draft))
        return decodes

    def _plan_prefills(self, decode_tokens: int) -> list[_Work]:
        pending = [pair for pair in self._running.items() if not self._is_decoding(pair[0])]
        budget = self._limits.batch_size - decode_tokens
        if decode_tokens:  # others are waiting for their next token
            budget = min(budget, self._prefill_chunk * len(pending))
        # Shortest first, so that a quick question is not held up behind a long document.
        pending.sort(key=lambda pair: len(pair[0].tokens) - len(pair[1].tokens))
        prefills, taken = [], 0
        for generation, slot in pending:
            start, length = len(slot.tokens), len(generation.tokens)
            end = min(length, start + min(budget, self._backend.prefill_room(start)) - taken)
            if self._must_repeat(generation):
                end = min(length, start - start % self._repeatable_step + self._repeatable_step)
            if self._limits.needs_checkpoints:
                end = min([end, *(stop for stop in generation.checkpoint_lengths if stop > start)])
            if end == length > start + 1 and self._limits.batch_dependent and generation.must_repeat_exactly:
                end -= 1  # a repeat of this prompt feeds its last token alone, and should get the same logits
            end = self._end_between_tiles(generation, start, end)
            if end > start:
                feed = Feed(
                    slot.index, start, generation.tokens[start:end], int(end == length), self._must_repeat(generation)
                )
                prefills.append(_Work(generation, feed, []))
                taken += end - start
        return prefills

    def _unfed_tiles(self, generation: Generation) -> list[tuple[int, Tile]]:
        """Each with its position."""
        held, vision = len(self._running[generation].tokens), self._backend.vision
        if not (vision and generation.tiles) or held >= generation.prompt_tokens:
            return []
        parts = vision.parts_of(generation.tokens[held:])
        return [(held + start, part) for start, part in parts if isinstance(part, Tile)]

    def _tiles_to_encode(self) -> list[Tile]:
        return [tile for generation in self._running for _, tile in self._unfed_tiles(generation) if not tile.encoded]

    def _end_between_tiles(self, generation: Generation, start: int, end: int) -> int:
        """A tile goes in whole, even past the step's budget, and only once it is encoded."""
        for position, tile in self._unfed_tiles(generation):
            if position < end and not tile.encoded:
                return position
            if position < end < position + tile.rows:
                return position if position > start else position + tile.rows
        return end

    def _encode(self, tile: Tile, started: float) -> None:
        users = [generation for generation in self._running if tile in dict(self._unfed_tiles(generation)).values()]
        self._report_encoding(users)
        try:
            self._tile_queue.work_on(tile)
        except WorkbenchError as error:
            for generation in users:
                self._fail(generation, error)
            return
        seconds = time.time() - started
        for generation in self._running:
            if generation in users:
                generation.encode_seconds += seconds
            elif generation.first_token:
                generation.stalled_seconds += seconds
        self._report_encoding(users)
        self._record(started, seconds, [], [], encoded_tiles=1)

    def _report_encoding(self, generations: list[Generation]) -> None:
        for generation in generations:
            left = sum(not tile.encoded for _, tile in self._unfed_tiles(generation))
            progress = Encoding(len(generation.tiles) - left, len(generation.tiles))
            if progress != generation.encoding:
                generation.encoding = progress
                self._emit(generation.number, progress)

    def _run(self, batch: list[_Work]) -> None:
        is_long = len(batch) == 1 and batch[0].goes_alone
        self._fed_alone = batch[0].generation.number if is_long else None
        try:
            if self._fed_alone in self._interrupted:
                return
            logits = self._backend.step([work.feed for work in batch])
        except CancelledError:
            for work in batch:
                self.slots.recover(self._running[work.generation])
            return
        except WorkbenchError as error:
            for work in batch:
                self._fail(work.generation, error)
            return
        finally:
            self._fed_alone = None
        row = 0
        for work in batch:
            self._apply(work, logits[row : row + work.feed.outputs])
            row += work.feed.outputs

    def _apply(self, work: _Work, logits: NDArray[np.float32]) -> None:
        generation, slot = work.generation, self._running[work.generation]
        self.slots.extend(slot, work.feed.tokens)
        is_whole_step = len(slot.tokens) < generation.prompt_tokens and not len(slot.tokens) % self._repeatable_step
        goes_on = slot.repeatable == work.feed.position and not self._limits.has_window
        if is_whole_step and goes_on and self._must_repeat(generation):
            slot.repeatable = len(slot.tokens)
        if self._limits.needs_checkpoints and len(slot.tokens) in generation.checkpoint_lengths and not work.draft:
            self.slots.checkpoint(slot)
        if not work.feed.outputs:
            return
        if generation in self._pushed_out_at:
            generation.pushed_out_seconds += time.time() - self._pushed_out_at.pop(generation)
        try:
            work.accepted = generation.advance(logits, work.draft)
        except WorkbenchError as error:
            self._fail(generation, error)
            return
        self.slots.undo(slot, len(slot.tokens) - len(work.draft) + work.accepted)
        for event in generation.take_events():
            self._emit(generation.number, event)
        if generation.finish_reason:
            self._finish(generation, generation.finish_reason)

    def _finish(self, generation: Generation, reason: FinishReason) -> None:
        events, slot = generation.finish(reason), self._running.get(generation)
        if slot and (key := generation.next_turns_key()):
            slot.opened_by[key] = len(slot.tokens)
        self._remove(generation, reason)
        for event in events:
            self._emit(generation.number, event)

    def _fail(self, generation: Generation, error: WorkbenchError) -> None:
        self.slots.forget(self._running[generation])  # it is unknown what the back end holds
        self._remove(generation, "error")
        is_requests_fault = isinstance(error, InvalidRequestError)
        self._emit(generation.number, error if is_requests_fault else EngineUnavailableError.of(error.message))

    def _remove(self, generation: Generation, reason: str) -> None:
        if generation in self._running:
            self.slots.release(self._running.pop(generation))
        else:
            self._waiting.remove(generation)
        self._pushed_out_at.pop(generation, None)
        self._log.add(generation.record(reason))

    def _record(
        self, started: float, seconds: float, decodes: list[_Work], prefills: list[_Work], encoded_tiles: int = 0
    ) -> None:
        self._log.add(
            Step(
                start=started,
                seconds=seconds,
                prefill_requests=len(prefills),
                prefill_tokens=_tokens_in(prefills),
                decode_requests=len(decodes),
                decode_tokens=_tokens_in(decodes),
                waiting=len(self._waiting),
                cache_tokens=self.slots.cached_tokens,
                active_cache_tokens=self.slots.running_tokens,
                drafted_tokens=sum(len(work.draft) for work in decodes),
                accepted_tokens=sum(work.accepted for work in decodes),
                encoded_tiles=encoded_tiles,
            )
        )


def _tokens_in(batch: list[_Work]) -> int:
    return sum(len(work.feed.tokens) for work in batch)


def _separate_calls(decodes: list[_Work], prefills: list[_Work]) -> list[list[_Work]]:
    if decodes and not prefills:
        return [decodes]
    short = [work for work in prefills if not work.goes_alone]
    alone = [[work] for work in prefills if work.goes_alone]
    is_deep = sum(work.feed.position for work in decodes) > _DEEP_DECODES
    together = [decodes, short] if is_deep else [decodes + short]
    return [batch for batch in (*together, *alone) if batch]
