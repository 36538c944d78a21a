"""PaddleOCR-VL: Qwen2-VL's cells, after a side shorter than one cell has been enlarged."""

from collections.abc import Iterator
from typing import Any, ClassVar

from workbench.tokens.vision.family import Area, Configs, Cost, Family, Few, cells_reason
from workbench.tokens.vision.grids import cells_within, check_shape, smaller_areas, stated_areas


class PaddleOcr(Family, frozen=True, kw_only=True):
    patch_size: Few = 14
    merge_size: Few = 2
    min_pixels: Area = 384**2
    max_pixels: Area = 1536**2

    image_slot: ClassVar[str] = "<|IMAGE_START|><|IMAGE_PLACEHOLDER|><|IMAGE_END|>"
    placeholders: ClassVar[tuple[str, ...]] = ("<|IMAGE_PLACEHOLDER|>",)

    @property
    def cell(self) -> int:
        return self.patch_size * self.merge_size

    def read(self, configs: Configs) -> dict[str, Any]:
        settings = {name: configs.image.get(name) for name in ("patch_size", "merge_size")}
        return settings | self.pixel_limits(*stated_areas(configs.image))

    def pixel_limits(self, least: int | None, most: int | None) -> dict[str, Any]:
        return {"min_pixels": least, "max_pixels": most}

    def cheaper(self) -> Iterator[dict[str, Any]]:
        return smaller_areas(self.cell, self.min_pixels, self.max_pixels)

    def image(self, width: int, height: int, alone: bool) -> Cost:
        cell = self.cell
        if height < cell:
            width, height = round(width * cell / height), cell
        if width < cell:
            width, height = cell, round(height * cell / width)
        check_shape(self.name, width, height)
        columns, rows = grid = cells_within(width, height, cell, self.min_pixels, self.max_pixels)
        return Cost(columns * rows, 2, (columns * cell, rows * cell), grid, cells_reason(grid, cell))
