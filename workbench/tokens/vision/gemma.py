"""Gemma 3: one square view and, with pan-and-scan, crops along the long side."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from workbench.messages import Message
from workbench.prompts.media import Media
from workbench.tokens.vision.family import Configs, Cost, Family, Few, Length, Rate, dig, first, tiles_reason

VIEW = "\n\n<start_of_image><image_soft_token><end_of_image>\n\n"
_WORDS = 6 + 11  # in the two phrases of `spell`, with their last spaces


class Gemma(Family, frozen=True, kw_only=True):
    view_size: Length = 896
    view_tokens: Length = 256
    pan_and_scan: bool = False
    min_crop_size: Length = 256
    max_crops: Few = 4
    min_ratio: Rate = 1.2

    image_slot: ClassVar[str] = "<start_of_image>"
    placeholders: ClassVar[tuple[str, ...]] = ("<image_soft_token>",)
    arguments: ClassVar[Mapping[str, str]] = {"pan_and_scan": "do_pan_and_scan={}"}

    def read(self, configs: Configs) -> dict[str, Any]:
        # The pan-and-scan keys are not read: the processor overrides them, and only its caller can turn it on.
        return {
            "view_size": dig(configs.image, "size", "height"),
            "view_tokens": first(configs.processor.get("image_seq_length"), configs.model.get("mm_tokens_per_image")),
        }

    def cheaper(self) -> Iterator[dict[str, Any]]:
        if self.pan_and_scan:
            yield {"pan_and_scan": False}

    def image(self, width: int, height: int, alone: bool) -> Cost:
        crops = self._crops(max(width, height), min(width, height))
        grid = (crops or 1, 1) if width >= height else (1, crops or 1)
        reason = tiles_reason(grid, self.view_size, self.view_tokens)
        if crops:
            reason = Message(
                "{crops} crops and an overview, {tokens} tokens each", crops=crops, tokens=self.view_tokens
            )
        views = 1 + crops
        wrappers = 4 * views + (_WORDS + crops - 1 if crops else 0)
        resized = (self.view_size, self.view_size)
        return Cost(views * self.view_tokens, wrappers, resized, grid, reason, runs=views, has_words=True)

    def spell(self, media: Media, cost: Cost) -> str:
        if cost.runs == 1:
            return VIEW
        crops = " ".join([VIEW] * (cost.runs - 1))
        return f"Here is the original image {VIEW} and here are some crops to help you see better {crops}"

    def _crops(self, long: int, short: int) -> int:
        if not self.pan_and_scan or long / short < self.min_ratio:
            return 0
        crops = min(self.max_crops, max(2, min(math.floor(long / short + 0.5), long // self.min_crop_size)))
        return crops if min(short, math.ceil(long / crops)) >= self.min_crop_size else 0
