"""Working out from the cases which fields are labels and which are pieces of the prompt."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from workbench.cases.task import Case
from workbench.engines.encoder.form import ABSENT, Choice, Form, Kind, Piece
from workbench.engines.encoder.words import word_edges
from workbench.errors import WorkbenchError
from workbench.training.fields import SURELY_COPIED, Path, are_labels, label_path, spell
from workbench.training.swapping import Marked, mark

_REPLIES: dict[str, Literal["text", "json", "call"]] = {
    "exact": "text",
    "json": "json",
    "fields": "json",
    "tool": "call",
}
_MOSTLY_COPIED = 0.8
_RARE = 0.05
_INSIDE_WORDS = 0.03
_ENOUGH_TO_REQUIRE = 8


class UnsuitedError(WorkbenchError):
    """An encoder cannot give these answers."""


def form_of(cases: Sequence[Case], *, strict: bool = True) -> Form:
    """Unless `strict`, a field that is neither kind becomes a choice: a part of the cases may miss what all showed."""
    solved = [case for case in cases if case.check != "declines"]
    replies = {_REPLIES.get(case.check) for case in solved}
    if len(replies) != 1 or (reply := replies.pop()) is None:
        raise UnsuitedError("The answers are not all labels, all JSON or all tool calls.")
    if any(sum(turn.role != "system" for turn in case.messages) > 1 for case in solved):
        raise UnsuitedError("Some cases are conversations.")
    if len({case.messages[:-1] for case in solved}) > 1:
        raise UnsuitedError("The cases have different system prompts.")
    if reply == "call" and any(len(case.expected) > 1 for case in solved):
        raise UnsuitedError("Some cases expect several tool calls.")
    marked = mark(solved, label_path(solved))
    order = tuple(dict.fromkeys(path for one in marked for path in one.fields))
    pieces = tuple(_piece(path, marked) for path in order if _is_piece(path, marked, strict))
    copied = {piece.path for piece in pieces}
    choices = tuple(
        Choice(path, tuple(sorted({choice_in(one, path) for one in marked}))) for path in order if path not in copied
    )
    by_label = defaultdict(list)
    for one in marked:
        by_label[one.label].append(one)
    kinds = tuple(_kind(label, own, choices, pieces) for label, own in sorted(by_label.items()))
    inside = [
        not word_edges(one.prompt).issuperset(one.spans[path]) for one in marked for path in copied & {*one.spans}
    ]
    splits_words = sum(inside) > _INSIDE_WORDS * len(inside)
    return Form(reply=reply, order=order, kinds=kinds, choices=choices, pieces=pieces, splits_words=splits_words)


def choice_in(marked: Marked, path: Path) -> str:
    return spell(marked.fields[path]) if path in marked.fields else ABSENT


def _is_piece(path: Path, marked: Sequence[Marked], strict: bool) -> bool:
    having = [one for one in marked if one.fields.get(path) is not None]
    copied = sum(path in one.spans for one in having) / max(1, len(having))
    is_constant = len(having) == len(marked) and len({spell(one.fields[path]) for one in having}) == 1
    if copied >= SURELY_COPIED and not is_constant:
        return True
    if are_labels([one.fields[path] for one in having]):
        return False
    # A field that few cases have must not rule the encoder out for all the others.
    if copied >= _MOSTLY_COPIED or len(having) <= _RARE * len(marked) or not strict:
        return copied >= 0.5
    if not path:
        raise UnsuitedError("The answers are neither labels that recur nor pieces of the prompt.")
    raise UnsuitedError(
        "The values of '{field}' are neither labels that recur nor pieces of the prompt.", field=".".join(path)
    )


def _piece(path: Path, marked: Sequence[Marked]) -> Piece:
    pairs = [(one.prompt[slice(*one.spans[path])], one.fields[path]) for one in marked if path in one.spans]
    if not any(isinstance(value, str) for _, value in pairs):
        return Piece(path, True, {})
    values = [str(value) for _, value in pairs]
    if sum(text == str(value) for text, value in pairs) >= SURELY_COPIED * len(pairs):
        return Piece(path, False, {})
    for capitals in ("lower", "upper", "title"):
        if all(value == getattr(value, capitals)() for value in values):
            return Piece(path, False, {}, capitals)
    return Piece(path, False, {value.lower(): value for value in values})


def _kind(label: str, marked: Sequence[Marked], choices: Sequence[Choice], pieces: Sequence[Piece]) -> Kind:
    values = [sorted({choice.values.index(choice_in(one, choice.path)) for one in marked}) for choice in choices]
    having = [sum(one.fields.get(piece.path) is not None for one in marked) for piece in pieces]
    nulls = [sum(one.fields.get(piece.path, "") is None for one in marked) for piece in pieces]
    neighbours = set()
    for one in marked:
        spans = sorted(
            (*one.spans[piece.path], number) for number, piece in enumerate(pieces) if piece.path in one.spans
        )
        for (_, end, first), (start, _, second) in pairwise(spans):
            if not one.prompt[end:start].strip():
                neighbours.add((first, second))
    return Kind(
        label,
        neighbours=tuple(sorted(neighbours)),
        values=tuple(map(tuple, values)),
        pieces=tuple(piece for piece, count in enumerate(having) if count),
        required=tuple(piece for piece, count in enumerate(having) if count == len(marked) >= _ENOUGH_TO_REQUIRE),
        nulls=tuple(piece for piece, count in enumerate(nulls) if 2 * count > len(marked) - having[piece]),
    )
