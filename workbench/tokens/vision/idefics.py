"""Idefics3 and SmolVLM: every image is scaled to one long side, cut into tiles, and followed by an overview."""

import math
from typing import Any

from workbench.tokens.media import Media
from workbench.tokens.vision.family import Configs, Cost, Family, Length, dig, first, tiles_reason

_FAKE = "<fake_token_around_image>"
_MAX_SIDE = 4096


class Idefics(Family, frozen=True, kw_only=True):
    longest_edge: Length = 1456
    tile_size: Length = 364
    tile_tokens: Length = 169
    split: bool = True

    def read(self, configs: Configs) -> dict[str, Any]:
        return {
            "longest_edge": dig(configs.image, "size", "longest_edge"),
            "tile_size": dig(configs.image, "max_image_size", "longest_edge"),
            "tile_tokens": first(configs.processor.get("image_seq_len"), _tokens_of_encoder(configs)),
            "split": configs.image.get("do_image_splitting"),
        }

    def image(self, width: int, height: int, alone: bool) -> Cost:
        columns, rows = grid = self._grid(width, height) if self.split else (1, 1)
        tiles = columns * rows if columns * rows > 1 else 0
        return Cost(
            (tiles + 1) * self.tile_tokens,
            2 * tiles + rows + 3 if tiles else 3,
            (columns * self.tile_size, rows * self.tile_size),
            grid,
            tiles_reason(grid, self.tile_size, self.tile_tokens),
            runs=tiles + 1,
            has_words=self.name != "smolvlm",  # Idefics3's vocabulary lacks the tiles' labels
        )

    def spell(self, media: Media, cost: Cost) -> str:
        overview = f"{_FAKE}<global-img><image>{_FAKE}"
        if cost.runs == 1:
            return overview
        columns, rows = (range(1, count + 1) for count in cost.grid)
        lines = ("".join(f"{_FAKE}<row_{row}_col_{column}><image>" for column in columns) for row in rows)
        return "\n".join(lines) + f"\n\n{overview}"

    def _grid(self, width: int, height: int) -> tuple[int, int]:
        def short_side(long: int) -> int:
            ratio = width / height
            return int(long / ratio) if width >= height else int(long * ratio)

        def resize(long: int, short: int) -> tuple[int, int]:
            return (long, max(1, short)) if width >= height else (max(1, short), long)

        short = short_side(self.longest_edge)
        width, height = resize(self.longest_edge, short + short % 2)
        if max(width, height) > _MAX_SIDE:
            width, height = resize(_MAX_SIDE, short_side(_MAX_SIDE))
        long = math.ceil(max(width, height) / self.tile_size) * self.tile_size
        width, height = resize(long, short_side(long))
        return math.ceil(width / self.tile_size), math.ceil(height / self.tile_size)


def _tokens_of_encoder(configs: Configs) -> int | None:
    size, patch = (dig(configs.model, "vision_config", key) for key in ("image_size", "patch_size"))
    scale = configs.model.get("scale_factor")
    if all(isinstance(value, int) and value > 0 for value in (size, patch, scale)):
        return int((size // patch) ** 2 // scale**2)  # type: ignore[operator]
    return None
