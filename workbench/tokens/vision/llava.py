"""LLaVA 1.5 (one crop), NeXT (tiles, less their padding) and OneVision (more tiles, pooled; video)."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from workbench.messages import Message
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

Canvases = Annotated[tuple[tuple[Length, Length], ...], Meta(min_length=1, max_length=256)]


class Llava(Family, frozen=True, kw_only=True):
    tile_size: Length = 336
    patch_size: Few = 14
    additional_tokens: Annotated[int, Meta(ge=0, le=256)] = 1
    strategy: Literal["default", "full"] = "default"

    @property
    def side(self) -> int:
        """A tile's side, in cells."""
        return max(1, self.tile_size // self.patch_size)

    @property
    def view_tokens(self) -> int:
        return self.side**2 + self.additional_tokens - (self.strategy == "default")

    def read(self, configs: Configs) -> dict[str, Any]:
        sizes = (dig(configs.image, "crop_size", "height"), dig(configs.image, "size", "height"))
        strategy = "vision_feature_select_strategy"
        vision = dig(configs.model, "vision_config", "model_type")
        return {
            "tile_size": first(*(reversed(sizes) if configs.image.get("do_center_crop") is False else sizes)),
            "patch_size": first(configs.processor.get("patch_size"), dig(configs.model, "vision_config", "patch_size")),
            # SigLIP has no class token.
            "additional_tokens": first(
                configs.processor.get("num_additional_image_tokens"), 0 if vision == "siglip_vision_model" else None
            ),
            "strategy": first(configs.processor.get(strategy), configs.model.get(strategy)),
        }

    def image(self, width: int, height: int, alone: bool) -> Cost:
        short, tile = min(width, height), self.tile_size
        reason = tiles_reason((1, 1), tile, self.view_tokens)
        cover = (short / width, short / height)
        return Cost(self.view_tokens, 0, (tile, tile), (self.side, self.side), reason, cover=cover)


class LlavaNext(Llava, frozen=True, kw_only=True):
    canvases: Canvases = ((336, 672), (672, 336), (672, 672), (1008, 336), (336, 1008))
    """Each is height, then width, as in the model's files."""

    def read(self, configs: Configs) -> dict[str, Any]:
        canvases = first(configs.image.get("image_grid_pinpoints"), configs.model.get("image_grid_pinpoints"))
        return super().read(configs) | {"canvases": canvases}

    def image(self, width: int, height: int, alone: bool) -> Cost:
        def merit(canvas: tuple[int, int]) -> tuple[int, int]:
            scale = min(canvas[1] / width, canvas[0] / height)
            kept = min(int(width * scale) * int(height * scale), width * height)
            return kept, kept - canvas[0] * canvas[1]

        tall, wide = max(self.canvases, key=merit)
        grid = (max(1, wide // self.tile_size), max(1, tall // self.tile_size))
        columns, rows = self._cells(width, height, grid[0] * self.side, grid[1] * self.side)
        reason = Message(
            "{across} × {down} tiles of {tile} px leave {columns} × {rows} cells without their padding, "
            "plus a newline a row and an overview of {tokens}",
            across=grid[0],
            down=grid[1],
            tile=self.tile_size,
            columns=columns,
            rows=rows,
            tokens=self.view_tokens,
        )
        scale = min(wide / width, tall / height)
        cover = (wide / (width * scale), tall / (height * scale))
        return Cost(self.view_tokens + rows * columns + rows, 0, (wide, tall), grid, reason, cover=cover)

    def _cells(self, width: int, height: int, columns: int, rows: int) -> tuple[int, int]:
        # Without the rounding, float error would drop a row at sizes such as 656x205.
        if width / height > columns / rows:
            return columns, rows - (rows - int(round(height * (columns / width), 7))) // 2 * 2
        return columns - (columns - int(round(width * (rows / height), 7))) // 2 * 2, rows


class OneVision(LlavaNext, frozen=True, kw_only=True):
    tile_size: Length = 384
    additional_tokens: Annotated[int, Meta(ge=0, le=256)] = 0
    strategy: Literal["default", "full"] = "full"
    canvases: Canvases = tuple((384 * down, 384 * across) for down in range(1, 7) for across in range(1, 7))
    max_tiles: Few = 9
    fps: Rate | None = None

    video_slot: ClassVar[str] = "<video>"
    placeholders: ClassVar[tuple[str, ...]] = ("<image>", "<video>")
    arguments: ClassVar[Mapping[str, str]] = {"max_tiles": 'vision_aspect_ratio="anyres_max_{}"'}

    def read(self, configs: Configs) -> dict[str, Any]:
        ratio = first(configs.processor.get("vision_aspect_ratio"), configs.model.get("vision_aspect_ratio"))
        return super().read(configs) | {
            "tile_size": dig(configs.image, "size", "height"),
            "max_tiles": ratio and str(ratio).removeprefix("anyres_max_"),
            "fps": sampling_rate(configs.video),
        }

    def cheaper(self) -> Iterator[dict[str, Any]]:
        return ({"max_tiles": tiles} for tiles in range(self.max_tiles - 1, 0, -1))

    def image(self, width: int, height: int, alone: bool) -> Cost:
        if alone:
            return super().image(width, height, alone)
        reason = Message("With several images in a prompt, each is one view and a newline")
        cover = (max(width, height) / width, max(width, height) / height)
        return Cost(self.view_tokens + 1, 0, (self.tile_size, self.tile_size), (1, 1), reason, cover=cover)

    def video(self, media: Media, frames: int) -> Cost:
        kept, sampling = sample_evenly(media, frames, self.fps)
        side, tile = math.ceil(self.side / 2), self.tile_size
        cost = Cost(kept * side**2 + 1, 0, (tile, tile), (side, side), frames_reason(kept, side**2))
        return replace(cost, frames=kept, sampling=sampling)

    def _cells(self, width: int, height: int, columns: int, rows: int) -> tuple[int, int]:
        columns, rows = super()._cells(width, height, columns, rows)
        ratio = math.sqrt(rows * columns / (self.max_tiles * self.side**2))
        return (int(columns // ratio), int(rows // ratio)) if ratio > 1.1 else (columns, rows)
