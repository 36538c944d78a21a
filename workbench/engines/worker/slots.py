"""The prefix cache: which tokens each of the back end's sequences holds, so that a later prompt can start from them."""

import itertools
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from workbench.engines.worker.backend import Backend
from workbench.engines.worker.prefixes import ALL_TOKENS, Parked, ParkingLot, Prefix, common_length
from workbench.engines.worker.reuse_keys import ReuseKeys

# Copying a sequence out of the cache or back costs about as much as computing a few tokens, and takes memory.
_WORTH_PARKING = 64
_WORTH_FETCHING = 16
# A follow-up often parts from the cached reply in its last few tokens. It still takes over that reply's slot.
_SHORT_TAIL = 16
_CHECKPOINTS_PER_SLOT = 32
# Those beyond this many only serve edits of older turns, so they are the first to go when memory is short.
_MAIN_CHECKPOINTS = 4


@dataclass(eq=False)
class Slot(Prefix):
    index: int = 0
    cells: list[int] = field(default_factory=list)
    """A number for each token's cache cell. Slots that share a prefix have the same numbers."""
    one_off: bool = False
    """Its conversation will not be continued, so it is never parked."""


@dataclass(frozen=True)
class Match:
    """Where the longest reusable start of a prompt is."""

    source: Prefix
    length: int
    shared_with_running: int
    """How much of it needs no cells beyond those that running replies hold."""


class Slots:
    """A released slot keeps its tokens until the room is needed, and then they are parked."""

    def __init__(self, backend: Backend, memory_bytes: int) -> None:
        """`memory_bytes` bounds the parked sequences and the checkpoints together."""
        self._backend, self._limits = backend, backend.capabilities
        self._all = [Slot(index=index) for index in range(self._limits.slots)]
        self._idle = list(self._all)  # least recently used first
        self._cell_numbers = itertools.count()
        self._memory_bytes = memory_bytes
        self._claimed: Prefix | None = None
        """What is about to be fetched, and must not be overwritten while room is made for it."""
        self.parked = ParkingLot()
        self.public_tokens: Sequence[int] = ()
        """What the operator's conversations start with, which anyone may reuse."""

    @property
    def any_idle(self) -> bool:
        return bool(self._idle)

    @property
    def cached_tokens(self) -> int:
        return _distinct_cells(self._all)

    @property
    def running_tokens(self) -> int:
        return _distinct_cells(self._running())

    def may_reuse(self, prefix: Prefix, tokens: Sequence[int], keys: Collection[bytes]) -> int:
        """How far the prefix equals the tokens, as far as these keys open it."""
        allowed = max(prefix.open_to(keys), common_length(self.public_tokens, tokens))
        return min(allowed, common_length(prefix.tokens, tokens))

    def find_repeatable(self, tokens: Sequence[int], keys: Collection[bytes], step: int) -> Match:
        """Empties the cache, since llama.cpp's rounding depends on a sequence's cells and on how it was batched."""
        for slot in self._idle:
            self._evict(slot)
        matches = [Match(self._idle[0], 0, 0)]
        for entry in self.parked:
            length = self._reusable(entry, tokens, keys)
            if entry is not self.parked.pinned:
                length = min(length, entry.repeatable) // step * step
                length = entry.checkpoint_within(length) if self._limits.needs_checkpoints else length
            matches.append(Match(entry, length, 0))
        return max(matches, key=lambda match: match.length)

    def find(self, tokens: Sequence[int], keys: Collection[bytes] = ()) -> Match:
        running = self._running()
        donors = [*self._idle, *running] if self._limits.shares_cells else self._idle
        lengths = {slot: self._reusable(slot, tokens, keys) for slot in donors}
        # Among equals, one that can simply be continued, and then one whose cells are in use anyway.
        donor = max(donors, key=lambda slot: (lengths[slot], self._continues(slot, lengths[slot]), slot in running))
        parked_lengths = {entry: self._reusable(entry, tokens, keys) for entry in self.parked}
        entry = max(parked_lengths, key=parked_lengths.__getitem__, default=None)
        if entry and parked_lengths[entry] >= lengths[donor] + _WORTH_FETCHING:
            return Match(entry, parked_lengths[entry], 0)
        shared = max((_shared_cells(donor, slot) for slot in running), default=0)
        return Match(donor, lengths[donor], min(shared, max(0, lengths[donor] - self._limits.copied_window)))

    def claim(self, match: Match, keys: ReuseKeys | None = None) -> Slot:
        """An idle slot that holds the match, or as much of it as could be had."""
        source = self._claimed = match.source
        held = keys.held if keys else ()
        inherited = {key: length for key, length in source.opened_by.items() if key in held}
        if isinstance(source, Slot) and self._continues(source, match.length):
            slot = source
        else:
            slot = min(self._idle, key=lambda idle: bool(idle.tokens))  # an empty one, or else the stalest
        self._idle.remove(slot)
        if slot is source:
            self._park(slot, staying=match.length)
        else:
            self._evict(slot)
            if isinstance(source, Parked):
                self._fetch(source, slot)
            elif isinstance(source, Slot) and match.length and self._limits.shares_cells:
                self._backend.share(source.index, slot.index)
                slot.tokens, slot.cells = source.tokens[:], source.cells[:]
                slot.checkpoints = dict(source.checkpoints)
                if self._limits.needs_checkpoints:  # the state that changes with every token cannot be shared
                    self._return_to_checkpoint(slot, match.length)
        self._cut(slot, match.length)
        slot.opened_by = {key: min(length, len(slot.tokens)) for key, length in inherited.items()}
        if keys and keys.standing:
            slot.opened_by[keys.standing] = ALL_TOKENS
        slot.repeatable, self._claimed = min(source.repeatable, len(slot.tokens)), None
        return slot

    def release(self, slot: Slot) -> None:
        self._idle.append(slot)

    def extend(self, slot: Slot, tokens: Sequence[int]) -> None:
        slot.tokens += tokens
        slot.cells += itertools.islice(self._cell_numbers, len(tokens))

    def undo(self, slot: Slot, count: int) -> None:
        """Keep `count` tokens, dropping some that the latest step fed."""
        if count < len(slot.tokens):
            self._note_length(slot, self._backend.keep(slot.index, count))

    def recover(self, slot: Slot) -> None:
        """After a step that was cut short, which leaves a running state somewhere between two tokens."""
        if self._limits.needs_checkpoints:
            self._return_to_checkpoint(slot, len(slot.tokens))
        else:
            self._note_length(slot, self._backend.keep(slot.index, len(slot.tokens)))

    def forget(self, slot: Slot) -> None:
        self._note_length(slot, self._backend.keep(slot.index, 0))

    def checkpoint(self, slot: Slot) -> None:
        state = self._backend.checkpoint(slot.index)
        if len(state) > self._memory_bytes:
            return
        slot.checkpoints[len(slot.tokens)] = state
        if len(slot.checkpoints) > _CHECKPOINTS_PER_SLOT:
            slot.drop_a_checkpoint()
        self._stay_within_memory()

    def make_room(self, new_tokens: int) -> None:
        """Empty idle slots, the stalest first, until the cache can take `new_tokens` more."""
        for slot in self._idle:
            if self.cached_tokens + new_tokens <= self._limits.context:
                return
            self._evict(slot)

    def _running(self) -> list[Slot]:
        return [slot for slot in self._all if slot not in self._idle]

    def _reusable(self, prefix: Prefix, tokens: Sequence[int], keys: Collection[bytes]) -> int:
        """The last token is always fed again, for its logits."""
        length = min(self.may_reuse(prefix, tokens, keys), len(tokens) - 1)
        is_at_rest = isinstance(prefix, Parked) or prefix in self._idle
        if not self._limits.needs_checkpoints or (is_at_rest and length == len(prefix.tokens)):
            return length
        if isinstance(prefix, Slot) and length and self._backend.holds_window(prefix.index, length):
            return length
        return prefix.checkpoint_within(length)

    def _continues(self, slot: Slot, length: int) -> bool:
        """Sharing only a system prompt is no reason to take over the slot of someone's long chat."""
        tail = len(slot.tokens) - length
        return slot in self._idle and tail <= length and (tail <= _SHORT_TAIL or not self._limits.shares_cells)

    def _cut(self, slot: Slot, count: int) -> None:
        if self._limits.needs_checkpoints and count < len(slot.tokens):
            self._return_to_checkpoint(slot, count)
        else:
            self.undo(slot, count)

    def _return_to_checkpoint(self, slot: Slot, limit: int) -> None:
        count = slot.checkpoint_within(limit)
        state = slot.checkpoints.get(count)
        if count < limit and self._backend.holds_window(slot.index, limit):
            # Restoring it makes a copy. A window's cells are reused only while a single slot holds them.
            count, state = self._backend.keep(slot.index, limit), self._backend.checkpoint(slot.index)
        self._note_length(slot, count)
        if copied := min(count, self._limits.copied_window):
            slot.cells[-copied:] = itertools.islice(self._cell_numbers, copied)
            self.make_room(0)
        if not (count and state and self._backend.restore(slot.index, state, count)):
            self.forget(slot)

    def _note_length(self, slot: Slot, count: int) -> None:
        del slot.tokens[count:], slot.cells[count:]
        if slot.checkpoints:
            slot.checkpoints = {length: state for length, state in slot.checkpoints.items() if length <= count}

    def _evict(self, slot: Slot) -> None:
        if slot.tokens:
            self._park(slot, staying=0)
            self.forget(slot)

    def _park(self, slot: Slot, staying: int) -> None:
        """Copy the slot out, if enough of it would be lost."""
        if slot.one_off or not (self._limits.saves_sequences and self._memory_bytes):
            return
        elsewhere = [*self.parked, *(other for other in self._all if other is not slot)]
        kept = max([staying, *(self.may_reuse(other, slot.tokens, slot.opened_by) for other in elsewhere)])
        # A conversation that came back once will probably come back again, so even one more turn of it is kept.
        earlier = [entry.tokens for entry in self.parked if entry.open_to(slot.opened_by)]
        came_back = any(len(tokens) - common_length(slot.tokens, tokens) <= _SHORT_TAIL for tokens in earlier)
        worth = _WORTH_FETCHING if came_back else _WORTH_PARKING
        if len(slot.tokens) - kept >= worth and self._backend.saved_size(slot.index) <= self._memory_bytes:
            spares = [old.state for old in self.parked.take_earlier(slot, _SHORT_TAIL) if old is not self._claimed]
            state = self._backend.save(slot.index, spares[0] if spares else None)
            self.parked.add(
                Parked(slot.tokens[:], dict(slot.checkpoints), dict(slot.opened_by), slot.repeatable, state)
            )
            self._stay_within_memory()

    def _fetch(self, entry: Parked, slot: Slot) -> None:
        self.parked.touch(entry)
        self.make_room(len(entry.tokens))
        fits = self.cached_tokens + len(entry.tokens) <= self._limits.context
        if fits and self._backend.load(slot.index, entry.state):
            self.extend(slot, entry.tokens)
            slot.checkpoints = dict(entry.checkpoints)
        else:
            self.forget(slot)

    def _stay_within_memory(self) -> None:
        """Spare checkpoints go first, then parked sequences, and then the checkpoints of the stalest slots."""
        slots = [*self._idle, *self._running()]
        while self.parked.size_with(self._all) > self._memory_bytes:
            if spare := [prefix for prefix in (*self.parked, *slots) if len(prefix.checkpoints) > _MAIN_CHECKPOINTS]:
                spare[0].drop_a_checkpoint()
            elif not self.parked.drop_stalest():
                next(slot for slot in slots if slot.checkpoints).drop_a_checkpoint()


def _shared_cells(one: Slot, other: Slot) -> int:
    positions = range(min(len(one.cells), len(other.cells)))
    return bisect_left(positions, True, key=lambda position: one.cells[position] != other.cells[position])


def _distinct_cells(slots: Iterable[Slot]) -> int:
    """Once sorted, each slot stands next to the one that it shares the most with."""
    filled = [slot for slot in slots if slot.cells]
    if len(filled) == 1:  # asked at every step, and most often of a lone reply
        return len(filled[0].cells)
    ordered = sorted(filled, key=lambda slot: slot.cells)
    return sum(len(slot.cells) for slot in ordered) - sum(itertools.starmap(_shared_cells, itertools.pairwise(ordered)))
