"""Slowing down whoever guesses at the key.

An address that has sent several different wrong keys waits before each further key is looked at, the right one
included, since an answer that came sooner would give it away. The more of its requests wait, the longer each waits,
so guessing in parallel gains little. Nothing is ever refused unseen, so the right key always gets in.
"""

import asyncio
import ipaddress
import time
from contextlib import suppress
from dataclasses import dataclass, field

FREE_GUESSES = 5
_WAIT_SECONDS, _SECONDS_PER_WAITING_REQUEST, _LONGEST_WAIT_SECONDS = 1.0, 0.05, 10.0
_REMEMBERED_SECONDS = 120
_REMEMBERED_ADDRESSES = 10_000


@dataclass
class _Guesser:
    guesses: set[int] = field(default_factory=set)
    """Their hashes. A client that repeats one stale key is guessing nothing."""
    last_guess: float = 0.0
    waiting: int = 0


class KeyAttempts:
    """For the event loop only."""

    def __init__(self) -> None:
        self._guessers: dict[str, _Guesser] = {}  # the stalest first

    async def wait_for_turn(self, address: str) -> None:
        guesser = self._recent(_network_of(address))
        if len(guesser.guesses) >= FREE_GUESSES:
            guesser.waiting += 1
            try:
                await asyncio.sleep(
                    min(_LONGEST_WAIT_SECONDS, _WAIT_SECONDS + guesser.waiting * _SECONDS_PER_WAITING_REQUEST)
                )
            finally:
                guesser.waiting -= 1

    def note_wrong(self, address: str, guess: object) -> None:
        guesser = self._recent(network := _network_of(address))
        if len(guesser.guesses) < FREE_GUESSES:
            guesser.guesses.add(hash(guess))
        guesser.last_guess = time.monotonic()
        self._guessers.pop(network, None)
        self._guessers[network] = guesser
        if len(self._guessers) > _REMEMBERED_ADDRESSES:
            del self._guessers[next(iter(self._guessers))]

    def _recent(self, network: str) -> _Guesser:
        guesser = self._guessers.get(network)
        return guesser if guesser and time.monotonic() - guesser.last_guess < _REMEMBERED_SECONDS else _Guesser()


def _network_of(address: str) -> str:
    """One IPv6 subscriber has a whole /64."""
    with suppress(ValueError):
        parsed = ipaddress.IPv6Address(address)
        return str(parsed.ipv4_mapped or ipaddress.ip_network((parsed, 64), strict=False))
    return address
