"""InternVL3: the grid of tiles nearest the image's shape, and a thumbnail."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from workbench.prompts.media import Media
from workbench.tokens.vision.family import (
    Configs,
    Cost,
    Family,
    Few,
    Length,
    Rate,
    dig,
    first,
    frames_reason,
    sample_evenly,
    sampling_rate,
    tiles_reason,
)
from workbench.tokens.vision.grids import nearest_tiling

_VIEW = "<img><IMG_CONTEXT></img>"


class InternVL(Family, frozen=True, kw_only=True):
    tile_size: Length = 448
    tile_tokens: Length = 256
    min_tiles: Few = 1
    max_tiles: Few = 12
    thumbnail: bool = True
    fps: Rate | None = None

    image_slot: ClassVar[str] = "<IMG_CONTEXT>"
    video_slot: ClassVar[str] = "<video>"
    placeholders: ClassVar[tuple[str, ...]] = ("<IMG_CONTEXT>",)
    arguments: ClassVar[Mapping[str, str]] = {"max_tiles": "max_patches={}"}

    def read(self, configs: Configs) -> dict[str, Any]:
        # `crop_to_patches` is not read: the processor turns tiling on whatever the file says.
        return {
            "tile_size": dig(configs.image, "size", "height"),
            "tile_tokens": first(configs.processor.get("image_seq_length"), configs.model.get("image_seq_length")),
            "min_tiles": configs.image.get("min_patches"),
            "max_tiles": configs.image.get("max_patches"),
            "fps": sampling_rate(configs.video),
        }

    def cheaper(self) -> Iterator[dict[str, Any]]:
        return ({"max_tiles": tiles} for tiles in range(self.max_tiles - 1, self.min_tiles - 1, -1))

    def image(self, width: int, height: int, alone: bool) -> Cost:
        best = nearest_tiling(width, height, self.tile_size, self.min_tiles, self.max_tiles)
        tiles = best[0] * best[1]
        resized = (best[0] * self.tile_size, best[1] * self.tile_size)
        reason = tiles_reason(best, self.tile_size, self.tile_tokens)
        return Cost((tiles + (self.thumbnail and tiles > 1)) * self.tile_tokens, 2, resized, best, reason)

    def video(self, media: Media, frames: int) -> Cost:
        kept, sampling = sample_evenly(media, frames, self.fps)
        digits = sum(kept - 10**place + 1 for place in range(len(str(kept))))
        return Cost(
            kept * self.tile_tokens,
            6 * kept + digits - 1,  # "Frame", its number's digits, ":", " ", two markers and a newline between
            (self.tile_size, self.tile_size),
            (1, 1),
            frames_reason(kept, self.tile_tokens),
            runs=kept,
            has_words=True,
            frames=kept,
            sampling=sampling,
        )

    def spell(self, media: Media, cost: Cost) -> str:
        return "\n".join(f"Frame{at + 1}: {_VIEW}" for at in range(cost.frames)) if cost.frames else _VIEW
