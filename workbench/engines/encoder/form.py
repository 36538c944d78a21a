"""What a trained encoder's heads mean. Its GGUF holds this as JSON under `KEY`, and the heads as one matrix."""

from itertools import accumulate
from typing import Any, Literal, NamedTuple

import msgspec

from workbench.errors import WorkbenchError

KEY = "workbench.encoder"
VERSION = 1
ABSENT = ""
"""Stands among a choice's values for a field that is left out."""


class Choice(msgspec.Struct, frozen=True):
    """A field whose value is one of a list."""

    path: tuple[str, ...]
    values: tuple[str, ...]
    """Each as JSON."""


class Piece(msgspec.Struct, frozen=True):
    """A field whose value is a piece of the prompt."""

    path: tuple[str, ...]
    is_number: bool
    spellings: dict[str, str]
    """For a field whose cases do not copy the prompt's capitals: how they write each value, by its lower case."""
    capitals: Literal["", "lower", "upper", "title"] = ""
    """And how they write the others."""


class Kind(msgspec.Struct, frozen=True):
    """What the answers with one label hold. The numbers are places in the form's lists."""

    label: str
    values: tuple[tuple[int, ...], ...]
    """For each choice."""
    pieces: tuple[int, ...]
    required: tuple[int, ...]
    nulls: tuple[int, ...]
    """Pieces that are null, and not left out, when the prompt lacks them."""
    neighbours: tuple[tuple[int, int], ...] = ()
    """Pairs of pieces that some case has one right after the other."""


class Rows(NamedTuple):
    """Where each head is in the matrix."""

    kinds: slice
    """One more than the kinds: the last is for input that is off topic."""
    choices: list[slice]
    tags: slice
    """No piece, and then for each piece its first word and its later words."""
    centres: slice
    """For each kind, the direction in which its cases lie."""


class Form(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    reply: Literal["text", "json", "call"]
    order: tuple[tuple[str, ...], ...]
    """The fields as they are written."""
    kinds: tuple[Kind, ...]
    choices: tuple[Choice, ...]
    pieces: tuple[Piece, ...]
    splits_words: bool = False
    """Whether a piece may start or end inside a word."""
    familiar: tuple[float, float] = (-1.0, 1.0)
    """The cosine to its kind's centre at which a prompt is as likely on topic as not, and the width of that edge."""
    threshold: float = 0.0
    """An answer with less confidence is declined."""
    names: tuple[str, ...] = ()
    """From its cases, for a speech model to listen for."""

    def rows(self) -> Rows:
        sizes = [len(self.kinds) + 1, *(len(choice.values) for choice in self.choices)]
        sizes += [1 + 2 * len(self.pieces), len(self.kinds)]
        kinds, *choices, tags, centres = (
            slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)
        )
        return Rows(kinds, choices, tags, centres)


def tags_of(kind: Kind) -> list[int]:
    return [0, *(tag for piece in kind.pieces for tag in (1 + 2 * piece, 2 + 2 * piece))]


def read_form(text: str, name: str, rows: int) -> Form:
    """`rows` is the height of the file's matrix of heads."""
    try:
        plain: dict[str, Any] = msgspec.json.decode(text, type=dict)
        if plain["version"] > VERSION:
            raise WorkbenchError(
                "A later release saved it, in format {version}. Upgrade to open it.", version=plain["version"]
            )
        form = msgspec.convert(plain, Form)
        if form.kinds and form.rows().centres.stop == rows:
            return form
    except (ValueError, LookupError, TypeError):
        pass
    raise damaged_heads(name)


def damaged_heads(name: str) -> WorkbenchError:
    return WorkbenchError("The heads of {name} are damaged. Get a fresh copy, or train it again.", name=name)
