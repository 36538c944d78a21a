"""Tokens as a reader sees them: those that share a character are joined in one group."""

import codecs
from dataclasses import dataclass

from workbench.tokens.result import Encoded

_LOOK_AROUND = 32


@dataclass(frozen=True)
class Group:
    position: int
    ids: tuple[int, ...]
    text: str
    control: bool
    repeats: int
    """Above 1 for a run of placeholders."""


def token_groups(encoded: Encoded, start: int, length: int) -> list[Group]:
    """About `length` tokens from position `start`, widened to whole characters."""
    first = max(0, start - _LOOK_AROUND)
    ids = encoded.ids[first : start + length + _LOOK_AROUND]
    control = encoded.tokenizer.facts.control_ids
    decoder = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace")
    groups, begun, text = [], 0, ""
    for index, piece in enumerate(encoded.tokenizer.describe(ids)):
        is_last = index == len(ids) - 1
        text += decoder.decode(piece.data, final=is_last)
        if decoder.getstate()[0]:  # in the middle of a character
            continue
        position = first + begun
        if first + index >= start and position < start + length:
            members = tuple(ids[begun : index + 1])
            groups.append(Group(position, members, text, members[0] in control, encoded.runs.get(position, 1)))
        begun, text = index + 1, ""
    return groups
