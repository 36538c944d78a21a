"""SmolVLM2: SmolVLM's images, and video as one view for each frame, among sentences that give the times."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, ClassVar

from workbench.messages import Message
from workbench.prompts.media import Media
from workbench.tokens.vision.family import (
    ASSUMED_FPS,
    Configs,
    Cost,
    Length,
    Rate,
    clock,
    describe_sampling,
    dig,
    first,
    frames_reason,
)
from workbench.tokens.vision.idefics import OVERVIEW, Idefics

_OPENING_TOKENS, _TOKENS_A_FRAME = 28, 13  # about; a real tokenizer counts the words
_UNITS = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")


class SmolVlm2(Idefics, frozen=True, kw_only=True):
    longest_edge: Length = 2048
    tile_size: Length = 512
    tile_tokens: Length = 64
    fps: Rate = 1.0
    max_frames: Length = 64

    video_slot: ClassVar[str] = "<video>"

    def read(self, configs: Configs) -> dict[str, Any]:
        video = configs.video or configs.image
        return super().read(configs) | {
            "fps": first(dig(video, "video_sampling", "fps"), video.get("fps")),
            "max_frames": first(dig(video, "video_sampling", "max_frames"), video.get("num_frames")),
        }

    def doubt(self, media: Sequence[Media]) -> Message | None:
        if len({item.kind for item in media}) > 1:
            return Message("SmolVLM2's processor takes images or video, not both at once, so the total is an estimate.")
        return None

    def video(self, media: Media, frames: int) -> Cost:
        kept = len(self._kept(media, frames))
        return Cost(
            kept * self.tile_tokens,
            _OPENING_TOKENS + kept * _TOKENS_A_FRAME,
            (self.tile_size, self.tile_size),
            (1, 1),
            frames_reason(kept, self.tile_tokens),
            runs=kept,
            has_words=True,
            frames=kept,
            sampling=describe_sampling(media, kept, self.fps, "transformers"),
        )

    def spell(self, media: Media, cost: Cost) -> str:
        if not media.frames:
            return super().spell(media, cost)
        times = [frame / (media.fps or ASSUMED_FPS) for frame in self._kept(media, media.frames)]
        length = timedelta(seconds=int(media.frames / media.fps if media.fps else times[-1]))
        opening = (
            f"You are provided the following series of {in_words(len(times))} frames from a {length} [H:MM:SS] video."
        )
        return f"{opening}\n" + "".join(f"\nFrame from {clock(seconds)}:{OVERVIEW}" for seconds in times) + "\n\n"

    def _kept(self, media: Media, frames: int) -> Sequence[int]:
        """The numbers of the frames, evenly spaced. A long recording loses its first and last second."""
        if not media.fps:
            return range(frames)
        seconds = frames / media.fps
        wanted = max(1, min(round(self.fps * seconds), self.max_frames))
        start, end = int(media.fps), min(int(frames - media.fps), frames - 1)
        if seconds - 2 <= self.max_frames * self.fps or start >= end:
            start, end = 0, frames - 1
        if wanted == 1:
            return [start]
        stride = (end - start) / (wanted - 1)
        return sorted({int(at * stride + start) for at in range(wanted - 1)} | {end})


def in_words(number: int) -> str:
    """British English, as the processor spells the number of frames. Below a million."""
    if number < 20:
        return _UNITS.split()[number]
    if number < 100:
        return _TENS[number // 10 - 2] + (f"-{in_words(number % 10)}" if number % 10 else "")
    size, name = (100, "hundred") if number < 1000 else (1000, "thousand")
    whole, rest = f"{in_words(number // size)} {name}", number % size
    if not rest:
        return whole
    return f"{whole} and {in_words(rest)}" if rest < 100 else f"{whole}, {in_words(rest)}"
