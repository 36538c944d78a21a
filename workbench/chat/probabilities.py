"""A reply's tokens as pieces of its text, each with the probability that the model gave it."""

import codecs
import math
from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec

from workbench.engines.events import TokenLogprob

Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Piece(msgspec.Struct, frozen=True, array_like=True):
    """One token or, where a character is split over tokens, as many as make it whole."""

    text: str
    probability: Probability
    """Of all its tokens together."""
    alternatives: tuple[tuple[str, Probability], ...] = ()
    """The likeliest tokens at the place of its first one. Bytes that are no whole character are spelled \\xNN."""
    tokens: int = 1


def pieces_of(text: str, tokens: Sequence[TokenLogprob], *, last: bool = True) -> tuple[Piece, ...]:
    """The pieces that spell `text` at its last or first place in a reply, or none if the tokens do not spell it.

    The tokens also spell what is not shown, such as reasoning markers and the start of a stop string.
    """
    pieces = list(_whole_characters(tokens))
    spelled = "".join(piece.text for piece in pieces)
    start = spelled.rfind(text) if last else spelled.find(text)
    if start < 0:
        return ()
    found, position = [], 0
    for piece in pieces:
        if inside := piece.text[max(0, start - position) : max(0, start + len(text) - position)]:
            found.append(msgspec.structs.replace(piece, text=inside))
        position += len(piece.text)
    return tuple(found)


def _whole_characters(tokens: Sequence[TokenLogprob]) -> Iterator[Piece]:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text, first = "", 0
    for end, token in enumerate(tokens, 1):
        text += decoder.decode(token.token, final=end == len(tokens))
        unfinished_bytes, _ = decoder.getstate()
        if not unfinished_bytes:
            alternatives = tuple(
                (other.token.decode(errors="backslashreplace"), _probability(other.logprob))
                for other in tokens[first].alternatives
            )
            yield Piece(text, _probability(sum(one.logprob for one in tokens[first:end])), alternatives, end - first)
            text, first = "", end


def _probability(logprob: float) -> float:
    """Rounded, because it is stored in the browser."""
    return round(math.exp(min(0.0, logprob)), 4)
