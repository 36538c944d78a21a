"""Pixtral and Mistral 3: a token per cell, at the image's own size up to a longest side."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from workbench.errors import WorkbenchError
from workbench.prompts.media import Media
from workbench.tokens.vision.family import Configs, Cost, Family, Few, Length, cells_reason, dig, first


class Pixtral(Family, frozen=True, kw_only=True):
    patch_size: Few = 16
    merge_size: Few = 1
    longest_edge: Length = 1024

    image_slot: ClassVar[str] = "[IMG]"
    placeholders: ClassVar[tuple[str, ...]] = ("[IMG]",)
    arguments: ClassVar[Mapping[str, str]] = {"longest_edge": 'size={{"longest_edge": {}}}'}

    def read(self, configs: Configs) -> dict[str, Any]:
        return {
            "patch_size": first(configs.processor.get("patch_size"), dig(configs.image, "patch_size", "height")),
            # The model's value comes first: converted copies lose the processor's, and then fail to run.
            "merge_size": first(configs.model.get("spatial_merge_size"), configs.processor.get("spatial_merge_size")),
            "longest_edge": dig(configs.image, "size", "longest_edge"),
        }

    def cheaper(self) -> Iterator[dict[str, Any]]:
        # Multiples of 112 are whole cells of both 16 and 28 px.
        return ({"longest_edge": side} for side in range(4480, 223, -112) if side < self.longest_edge)

    def image(self, width: int, height: int, alone: bool) -> Cost:
        cell, ratio = self.patch_size * self.merge_size, max(1, max(width, height) / self.longest_edge)
        columns, rows = (math.ceil(math.floor(side / ratio) / cell) for side in (width, height))
        if not columns * rows:
            raise WorkbenchError(
                "{family} refuses {width}×{height}: its short side shrinks to nothing. Crop or pad it.",
                family=self.name,
                width=width,
                height=height,
            )
        grid = (columns, rows)
        return Cost(columns * rows, rows, (columns * cell, rows * cell), grid, cells_reason(grid, cell), runs=rows)

    def spell(self, media: Media, cost: Cost) -> str:
        return "[IMG_BREAK]".join(["[IMG]"] * cost.runs) + "[IMG_END]"
