"""What the images and videos of a prompt cost."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.errors import LimitError, WorkbenchError
from workbench.prompts.media import Media
from workbench.prompts.tokenizers.contract import Tokenizer
from workbench.tokens.layout import Insert
from workbench.tokens.vision.family import MAX_RUNS, Cost, Family


@dataclass(frozen=True)
class Priced:
    """One size or file. The cost is for one of its `media.count` copies."""

    media: Media
    cost: Cost
    wrappers_exact: bool

    @property
    def total(self) -> int:
        return self.media.count * (self.cost.placeholders + self.cost.wrappers)


class Pricer:
    def __init__(
        self, family: Family, tokenizer: Tokenizer | None, *, for_video: bool = True, image_tokens: int | None = None
    ) -> None:
        """With `image_tokens`, images cost what they do in Chat at that budget."""
        self.family, self.image_tokens = family, image_tokens
        encoded = [tokenizer.encode(marker) for marker in family.placeholders] if tokenizer else []
        self.placeholder_ids = frozenset(ids[0] for ids in encoded if len(ids) == 1)
        # A vocabulary that lacks the placeholders is not this family's, and cannot count its wrappers.
        needed = encoded if for_video else encoded[:1]
        self.tokenizer = tokenizer if all(len(ids) == 1 for ids in needed) else None
        self._lengths: dict[str, int] = {}

    def price(self, media: Sequence[Media]) -> list[Priced]:
        return [self._with_wrappers(item, cost) for item, cost in self._costs(media)]

    def inserts(self, priced: Sequence[Priced]) -> list[Insert]:
        inserts, earlier = [], Counter[str]()
        for item in priced:
            kind, text, lengths = item.media.kind, self.family.spell(item.media, item.cost), item.cost.run_lengths
            numbers = range(earlier[kind], earlier[kind] + item.media.count)
            inserts += [Insert(kind, self.family.number(index) + text, lengths) for index in numbers]
            earlier[kind] += item.media.count
        return inserts

    def changed(self, settings: Mapping[str, Any]) -> "Pricer":
        return Pricer(self.family.changed(settings), self.tokenizer, for_video=False, image_tokens=self.image_tokens)

    def fits(self, media: Sequence[Media], budget: int) -> bool:
        try:
            costs = self._costs(media)
        except WorkbenchError:  # the family refuses that size
            return False
        if sum(item.count * cost.placeholders for item, cost in costs) > budget:
            return False
        return sum(self._with_wrappers(item, cost).total for item, cost in costs) <= budget

    def _costs(self, media: Sequence[Media]) -> list[tuple[Media, Cost]]:
        alone = sum(item.count for item in media if not item.frames) == 1
        costs, runs = [], 0
        for item in media:
            if self.image_tokens and not item.frames:
                cost = self.family.in_chat(self.image_tokens, item.width, item.height)
            else:
                cost = self.family.cost(item, alone)
            costs.append((item, cost))
            if (runs := runs + item.count * cost.runs) > MAX_RUNS:
                raise LimitError(
                    "The prompt is over the limit of {limit:,} tiles, rows and frames. "
                    "Give fewer, or set a frame rate.",
                    limit=MAX_RUNS,
                )
        return costs

    def _with_wrappers(self, media: Media, cost: Cost) -> Priced:
        if not self.tokenizer:
            return Priced(media, cost, not cost.has_words)
        text = self.family.number(0) + self.family.spell(media, cost)
        if text not in self._lengths:
            self._lengths[text] = len(self.tokenizer.encode(text))
        return Priced(media, replace(cost, wrappers=self._lengths[text] - cost.runs), True)
