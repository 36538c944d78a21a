"""InternVL in its makers' own format, whose tiling is done by code that comes with the model and is never run here."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from workbench.messages import Message
from workbench.prompts.media import Media
from workbench.tokens.vision.family import Configs, dig, first
from workbench.tokens.vision.internvl import InternVL


class InternVLChat(InternVL, frozen=True, kw_only=True):
    image_slot: ClassVar[str] = "<image>"
    arguments: ClassVar[Mapping[str, str]] = {"max_tiles": "max_dynamic_patch={}"}

    def read(self, configs: Configs) -> dict[str, Any]:
        model = configs.model
        size = first(model.get("force_image_size"), dig(model, "vision_config", "image_size"))
        patch, ratio = dig(model, "vision_config", "patch_size"), model.get("downsample_ratio", 0.5)
        is_stated = all(isinstance(value, int | float) and 0 < value < 100_000 for value in (size, patch, ratio))
        is_tiled = model.get("dynamic_image_size", True)
        return {
            "tile_size": size,
            "tile_tokens": int((size // patch) ** 2 * ratio**2) if is_stated else None,
            "min_tiles": model.get("min_dynamic_patch") if is_tiled else 1,
            "max_tiles": model.get("max_dynamic_patch") if is_tiled else 1,
            "thumbnail": model.get("use_thumbnail"),
        }

    def has_settings_in(self, configs: Configs) -> bool:
        return "vision_config" in configs.model

    def doubt(self, media: Sequence[Media]) -> Message | None:
        return Message(
            "This format has no transformers processor to check against, and each server tiles for itself. "
            "Its images and video are estimated by InternVL3's rule."
        )
