"""Prompt-lookup speculation: guess that text which repeats an earlier passage will go on repeating it."""

from collections.abc import Sequence

_KEY_LENGTH = 3
_LONGEST_MATCH = 32
# On a CPU, checking one drafted token costs half a step and checking seven costs two, so short matches do not pay.
_LEAST_DOUBT, _MOST_DOUBT = 2, 16


class Drafter:
    """Drafts more tokens the longer the match is. A wrong draft wastes work, so each miss demands longer matches."""

    def __init__(self) -> None:
        self._follows: dict[tuple[int, ...], int] = {}
        self._indexed = _KEY_LENGTH
        self._shift = 0
        self._doubt = _LEAST_DOUBT + 1

    def propose(self, tokens: Sequence[int], limit: int) -> list[int]:
        """Up to `limit` tokens that may come next. `tokens` only ever grows between calls."""
        end = len(tokens)
        for position in range(self._indexed, end):
            self._follows[tuple(tokens[position - _KEY_LENGTH : position])] = position
        self._indexed = max(self._indexed, end)
        # Stay with the passage being copied unless the latest occurrence matches better.
        sources = (end - self._shift if self._shift else 0, self._follows.get(tuple(tokens[-_KEY_LENGTH:]), 0))
        matched, source = max(((_match_length(tokens, source), source) for source in sources), key=lambda pair: pair[0])
        if matched < _KEY_LENGTH:
            return []
        self._shift = end - source
        trusted = matched - self._doubt
        return list(tokens[source : source + min(limit, trusted)]) if trusted > 1 else []

    def record(self, drafted: int, accepted: int) -> None:
        if accepted == drafted:
            self._doubt = max(_LEAST_DOUBT, self._doubt - 1)
        elif 2 * accepted < drafted:
            self._doubt = min(_MOST_DOUBT, self._doubt + 2)


def _match_length(tokens: Sequence[int], source: int) -> int:
    """How far back the tokens before `source` equal the last ones."""
    longest = min(source, _LONGEST_MATCH)
    return next((back for back in range(longest) if tokens[source - 1 - back] != tokens[-1 - back]), longest)
