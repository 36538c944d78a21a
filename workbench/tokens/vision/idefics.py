"""Idefics3 and SmolVLM: every image is scaled to one long side, cut into tiles, and followed by an overview."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from workbench.prompts.media import Media
from workbench.tokens.vision.family import Configs, Cost, Family, Length, dig, first, tiles_reason

if TYPE_CHECKING:
    from PIL.Image import Image

_FAKE = "<fake_token_around_image>"
_MAX_SIDE = 4096
OVERVIEW = f"{_FAKE}<global-img><image>{_FAKE}"


class Idefics(Family, frozen=True, kw_only=True):
    longest_edge: Length = 1456
    tile_size: Length = 364
    tile_tokens: Length = 169
    split: bool = True

    knows_chat: ClassVar[bool] = True
    arguments: ClassVar[Mapping[str, str]] = {
        "longest_edge": 'size={{"longest_edge": {}}}',
        "split": "do_image_splitting={}",
    }

    def read(self, configs: Configs) -> dict[str, Any]:
        return {
            "longest_edge": dig(configs.image, "size", "longest_edge"),
            "tile_size": dig(configs.image, "max_image_size", "longest_edge"),
            "tile_tokens": first(configs.processor.get("image_seq_len"), _tokens_of_encoder(configs)),
            "split": configs.image.get("do_image_splitting"),
        }

    def reads_files_of(self, other: Family | None) -> bool:
        return isinstance(other, Idefics)

    def cheaper(self) -> Iterator[dict[str, Any]]:
        if self.split:
            fewer_tiles = range((min(self.longest_edge, _MAX_SIDE) - 1) // self.tile_size, 1, -1)
            yield from ({"longest_edge": tiles * self.tile_size} for tiles in fewer_tiles)
            yield {"split": False}

    @classmethod
    def of_projector(cls, metadata: Mapping[str, Any]) -> Self | None:
        """From a GGUF projector's header, if it is of this family."""
        if metadata.get("clip.projector_type") != "idefics3":
            return None
        size, patch = (metadata.get(f"clip.vision.{key}", 1) for key in ("image_size", "patch_size"))
        tokens = (size // patch) ** 2 // metadata.get("clip.vision.projector.scale_factor", 1) ** 2
        longest_edge = metadata.get("clip.vision.preproc_image_size", size)
        return cls(name="idefics3", longest_edge=longest_edge, tile_size=size, tile_tokens=tokens)

    def within(self, budget: int, width: int, height: int) -> Self:
        """The settings for the most tiles that fit `budget` and that the picture fills. At the least, one."""
        most = min(math.ceil(max(width, height) / self.tile_size), self.longest_edge // self.tile_size)
        choices = [self.changed({"longest_edge": tiles * self.tile_size}) for tiles in range(max(1, most), 0, -1)]
        fitting = (family for family in choices if family.image(width, height, alone=True).placeholders <= budget)
        return next(fitting, choices[-1])

    def in_chat(self, budget: int, width: int, height: int) -> Cost:
        return self.within(budget, width, height).image(width, height, alone=True)

    def cut(self, image: "Image") -> list["Image"]:
        """The tiles row by row and then the overview, resized in the same steps as transformers does."""
        from PIL.Image import Resampling

        side = self.tile_size
        columns, rows = self._grid(*image.size)
        image = image.resize(self._scaled(*image.size), Resampling.LANCZOS)
        image = image.resize((columns * side, rows * side), Resampling.LANCZOS)
        corners = [(column * side, row * side) for row in range(rows) for column in range(columns)]
        tiles = [image.crop((left, top, left + side, top + side)) for left, top in corners]
        return tiles if len(tiles) == 1 else [*tiles, image.resize((side, side), Resampling.LANCZOS)]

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
            has_words=self.name == "idefics3",  # Idefics3's vocabulary lacks the tiles' labels
        )

    def spell(self, media: Media, cost: Cost) -> str:
        if cost.runs == 1:
            return OVERVIEW
        columns, rows = (range(1, count + 1) for count in cost.grid)
        lines = ("".join(f"{_FAKE}<row_{row}_col_{column}><image>" for column in columns) for row in rows)
        return "\n".join(lines) + f"\n\n{OVERVIEW}"

    def _scaled(self, width: int, height: int) -> tuple[int, int]:
        scaled = _with_long_side(self.longest_edge, width, height, even=True)
        return _with_long_side(_MAX_SIDE, *scaled) if max(scaled) > _MAX_SIDE else scaled

    def _grid(self, width: int, height: int) -> tuple[int, int]:
        scaled = self._scaled(width, height)
        width, height = _with_long_side(math.ceil(max(scaled) / self.tile_size) * self.tile_size, *scaled)
        return math.ceil(width / self.tile_size), math.ceil(height / self.tile_size)


def _with_long_side(long: int, width: int, height: int, *, even: bool = False) -> tuple[int, int]:
    ratio = width / height
    short = int(long / ratio) if width >= height else int(long * ratio)
    short = max(1, short + short % 2 if even else short)
    return (long, short) if width >= height else (short, long)


def _tokens_of_encoder(configs: Configs) -> int | None:
    size, patch = (dig(configs.model, "vision_config", key) for key in ("image_size", "patch_size"))
    scale = configs.model.get("scale_factor")
    if all(isinstance(value, int) and value > 0 for value in (size, patch, scale)):
        return int((size // patch) ** 2 // scale**2)  # type: ignore[operator]
    return None
