"""Qwen2-VL, Qwen2.5-VL and Qwen3-VL: a token per cell of a picture that keeps its shape, and frames in pairs.

The arithmetic keeps the processors' order of operations, since a last bit can decide a row of cells.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Literal

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.prompts.media import Media
from workbench.tokens.vision.family import (
    MAX_RUNS,
    Area,
    Configs,
    Cost,
    Family,
    Few,
    Length,
    Rate,
    cells_reason,
    describe_sampling,
    sampling_rate,
)
from workbench.tokens.vision.grids import cells_in_llama_cpp, cells_within, check_shape, smaller_areas, stated_areas

_START, _END = "<|vision_start|>", "<|vision_end|>"
_USUAL_FPS = 2.0
# qwen-vl-utils' limits, in tokens: for one frame, and for a whole video.
_FRAME_FLOOR, _FRAME_CEILING, _VIDEO_CEILING = 128, 768, 115_200
_LLAMA_CPP_FLOOR = 8


class Qwen2(Family, frozen=True, kw_only=True):
    patch_size: Few = 14
    merge_size: Few = 2
    temporal_patch_size: Few = 2
    min_pixels: Area = 3_136
    max_pixels: Area = 12_845_056
    frame_min_pixels: Area | None = None
    frame_max_pixels: Area | None = None
    fps: Rate | None = None
    min_frames: Length = 4
    max_frames: Length = 768
    pipeline: Literal["transformers", "qwen-vl-utils"] = "transformers"

    image_slot: ClassVar[str] = f"{_START}<|image_pad|>{_END}"
    video_slot: ClassVar[str] = f"{_START}<|video_pad|>{_END}"
    placeholders: ClassVar[tuple[str, ...]] = ("<|image_pad|>", "<|video_pad|>")
    knows_chat: ClassVar[bool] = True

    @property
    def cell(self) -> int:
        return self.patch_size * self.merge_size

    def read(self, configs: Configs) -> dict[str, Any]:
        settings = {name: configs.image.get(name) for name in ("patch_size", "merge_size", "temporal_patch_size")}
        settings |= {name: configs.video.get(name) for name in ("min_frames", "max_frames")}
        settings["min_pixels"], settings["max_pixels"] = stated_areas(configs.image)
        return settings | self._read_video(configs)

    def _read_video(self, configs: Configs) -> dict[str, Any]:
        least, most = stated_areas(configs.video)
        return {"frame_min_pixels": least, "frame_max_pixels": most, "fps": sampling_rate(configs.video)}

    def pixel_limits(self, least: int | None, most: int | None) -> dict[str, Any]:
        return {"min_pixels": least, "max_pixels": most, "frame_min_pixels": least, "frame_max_pixels": most}

    def cheaper(self) -> Iterator[dict[str, Any]]:
        return smaller_areas(self.cell, self.min_pixels, self.max_pixels)

    def image(self, width: int, height: int, alone: bool) -> Cost:
        return self._image_of(self._grid(width, height, self.min_pixels, self.max_pixels))

    def in_chat(self, budget: int, width: int, height: int) -> Cost:
        return self._image_of(cells_in_llama_cpp(width, height, self.cell, _LLAMA_CPP_FLOOR, budget))

    def _image_of(self, grid: tuple[int, int]) -> Cost:
        columns, rows = grid
        return Cost(columns * rows, 2, (columns * self.cell, rows * self.cell), grid, cells_reason(grid, self.cell))

    def video(self, media: Media, frames: int) -> Cost:
        kept = self._kept(media, frames)
        steps = math.ceil(kept / self.temporal_patch_size)
        utils = self.pipeline == "qwen-vl-utils"
        columns, rows = self._utils_grid(media, steps) if utils else self._frame_grid(media, kept, steps)
        reason = Message(
            "{steps:,} steps of {together} frames; in each, {cells}",
            steps=steps,
            together=self.temporal_patch_size,
            cells=cells_reason((columns, rows), self.cell),
        )
        sampling = describe_sampling(media, kept, self._rate, self.pipeline)
        resized = (columns * self.cell, rows * self.cell)
        return Cost(steps * columns * rows, 2, resized, (columns, rows), reason, frames=kept, sampling=sampling)

    @property
    def _rate(self) -> float | None:
        return self.fps or (_USUAL_FPS if self.pipeline == "qwen-vl-utils" else None)

    def _kept(self, media: Media, frames: int) -> int:
        if not (media.fps and self._rate):
            return frames
        wanted = min(max(frames / media.fps * self._rate, self.min_frames), self.max_frames, frames)
        self._check_frames(int(wanted))
        return math.floor(wanted / self.temporal_patch_size) * self.temporal_patch_size

    def _check_frames(self, frames: int) -> None:
        if frames < self.temporal_patch_size:
            raise WorkbenchError(
                "{family} refuses a video of under {least} frames. Count it as an image.",
                family=self.name,
                least=self.temporal_patch_size,
            )

    def _frame_grid(self, media: Media, frames: int, steps: int) -> tuple[int, int]:
        least, most = self.frame_min_pixels or self.min_pixels, self.frame_max_pixels or self.max_pixels
        return self._grid(media.width, media.height, least, most)

    def _utils_grid(self, media: Media, steps: int) -> tuple[int, int]:
        area = self.cell**2
        # Its own limits hold, unless the processor's are tighter.
        least = min(max(_FRAME_FLOOR * area, self.min_pixels), self.max_pixels)
        most = max(min(_FRAME_CEILING * area, _VIDEO_CEILING * area / steps), int(least * 1.05))
        return self._grid(media.width, media.height, least, min(most, self.max_pixels), smallest=1)

    def _grid(
        self, width: int, height: int, least: float, most: float, depth: int = 1, smallest: int = 0
    ) -> tuple[int, int]:
        check_shape(self.name, width, height)
        return cells_within(width, height, self.cell, least, most, depth, smallest)


class Qwen3(Qwen2, frozen=True, kw_only=True):
    """A video shares one budget of pixels among its frames, and each step is preceded by its time."""

    patch_size: Few = 16
    min_pixels: Area = 65_536
    max_pixels: Area = 16_777_216
    fps: Rate | None = _USUAL_FPS
    video_min_pixels: Area = 4_096
    video_max_pixels: Area = 25_165_824
    cap_pixels_per_frame: bool = False

    def _read_video(self, configs: Configs) -> dict[str, Any]:
        # transformers reads the image settings for video when a model has no others.
        video = configs.video or configs.image
        least, most = stated_areas(video)
        stated = {name: video.get(name) for name in ("fps", "cap_pixels_per_frame")}
        return {"video_min_pixels": least, "video_max_pixels": most, **stated}

    def video(self, media: Media, frames: int) -> Cost:
        cost = super().video(media, frames)
        steps = math.ceil((cost.frames or 1) / self.temporal_patch_size)
        sampling = cost.sampling
        if not media.fps:
            sampling = Message("{sampling} Their times assume {fps:.4g} fps.", sampling=sampling, fps=self.fps)
        # "<", each character of the time, " seconds", ">" and the two markers. No prompt holds more steps.
        times = self._times(media, cost.frames or 1) if steps <= MAX_RUNS else []
        wrappers = 5 * steps + sum(map(len, times))
        return replace(cost, wrappers=wrappers, runs=steps, has_words=True, sampling=sampling)

    def spell(self, media: Media, cost: Cost) -> str:
        if not cost.frames:
            return self.image_slot
        return "".join(f"<{time} seconds>{self.video_slot}" for time in self._times(media, cost.frames))

    def _times(self, media: Media, kept: int) -> list[str]:
        stride = ((media.frames or 1) - 1) / max(1, kept - 1)
        rate, together = media.fps or self.fps or _USUAL_FPS, self.temporal_patch_size

        def seconds(frame: int) -> float:
            return round(min(frame, kept - 1) * stride) / rate

        return [f"{(seconds(at) + seconds(at + together - 1)) / 2:.1f}" for at in range(0, kept, together)]

    def _kept(self, media: Media, frames: int) -> int:
        if self.pipeline == "qwen-vl-utils" or not (media.fps and self.fps):
            return super()._kept(media, frames)
        return min(max(int(frames / media.fps * self.fps), self.min_frames), self.max_frames, frames)

    def _frame_grid(self, media: Media, frames: int, steps: int) -> tuple[int, int]:
        self._check_frames(frames)
        width, height, depth = media.width, media.height, steps * self.temporal_patch_size
        if min(width, height) < self.cell:
            scale = max(self.cell / height, self.cell / width)
            width, height = int(width * scale), int(height * scale)
        least = self.frame_min_pixels * depth if self.frame_min_pixels else self.video_min_pixels
        most = self.frame_max_pixels * depth if self.frame_max_pixels else self.video_max_pixels
        if self.cap_pixels_per_frame:
            most = frames * max(min(_FRAME_CEILING * self.cell**2, most // frames), int(least * 1.05))
        return self._grid(width, height, least, most, depth)
