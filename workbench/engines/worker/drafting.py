"""Prompt-lookup speculation: guess that text which repeats an earlier passage will go on repeating it.

The model checks a draft in one step, which costs more the longer the draft is. So a draft is as long as gives the
most tokens for the time, by this machine's step times and by how often this reply's guesses have been right.
"""

import statistics
from collections import deque
from collections.abc import Sequence

_KEY_LENGTH = 3
_LONGEST_MATCH = 63
# The chance that a guess is right, before this reply has shown any, for matches of 2-3, 4-7, 8-15, 16-31 and 32-63.
_FIRST_CHANCES = {2: 0.35, 3: 0.6, 4: 0.85, 5: 0.94, 6: 0.97}
# A reply that has copied its prompt from its very first token is probably a quotation. Its match counts this much more.
_QUOTATION_BONUS = 13
_WEIGHT_OF_FIRST_CHANCES = 4
# A draft must promise this much more than a plain step, since the estimates are rough.
_REQUIRED_GAIN = 1.1
_REMEMBERED_TOKENS = 2048
_REMEMBERED_SYSTEM_PROMPTS = 8


class StepCosts:
    """What each further token adds to a decode step, as a share of a step of one token."""

    def __init__(self) -> None:
        self.per_token = 0.25  # usual on a CPU
        self._estimates = deque([self.per_token] * 3, maxlen=31)
        self._previous: tuple[int, float] | None = None

    def of(self, tokens: int) -> float:
        return 1 + self.per_token * (tokens - 1)

    def record(self, tokens: int, seconds: float) -> None:
        """Only neighbouring steps are compared, since they have the same depth and the same load on the machine."""
        if self._previous and abs(tokens - self._previous[0]) >= 3:
            (few, short), (many, long) = sorted([self._previous, (tokens, seconds)])
            per_token = (long - short) / (many - few)
            single = short - per_token * (few - 1)
            self._estimates.append(min(1.0, max(0.01, per_token / single)) if single > 0 else 1.0)
            self.per_token = statistics.median(self._estimates)
        self._previous = tokens, seconds


class Drafter:
    """One reply's guesses. It learns from every token that it could have guessed, drafted or not."""

    def __init__(self, earlier: Sequence[int] = (), quotable: int = 0) -> None:
        """`earlier` is more text to guess from, such as other replies to the same system prompt.

        `quotable` is the prompt's length, for a reply that is free to be a quotation from it.
        """
        self._text = list(earlier)
        self._earlier_length = len(earlier)
        self._prompt = range(len(earlier), len(earlier) + quotable)
        self._position_after: dict[tuple[int, ...], int] = {}
        self._indexed = _KEY_LENGTH
        self._source = self._matched = 0
        self._right = {size: chance * _WEIGHT_OF_FIRST_CHANCES for size, chance in _FIRST_CHANCES.items()}
        self._guessed = dict.fromkeys(_FIRST_CHANCES, _WEIGHT_OF_FIRST_CHANCES)

    def propose(self, tokens: Sequence[int], limit: int, costs: StepCosts, others: int = 0) -> list[int]:
        """Up to `limit` tokens that may come next, in a step with `others` more. `tokens` only ever grows."""
        self._follow(tokens[len(self._text) - self._earlier_length :])
        if self._matched < _KEY_LENGTH:
            return []
        best_length, best_rate = 0, _REQUIRED_GAIN * (others + 1) / costs.of(others + 1)
        expected, all_right = others + 1.0, 1.0
        guesses = self._text[self._source : self._source + limit]
        for length, token in enumerate(guesses, 1):
            if token < 0:  # a picture's
                break
            size = _size_of(self._evidence + length - 1)
            all_right *= self._right[size] / self._guessed[size]
            expected += all_right
            if (rate := expected / costs.of(others + 1 + length)) > best_rate:
                best_length, best_rate = length, rate
        return guesses[:best_length]

    @property
    def _evidence(self) -> int:
        """The length of the match, with the bonus while the whole reply is one passage of the prompt."""
        is_quoting = self._source in self._prompt and self._matched >= len(self._text) - self._prompt.stop
        return self._matched + (_QUOTATION_BONUS if is_quoting else 0)

    def _follow(self, new_tokens: Sequence[int]) -> None:
        text = self._text
        for token in new_tokens:
            if self._matched >= _KEY_LENGTH:
                was_right = text[self._source] == token
                self._guessed[_size_of(self._evidence)] += 1
                self._right[_size_of(self._evidence)] += was_right
                self._matched = self._matched + 1 if was_right else 0
            self._source += bool(self._source)
            text.append(token)
        for position in range(self._indexed, len(text)):
            self._position_after[tuple(text[position - _KEY_LENGTH : position])] = position
        self._indexed = max(self._indexed, len(text))
        # Stay with the passage being copied, as after an edited word, unless the latest occurrence matches better.
        latest = self._position_after.get(tuple(text[-_KEY_LENGTH:]), 0)
        lengths = {source: _match_length(text, source) for source in (self._source, latest)}
        source = max(lengths, key=lengths.__getitem__)
        self._matched = lengths[source]
        if self._matched >= _KEY_LENGTH:
            self._source = source


class EarlierReplies:
    """The latest replies to each system prompt. An application's replies tend to resemble each other."""

    def __init__(self) -> None:
        self._replies: dict[str, deque[int]] = {}

    def to(self, system_prompt: str) -> deque[int]:
        """Their tokens, which a reply adds its own to."""
        tokens = self._replies.pop(system_prompt, deque(maxlen=_REMEMBERED_TOKENS))
        self._replies[system_prompt] = tokens
        if len(self._replies) > _REMEMBERED_SYSTEM_PROMPTS:
            del self._replies[next(iter(self._replies))]
        return tokens


def _size_of(match_length: int) -> int:
    return min(match_length, _LONGEST_MATCH).bit_length()


def _match_length(tokens: Sequence[int], source: int) -> int:
    """How far back the tokens before `source` equal the last ones."""
    longest = min(source, _LONGEST_MATCH)
    return next((back for back in range(longest) if tokens[source - 1 - back] != tokens[-1 - back]), longest)
