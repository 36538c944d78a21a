"""Sequences of tokens that have been computed, and those of them that wait in RAM outside the back end's cache."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from workbench.engines.worker.backend import State

ALL_TOKENS = sys.maxsize


@dataclass(eq=False)
class Prefix:
    tokens: list[int] = field(default_factory=list)
    checkpoints: dict[int, State] = field(default_factory=dict)
    """For a model that cannot simply drop its latest tokens: its running state at some earlier lengths."""

    opened_by: dict[bytes, int] = field(default_factory=dict)
    """How many of its tokens the holder of each key may reuse. See reuse_keys.py."""
    repeatable: int = 0
    """How many of its tokens were computed alone and in fixed steps, so that a seeded request may start from them."""

    def open_to(self, keys: Iterable[bytes]) -> int:
        return max((self.opened_by.get(key, 0) for key in keys), default=0)

    def checkpoint_within(self, length: int) -> int:
        return max((earlier for earlier in self.checkpoints if earlier <= length), default=0)

    def drop_a_checkpoint(self) -> None:
        """The first serves everyone with this system prompt, and the latest a follow-up, so those two go last."""
        lengths = sorted(self.checkpoints)
        del self.checkpoints[lengths[1] if len(lengths) > 2 else lengths[0]]


@dataclass(eq=False)
class Parked(Prefix):
    state: State = b""


class ParkingLot:
    def __init__(self) -> None:
        self.pinned: Parked | None = None
        """The operator's system prompt, which never leaves and is not counted."""
        self._entries: list[Parked] = []  # least recently used first

    def __iter__(self) -> Iterator[Parked]:
        return iter([self.pinned, *self._entries] if self.pinned else self._entries)

    def add(self, entry: Parked) -> None:
        self._entries.append(entry)

    def take_earlier(self, later: Prefix, tail: int) -> list[Parked]:
        """Removes the earlier states of a conversation. Their last `tail` tokens may have been written otherwise."""

        def is_earlier(old: Parked) -> bool:
            lost = len(old.tokens) - common_length(old.tokens, later.tokens)
            goes_on = not lost or (lost <= tail and len(later.tokens) > len(old.tokens) + tail)
            return goes_on and bool(old.open_to(later.opened_by))

        earlier = list(filter(is_earlier, self._entries))
        self._entries = [old for old in self._entries if old not in earlier]
        return earlier

    def touch(self, entry: Parked) -> None:
        self._entries.sort(key=lambda other: other is entry)

    def drop_stalest(self) -> bool:
        return bool(self._entries and self._entries.pop(0))

    def size_with(self, others: Iterable[Prefix]) -> int:
        """In bytes. Sequences with a common start hold the same checkpoints, which count once."""
        states = [entry.state for entry in self._entries]
        states += [state for prefix in (*self._entries, *others) for state in prefix.checkpoints.values()]
        return sum({id(state): len(state) for state in states}.values())


def common_length(left: Sequence[int], right: Sequence[int]) -> int:
    mismatches = (index for index, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(mismatches, min(len(left), len(right)))
