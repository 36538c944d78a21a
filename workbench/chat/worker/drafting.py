"""Prompt-lookup speculation: guess that text which repeats an earlier passage will go on repeating it."""

from collections.abc import Sequence

_KEY_LENGTH = 3
_LONGEST_MATCH = 32
# On a CPU, checking one drafted token costs half a step and checking seven costs two, so short matches do not pay.
_SHORTEST_REQUIRED, _LONGEST_REQUIRED = 2, 16


class Drafter:
    """Drafts more tokens the longer the match is. A wrong draft wastes work, so each miss demands longer matches."""

    def __init__(self) -> None:
        self._position_after: dict[tuple[int, ...], int] = {}
        self._indexed = _KEY_LENGTH
        self._distance_to_source = 0
        self._required_match_length = _SHORTEST_REQUIRED + 1

    def propose(self, tokens: Sequence[int], limit: int) -> list[int]:
        """Up to `limit` tokens that may come next. `tokens` only ever grows between calls."""
        end = len(tokens)
        for position in range(self._indexed, end):
            self._position_after[tuple(tokens[position - _KEY_LENGTH : position])] = position
        self._indexed = max(self._indexed, end)
        # Stay with the passage being copied unless the latest occurrence matches better.
        continued = end - self._distance_to_source if self._distance_to_source else 0
        latest = self._position_after.get(tuple(tokens[-_KEY_LENGTH:]), 0)
        source = max(continued, latest, key=lambda position: _match_length(tokens, position))
        matched = _match_length(tokens, source)
        if matched < _KEY_LENGTH:
            return []
        self._distance_to_source = end - source
        trusted = matched - self._required_match_length
        return list(tokens[source : source + min(limit, trusted)]) if trusted > 1 else []

    def record(self, drafted: int, accepted: int) -> None:
        if accepted == drafted:
            self._required_match_length = max(_SHORTEST_REQUIRED, self._required_match_length - 1)
        elif 2 * accepted < drafted:
            self._required_match_length = min(_LONGEST_REQUIRED, self._required_match_length + 2)


def _match_length(tokens: Sequence[int], source: int) -> int:
    """How far back the tokens before `source` equal the last ones."""
    longest = min(source, _LONGEST_MATCH)
    return next((back for back in range(longest) if tokens[source - 1 - back] != tokens[-1 - back]), longest)
