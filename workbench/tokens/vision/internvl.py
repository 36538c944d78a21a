"""InternVL3: the grid of tiles nearest the image's shape, and a thumbnail."""

from functools import lru_cache
from typing import Any, ClassVar

from workbench.tokens.media import Media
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

_VIEW = "<img><IMG_CONTEXT></img>"


class InternVL(Family, frozen=True, kw_only=True):
    tile_size: Length = 448
    tile_tokens: Length = 256
    min_tiles: Few = 1
    max_tiles: Few = 12
    fps: Rate | None = None

    image_slot: ClassVar[str] = "<IMG_CONTEXT>"
    video_slot: ClassVar[str] = "<video>"
    placeholders: ClassVar[tuple[str, ...]] = ("<IMG_CONTEXT>",)

    def read(self, configs: Configs) -> dict[str, Any]:
        # `crop_to_patches` is not read: the processor turns tiling on whatever the file says.
        return {
            "tile_size": dig(configs.image, "size", "height"),
            "tile_tokens": first(configs.processor.get("image_seq_length"), configs.model.get("image_seq_length")),
            "min_tiles": configs.image.get("min_patches"),
            "max_tiles": configs.image.get("max_patches"),
            "fps": sampling_rate(configs.video),
        }

    def image(self, width: int, height: int, alone: bool) -> Cost:
        best, nearest = (1, 1), float("inf")
        for columns, rows in _grids(self.min_tiles, self.max_tiles):
            distance = abs(width / height - columns / rows)
            fills_half = width * height > 0.5 * self.tile_size**2 * columns * rows
            if distance < nearest or (distance == nearest and fills_half):
                best, nearest = (columns, rows), distance
        tiles = best[0] * best[1]
        resized = (best[0] * self.tile_size, best[1] * self.tile_size)
        reason = tiles_reason(best, self.tile_size, self.tile_tokens)
        return Cost((tiles + (tiles > 1)) * self.tile_tokens, 2, resized, best, reason)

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


@lru_cache(16)
def _grids(least: int, most: int) -> list[tuple[int, int]]:
    """Fewest tiles first, then fewest columns."""
    counts = range(least, most + 1)
    return [(columns, tiles // columns) for tiles in counts for columns in range(1, tiles + 1) if tiles % columns == 0]
