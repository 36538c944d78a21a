"""MiniCPM-V 4.6: an overview and, for a large picture, slices. Each is scaled to one area and keeps its shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from workbench.messages import Message
from workbench.prompts.media import Media
from workbench.tokens.vision.family import (
    MAX_RUNS,
    Configs,
    Cost,
    Family,
    Few,
    Length,
    cells_reason,
    describe_sampling,
    each_frame_reason,
)
from workbench.tokens.vision.grids import tilings

Merging = Literal["16x", "4x"]
_ID_TOKENS = 3  # two markers and a digit
_OF_BOTH = ("patch_size", "scale_resolution", "max_slice_nums", "slice_mode", "downsample_mode")


class MiniCpm(Family, frozen=True, kw_only=True):
    """The settings have the names that the processor gives them. Those of a frame follow an image's unless set."""

    patch_size: Few = 14
    scale_resolution: Length = 448
    max_slice_nums: Few = 9
    slice_mode: bool = True
    downsample_mode: Merging = "16x"
    use_image_id: bool = True
    frame_patch_size: Few | None = None
    frame_scale_resolution: Length | None = None
    frame_max_slice_nums: Few | None = None
    frame_slice_mode: bool | None = None
    frame_downsample_mode: Merging | None = None
    max_num_frames: Length = 128
    stack_frames: Few = 1

    image_slot: ClassVar[str] = "<|image_pad|>"
    video_slot: ClassVar[str] = "<|video_pad|>"
    placeholders: ClassVar[tuple[str, ...]] = ("<|image_pad|>", "<|video_pad|>")

    @property
    def cell(self) -> int:
        return self.patch_size * (2 if self.downsample_mode == "4x" else 4)

    def read(self, configs: Configs) -> dict[str, Any]:
        settings = {name: configs.image.get(name) for name in (*_OF_BOTH, "use_image_id")}
        settings |= {f"frame_{name}": configs.video.get(name) for name in _OF_BOTH}
        return settings | {name: configs.video.get(name) for name in ("max_num_frames", "stack_frames")}

    def cheaper(self) -> Iterator[dict[str, Any]]:
        return ({"max_slice_nums": slices} for slices in range(self.max_slice_nums - 1, 0, -1))

    def doubt(self, media: Sequence[Media]) -> Message | None:
        if self.stack_frames > 1 and any(item.frames for item in media):
            return Message("Stacked frames (stack_frames) are not counted, so the real cost is higher.")
        return None

    def image(self, width: int, height: int, alone: bool) -> Cost:
        cell, wrappers = self.cell, 2 + _ID_TOKENS * self.use_image_id
        columns, rows = self._slicing(width, height)
        overview = self._cells(width, height)
        if columns * rows == 1:
            resized = (overview[0] * cell, overview[1] * cell)
            return Cost(math.prod(overview), wrappers, resized, overview, cells_reason(overview, cell), has_words=True)
        one = self._cells(max(1, round(width / columns)), max(1, round(height / rows)))
        lengths = (math.prod(overview), *[math.prod(one)] * (columns * rows))
        reason = Message(
            "{columns} × {rows} tiles of {tokens} tokens, and {overview} for an overview",
            columns=columns,
            rows=rows,
            tokens=lengths[1],
            overview=lengths[0],
        )
        return Cost(
            sum(lengths),
            wrappers + 2 * columns * rows + rows - 1,
            (columns * one[0] * cell, rows * one[1] * cell),
            (columns, rows),
            reason,
            runs=len(lengths),
            has_words=True,
            lengths=lengths,
        )

    def video(self, media: Media, frames: int) -> Cost:
        kept = min(math.ceil(frames / media.fps), self.max_num_frames) if media.fps else frames
        of_frames = self.changed({name: getattr(self, f"frame_{name}") for name in _OF_BOTH} | {"use_image_id": False})
        frame = of_frames.image(media.width, media.height, alone=False)
        return replace(
            frame,
            placeholders=kept * frame.placeholders,
            wrappers=kept * frame.wrappers + _ID_TOKENS * self.use_image_id,
            reason=each_frame_reason(kept, frame.reason),
            runs=kept * frame.runs,
            lengths=frame.lengths * kept if kept * frame.runs <= MAX_RUNS else (),  # no prompt holds more
            frames=kept,
            sampling=describe_sampling(media, kept, 1, "transformers"),
        )

    def number(self, index: int) -> str:
        return f"<image_id>{index}</image_id>" if self.use_image_id else ""

    def spell(self, media: Media, cost: Cost) -> str:
        pad, pictures = (self.video_slot, cost.frames) if cost.frames else (self.image_slot, 1)
        columns, rows = cost.grid if cost.runs > pictures else (0, 0)
        return (f"<image>{pad}</image>" + "\n".join([f"<slice>{pad}</slice>" * columns] * rows)) * pictures

    def _slicing(self, width: int, height: int) -> tuple[int, int]:
        """About one slice for each `scale_resolution` square, in the grid nearest the picture's shape."""
        about = min(math.ceil(width * height / self.scale_resolution**2), self.max_slice_nums)
        if about <= 1 or not self.slice_mode:
            return 1, 1
        shape = math.log(width / height)
        grids = tilings(max(2, about - 1), min(about + 1, self.max_slice_nums))
        return min(grids, key=lambda grid: (abs(shape - math.log(grid[0] / grid[1])), -grid[1]))

    def _cells(self, width: int, height: int) -> tuple[int, int]:
        shape = width / height
        tall = int(self.scale_resolution / math.sqrt(shape))
        return max(1, round(int(tall * shape) / self.cell)), max(1, round(tall / self.cell))
