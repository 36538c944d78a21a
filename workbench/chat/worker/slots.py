"""Which tokens each of the back end's sequences holds, so that a later prompt can reuse its prefix."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from workbench.chat.worker.backend import Backend

# A match this long saves enough to be worth overwriting the rest of another conversation's cache.
_WORTH_TAKING = 256


@dataclass(eq=False)
class Slot:
    index: int
    tokens: list[int] = field(default_factory=list)


class Slots:
    """A released slot keeps its tokens until the room is needed."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._all = [Slot(index) for index in range(backend.capabilities.slots)]
        self._idle = list(self._all)  # least recently used first

    @property
    def any_idle(self) -> bool:
        return bool(self._idle)

    @property
    def cached_tokens(self) -> int:
        return sum(len(slot.tokens) for slot in self._all)

    def claim(self, tokens: Sequence[int]) -> Slot:
        """An idle slot, holding as much of `tokens` as can be reused. The last must be fed again for its logits."""
        shared = {slot: min(_common_prefix(slot.tokens, tokens), len(tokens) - 1) for slot in self._idle}
        # Sharing only a system prompt is no reason to wipe out someone's long chat.
        suitable = [slot for slot, count in shared.items() if 2 * count >= len(slot.tokens) or count >= _WORTH_TAKING]
        slot = max(suitable, key=shared.__getitem__, default=self._idle[0])
        self._idle.remove(slot)
        self.truncate(slot, shared[slot])
        return slot

    def release(self, slot: Slot) -> None:
        self._idle.append(slot)

    def truncate(self, slot: Slot, count: int) -> None:
        if count < len(slot.tokens):
            del slot.tokens[self._backend.keep(slot.index, count) :]

    def forget(self, slot: Slot) -> None:
        """After a failed step, when it is unknown what the back end holds."""
        slot.tokens.clear()
        self._backend.keep(slot.index, 0)

    def make_room(self, new_tokens: int) -> None:
        """Cut the ends off idle slots, the stalest first, until the cache can take `new_tokens` more."""
        for slot in self._idle:
            excess = self.cached_tokens + new_tokens - self._backend.capabilities.context
            if excess <= 0:
                return
            self.truncate(slot, max(0, len(slot.tokens) - excess))


def _common_prefix(left: Sequence[int], right: Sequence[int]) -> int:
    mismatches = (index for index, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(mismatches, min(len(left), len(right)))
