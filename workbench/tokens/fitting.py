"""Ways to make a prompt's images and videos fit a budget: a setting of the processor, smaller images, fewer frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.messages import Message
from workbench.prompts.media import Media
from workbench.tokens.pricing import Priced, Pricer

SMALLEST_USEFUL_SIDE = 224
"""No advice shrinks a picture's long side below this, as little could be seen in it."""
_LOWER_RATES = (8, 4, 2, 1, 0.5, 0.25, 0.1)


@dataclass(frozen=True)
class Fit:
    """Three ways to make a prompt fit, each enough by itself. None where that way cannot."""

    image_size: tuple[int, int] | None = None
    frames: int | None = None
    settings: Mapping[str, Any] | None = None
    """The family's settings to change."""
    processor_arguments: str | None = None
    """The same change, as transformers' processor takes it."""

    text_excess: int = 0
    """By how many tokens the prompt is too long even with no images or videos."""

    @property
    def advice(self) -> list[Message]:
        if self.text_excess:
            return [Message("The text alone is too long. Cut at least {count:,} tokens of it.", count=self.text_excess)]
        advice = []
        if self.settings:
            advice.append(
                Message(
                    "It fits if the processor is given {arguments}. To count that here, set: {settings}",
                    arguments=self.processor_arguments,
                    settings=", ".join(f"{name}={str(value).lower()}" for name, value in self.settings.items()),
                )
            )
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
        # The setting goes last, so that nothing follows the text to be copied.
        return advice[::-1] or [Message("No smaller image or shorter video makes it fit. Give fewer, or less text.")]


def find_fit(pricer: Pricer, priced: Sequence[Priced], budget: int) -> Fit:
    """The mildest change of each kind at which the media cost at most `budget`."""
    media = [item.media for item in priced]
    most_frames = max(item.cost.frames or 0 for item in priced)
    frames = _largest(most_frames, 1, lambda frames: pricer.fits([_shortened(item, frames) for item in priced], budget))
    fitting = (change for change in _changes(pricer, media) if pricer.changed(change).fits(media, budget))
    settings = next(fitting, None)
    arguments = pricer.family.as_arguments(settings) if settings else None
    return Fit(_largest_image(pricer, media, budget), frames, settings, arguments)


def _changes(pricer: Pricer, media: Sequence[Media]) -> Iterator[dict[str, Any]]:
    yield from pricer.family.cheaper()
    if "fps" in pricer.family.settings and any(item.fps for item in media):
        yield from ({"fps": rate} for rate in _LOWER_RATES)


def _largest_image(pricer: Pricer, media: Sequence[Media], budget: int) -> tuple[int, int] | None:
    largest = max((item for item in media if not item.frames), key=_long_side, default=None)
    if largest is None:
        return None

    def fits(side: int) -> bool:
        # Where only the shape matters, one size can fit by the luck of its rounding while its neighbours do not.
        return all(pricer.fits([_shrunk(item, side - less) for item in media], budget) for less in range(4))

    side = _largest(_long_side(largest), SMALLEST_USEFUL_SIDE, fits)
    return (_shrunk(largest, side).width, _shrunk(largest, side).height) if side else None


def _long_side(media: Media) -> int:
    return max(media.width, media.height)


def _shrunk(media: Media, side: int) -> Media:
    if media.frames or _long_side(media) <= side:
        return media
    scale = side / _long_side(media)
    return replace(media, width=max(1, round(media.width * scale)), height=max(1, round(media.height * scale)))


def _shortened(item: Priced, frames: int) -> Media:
    return replace(item.media, frames=frames, fps=None) if (item.cost.frames or 0) > frames else item.media


def _largest(too_large: int, least: int, fits: Callable[[int], bool]) -> int | None:
    """Steps down before it bisects, since a smaller input does not always cost less."""
    while True:
        if too_large <= least:
            return None
        found = max(least, int(too_large * 0.9))
        if fits(found):
            break
        too_large = found
    while too_large - found > 1:
        middle = (found + too_large) // 2
        found, too_large = (middle, too_large) if fits(middle) else (found, middle)
    return found
