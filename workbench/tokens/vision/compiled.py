"""Axera's vision packages: their families' markers, around a picture that is stretched to the one compiled size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.formats.axera_vision import PackageVision
from workbench.prompts.media import Media
from workbench.tokens.vision.family import Configs, Cost, Family, Few, Length
from workbench.tokens.vision.idefics import Idefics
from workbench.tokens.vision.internvl import InternVL
from workbench.tokens.vision.qwen import Qwen3


class Compiled(Family, frozen=True, kw_only=True):
    width: Length
    height: Length
    size_is_known: bool

    knows_chat: ClassVar[bool] = True

    def original(self) -> tuple[Family, tuple[int, int]]:
        """The family that it was built from, and the size of picture that it is always given."""
        raise NotImplementedError

    def read(self, configs: Configs) -> dict[str, Any]:
        return {}

    def has_settings_in(self, configs: Configs) -> bool:
        return True

    def image(self, width: int, height: int, alone: bool) -> Cost:
        family, (width, height) = self.original()
        cost = family.image(width, height, alone)
        reason = Message(
            "Stretched to {width} × {height}, the size that the package was compiled for. {reason}",
            width=width,
            height=height,
            reason=cost.reason,
        )
        return replace(cost, reason=reason)

    def video(self, media: Media, frames: int) -> Cost:
        raise WorkbenchError("The Axera engine takes no video. Remove it, or count it with the original model.")

    def spell(self, media: Media, cost: Cost) -> str:
        return self.original()[0].spell(media, cost)

    def doubt(self, media: Sequence[Media]) -> Message | None:
        if self.size_is_known:
            return None
        return Message("The package's config does not state its picture size, so the usual one is assumed.")


class CompiledQwen(Compiled, frozen=True, kw_only=True):
    patch_size: Few

    image_slot: ClassVar[str] = Qwen3.image_slot
    placeholders: ClassVar[tuple[str, ...]] = Qwen3.placeholders[:1]

    def original(self) -> tuple[Family, tuple[int, int]]:
        return Qwen3(name=self.name, patch_size=self.patch_size, min_pixels=1), (self.width, self.height)


class CompiledInternVL(Compiled, frozen=True, kw_only=True):
    tile_tokens: Length

    image_slot: ClassVar[str] = InternVL.image_slot
    placeholders: ClassVar[tuple[str, ...]] = InternVL.placeholders

    def original(self) -> tuple[Family, tuple[int, int]]:
        family = InternVL(name=self.name, tile_size=self.width, tile_tokens=self.tile_tokens, max_tiles=1)
        return family, (self.width, self.height)


class CompiledSmolVLM(Compiled, frozen=True, kw_only=True):
    tile_tokens: Length

    def original(self) -> tuple[Family, tuple[int, int]]:
        side = 2 * self.width
        return Idefics(name=self.name, longest_edge=side, tile_size=self.width, tile_tokens=self.tile_tokens), (
            side,
            side,
        )


def compiled_family(vision: PackageVision) -> Family:
    size: dict[str, Any] = {"width": vision.width, "height": vision.height, "size_is_known": vision.size_is_known}
    if vision.kind == "SmolVLM2":
        return CompiledSmolVLM(name="smolvlm", tile_tokens=vision.tile_tokens, **size)
    if vision.kind == "InternVL3":
        return CompiledInternVL(name="internvl3", tile_tokens=vision.tile_tokens, **size)
    return CompiledQwen(name="qwen3-vl", patch_size=vision.patch_size, **size)
