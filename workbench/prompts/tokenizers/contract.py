"""What counting needs from a tokenizer, whichever file it came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from workbench.prompts.templates import ChatTemplate

Span = tuple[int, int]


class Piece(NamedTuple):
    spelling: str
    """The token as the vocabulary spells it, such as "Ġworld"."""
    data: bytes


@dataclass(frozen=True)
class Facts:
    bos_id: int | None
    adds_bos: bool
    chat_template: str | None
    special_tokens: Mapping[str, str]
    """The variables that chat templates expect, such as `bos_token`."""
    control_ids: frozenset[int]
    context: int | None = None
    markers: frozenset[str] = frozenset()
    """The spellings that `encode` reads as control tokens."""


def template_of(facts: Facts) -> "ChatTemplate":
    from workbench.prompts.templates import ChatTemplate  # a plain count need not wait for Jinja's import

    return ChatTemplate(facts.chat_template or "", facts.special_tokens, facts.markers)


class Tokenizer(Protocol):
    @property
    def facts(self) -> Facts: ...

    def encode(self, text: str, *, add_special: bool = False) -> Sequence[int]:
        """Markers become their tokens, unless they hold a break. `add_special` adds the model's BOS and EOS."""

    def offsets(self, text: str, *, add_special: bool = False) -> Sequence[Span | None]:
        """For each id of `encode`, its characters in the text without breaks; None for a token that has none."""

    def describe(self, ids: Iterable[int]) -> list[Piece]: ...
