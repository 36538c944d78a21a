"""What the images and videos of a prompt cost, and how far they must shrink to fit a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.tokens.layout import Insert
from workbench.tokens.media import Media
from workbench.tokens.tokenizer import Tokenizer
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
    def __init__(self, family: Family, tokenizer: Tokenizer | None) -> None:
        self.family = family
        encoded = [tokenizer.encode(marker) for marker in family.placeholders] if tokenizer else []
        # A vocabulary that lacks the placeholders is not this family's, and cannot count its wrappers.
        self.placeholder_ids = frozenset(ids[0] for ids in encoded if len(ids) == 1)
        self.tokenizer = tokenizer if len(self.placeholder_ids) == len(family.placeholders) else None
        self._lengths: dict[str, int] = {}

    def price(self, media: Sequence[Media]) -> list[Priced]:
        return [self._with_wrappers(item, cost) for item, cost in self._costs(media)]

    def inserts(self, priced: Sequence[Priced]) -> list[Insert]:
        inserts = []
        for item in priced:
            text = self.family.spell(item.media, item.cost)
            inserts += [Insert(item.media.kind, text, item.cost.placeholders // item.cost.runs)] * item.media.count
        return inserts

    def advise(self, priced: Sequence[Priced], budget: int) -> "Fit":
        """The largest images, and the most frames, at which the media cost at most `budget`."""
        media = [item.media for item in priced]
        images = [item for item in media if not item.frames]
        size = None
        if largest := max(images, key=_long_side, default=None):
            side = _largest(
                _long_side(largest), lambda side: self._fits([_shrunk(item, side) for item in media], budget)
            )
            size = side and (_shrunk(largest, side).width, _shrunk(largest, side).height)
        frames = _largest(
            max(item.cost.frames or 0 for item in priced),
            lambda frames: self._fits([_shortened(item, frames) for item in priced], budget),
        )
        return Fit(size or None, frames)

    def _costs(self, media: Sequence[Media]) -> list[tuple[Media, Cost]]:
        alone = sum(item.count for item in media if not item.frames) == 1
        costs, runs = [], 0
        for item in media:
            costs.append((item, cost := self.family.cost(item, alone)))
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
        text = self.family.spell(media, cost)
        if text not in self._lengths:
            self._lengths[text] = len(self.tokenizer.encode(text))
        return Priced(media, replace(cost, wrappers=self._lengths[text] - cost.runs), True)

    def _fits(self, media: Sequence[Media], budget: int) -> bool:
        try:
            costs = self._costs(media)
        except WorkbenchError:  # the family refuses that size
            return False
        if sum(item.count * cost.placeholders for item, cost in costs) > budget:
            return False
        return sum(self._with_wrappers(item, cost).total for item, cost in costs) <= budget


@dataclass(frozen=True)
class Fit:
    """Two ways to make a prompt fit, each enough by itself. None where that way cannot."""

    image_size: tuple[int, int] | None = None
    frames: int | None = None

    @property
    def advice(self) -> list[Message]:
        advice = []
        if self.image_size:
            width, height = self.image_size
            advice.append(
                Message(
                    "It fits with images of at most {side} px on the long side ({width}×{height}).",
                    side=max(width, height),
                    width=width,
                    height=height,
                )
            )
        if self.frames:
            advice.append(Message("It fits with at most {frames:,} frames a video.", frames=self.frames))
        return advice or [Message("No smaller image or shorter video makes it fit. Give fewer, or less text.")]


def _long_side(media: Media) -> int:
    return max(media.width, media.height)


def _shrunk(media: Media, side: int) -> Media:
    if media.frames or _long_side(media) <= side:
        return media
    scale = side / _long_side(media)
    return replace(media, width=max(1, round(media.width * scale)), height=max(1, round(media.height * scale)))


def _shortened(item: Priced, frames: int) -> Media:
    return replace(item.media, frames=frames, fps=None) if (item.cost.frames or 0) > frames else item.media


def _largest(too_large: int, fits: Callable[[int], bool]) -> int | None:
    """Steps down before it bisects, since a smaller input does not always cost less."""
    while (found := int(too_large * 0.9)) > 0 and not fits(found):
        too_large = found
    while found and too_large - found > 1:
        middle = (found + too_large) // 2
        found, too_large = (middle, too_large) if fits(middle) else (found, middle)
    return found or None
