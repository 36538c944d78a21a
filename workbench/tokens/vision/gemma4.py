"""Gemma 4: every picture is scaled, up or down, to about one number of cells, and keeps its shape."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, get_args

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.prompts.media import Media
from workbench.tokens.vision.family import (
    ASSUMED_FPS,
    Configs,
    Cost,
    Family,
    Few,
    Length,
    Rate,
    cells_reason,
    clock,
    each_frame_reason,
    sample_evenly,
)

Budget = Literal[1120, 560, 280, 140, 70]


class Gemma4(Family, frozen=True, kw_only=True):
    patch_size: Few = 16
    pooling_kernel_size: Few = 3
    max_soft_tokens: Budget = 280
    frame_soft_tokens: Budget = 70
    num_frames: Length = 32
    fps: Rate | None = None
    """Samples a recording at this rate instead of taking `num_frames` of it."""

    image_slot: ClassVar[str] = "<|image|>"
    video_slot: ClassVar[str] = "<|video|>"
    placeholders: ClassVar[tuple[str, ...]] = ("<|image|>", "<|video|>")
    arguments: ClassVar[Mapping[str, str]] = {"fps": "num_frames=None, fps={}"}

    @property
    def cell(self) -> int:
        return self.patch_size * self.pooling_kernel_size

    def read(self, configs: Configs) -> dict[str, Any]:
        image = {name: configs.image.get(name) for name in ("patch_size", "pooling_kernel_size", "max_soft_tokens")}
        video = {name: configs.video.get(name) for name in ("num_frames", "fps")}
        return {**image, **video, "frame_soft_tokens": configs.video.get("max_soft_tokens")}

    def cheaper(self) -> Iterator[dict[str, Any]]:
        return ({"max_soft_tokens": budget} for budget in get_args(Budget) if budget < self.max_soft_tokens)

    def image(self, width: int, height: int, alone: bool) -> Cost:
        columns, rows = grid = self._grid(width, height, self.max_soft_tokens)
        return Cost(columns * rows, 2, (columns * self.cell, rows * self.cell), grid, cells_reason(grid, self.cell))

    def video(self, media: Media, frames: int) -> Cost:
        kept, sampling = self._sample(media, frames)
        columns, rows = grid = self._grid(media.width, media.height, self.frame_soft_tokens)
        return Cost(
            kept * columns * rows,
            9 * kept - 1,  # the five characters of a time, a space, two markers and a space between
            (columns * self.cell, rows * self.cell),
            grid,
            each_frame_reason(kept, cells_reason(grid, self.cell)),
            runs=kept,
            has_words=True,
            frames=kept,
            sampling=sampling,
        )

    def spell(self, media: Media, cost: Cost) -> str:
        if not (media.frames and cost.frames):
            return "<|image><|image|><image|>"
        times = (at * media.frames // cost.frames / (media.fps or ASSUMED_FPS) for at in range(cost.frames))
        return " ".join(f"{clock(seconds)} <|image><|video|><image|>" for seconds in times)

    def _sample(self, media: Media, frames: int) -> tuple[int, Message]:
        if self.fps or not media.fps:
            return sample_evenly(media, frames, self.fps)
        if frames < self.num_frames:
            raise WorkbenchError(
                "{family} takes {wanted} frames from a recording, and {name} has {frames}. "
                "Set a frame rate, or a lower num_frames.",
                family=self.name,
                wanted=self.num_frames,
                name=media.label,
                frames=frames,
            )
        return self.num_frames, Message(
            "{kept:,} of {frames:,} frames are kept, evenly spaced, as transformers does unless a frame rate is set.",
            kept=self.num_frames,
            frames=frames,
        )

    def _grid(self, width: int, height: int, budget: int) -> tuple[int, int]:
        scale = math.sqrt(budget * self.cell**2 / (width * height))
        columns, rows = (math.floor(scale * side / self.cell) for side in (width, height))
        if not rows:
            return min(width // height, budget), 1
        return (columns, rows) if columns else (1, min(height // width, budget))
