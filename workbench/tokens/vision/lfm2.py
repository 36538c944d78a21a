"""LFM2-VL: a small picture as it is, within a range of cells; a large one as tiles, followed by that small picture."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from workbench.messages import Message
from workbench.prompts.media import Media
from workbench.tokens.vision.family import Configs, Cost, Family, Few, Length, Rate, cells_reason
from workbench.tokens.vision.grids import cells_within, nearest_tiling


class Lfm2(Family, frozen=True, kw_only=True):
    """The settings have the names that the processor gives them, but for `split`."""

    encoder_patch_size: Few = 16
    downsample_factor: Few = 2
    min_image_tokens: Length = 64
    max_image_tokens: Length = 256
    max_pixels_tolerance: Rate = 2.0
    tile_size: Length = 512
    min_tiles: Few = 2
    max_tiles: Few = 10
    use_thumbnail: bool = True
    use_image_special_tokens: bool = True
    split: bool = True

    arguments: ClassVar[Mapping[str, str]] = {"split": "do_image_splitting={}"}

    @property
    def cell(self) -> int:
        return self.encoder_patch_size * self.downsample_factor

    def read(self, configs: Configs) -> dict[str, Any]:
        return {name: configs.image.get(name) for name in self.settings} | {
            "split": configs.image.get("do_image_splitting"),
            "use_image_special_tokens": configs.processor.get("use_image_special_tokens"),
        }

    def cheaper(self) -> Iterator[dict[str, Any]]:
        yield from ({"max_tiles": tiles} for tiles in range(self.max_tiles - 1, self.min_tiles - 1, -1))
        yield {"split": False}
        for tokens in range(self.max_image_tokens - 32, self.min_image_tokens - 1, -32):
            yield {"split": False, "max_image_tokens": tokens}

    def image(self, width: int, height: int, alone: bool) -> Cost:
        cell, marked = self.cell, self.use_image_special_tokens
        least, most = self.min_image_tokens * cell**2, self.max_image_tokens * cell**2
        columns, rows = cells = cells_within(width, height, cell, least, most, smallest=1)
        across, down = tiling = self._tiling(width, height, most)
        if tiling == (1, 1):
            return Cost(columns * rows, 2 * marked, (columns * cell, rows * cell), cells, cells_reason(cells, cell))
        tile_side = -(self.tile_size // self.encoder_patch_size // -self.downsample_factor)  # rounded up
        overview = (columns * rows,) if self.use_thumbnail else ()
        lengths = (tile_side**2,) * (across * down) + overview
        reason = Message(
            "{columns} × {rows} tiles of {tokens} tokens, and {overview} for an overview",
            columns=across,
            rows=down,
            tokens=tile_side**2,
            overview=sum(overview),
        )
        resized = (across * self.tile_size, down * self.tile_size)
        return Cost(sum(lengths), (2 + len(lengths)) * marked, resized, tiling, reason, len(lengths), lengths=lengths)

    def spell(self, media: Media, cost: Cost) -> str:
        if not self.use_image_special_tokens:
            return self.image_slot * cost.runs
        labels = [""]
        if cost.runs > 1:
            columns, rows = (range(1, count + 1) for count in cost.grid)
            labels = [f"<|img_row_{row}_col_{column}|>" for row in rows for column in columns]
            labels += ["<|img_thumbnail|>"] * self.use_thumbnail
        return f"<|image_start|>{''.join(label + self.image_slot for label in labels)}<|image_end|>"

    def _tiling(self, width: int, height: int, most: int) -> tuple[int, int]:
        wide, tall = (max(self.encoder_patch_size, round(side / self.cell) * self.cell) for side in (width, height))
        if not self.split or wide * tall <= most * self.max_pixels_tolerance:
            return 1, 1
        return nearest_tiling(width, height, self.tile_size, self.min_tiles, self.max_tiles)
