"""Gemma 3n: one square view, wrapped as Gemma 3 wraps it."""

from typing import Any, ClassVar

from workbench.prompts.media import Media
from workbench.tokens.vision.family import Configs, Cost, Family, Length, dig, first, tiles_reason
from workbench.tokens.vision.gemma import VIEW


class Gemma3n(Family, frozen=True, kw_only=True):
    view_size: Length = 768
    view_tokens: Length = 256

    image_slot: ClassVar[str] = "<image_soft_token>"
    placeholders: ClassVar[tuple[str, ...]] = ("<image_soft_token>",)

    def read(self, configs: Configs) -> dict[str, Any]:
        tokens = first(configs.processor.get("image_seq_length"), configs.model.get("vision_soft_tokens_per_image"))
        return {"view_size": dig(configs.image, "size", "height"), "view_tokens": tokens}

    def image(self, width: int, height: int, alone: bool) -> Cost:
        reason = tiles_reason((1, 1), self.view_size, self.view_tokens)
        return Cost(self.view_tokens, 4, (self.view_size, self.view_size), (1, 1), reason, has_words=True)

    def spell(self, media: Media, cost: Cost) -> str:
        return VIEW
