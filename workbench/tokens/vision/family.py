"""What every vision family shares: its settings, what an item costs, and how a recording is sampled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

import msgspec
from msgspec import Meta

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.prompts.media import Media

MAX_RUNS = 20_000
"""Runs of placeholders in one prompt. Each is written out and tokenized."""
ASSUMED_FPS = 24
"""What Gemma 4's and SmolVLM2's processors take for the rate of frames that come without one."""

Length = Annotated[int, Meta(ge=1, le=100_000)]
Few = Annotated[int, Meta(ge=1, le=256)]
Area = Annotated[int, Meta(ge=1, le=10**13)]
Rate = Annotated[float, Meta(gt=0, le=10_000)]


@dataclass(frozen=True)
class Cost:
    placeholders: int
    wrappers: int
    """With the family's usual vocabulary. A real tokenizer, when there is one, counts `Family.spell` instead."""
    resized: tuple[int, int]
    grid: tuple[int, int]
    """Columns and rows of cells, tiles or crops."""
    reason: Message
    runs: int = 1
    """The placeholders come in this many runs."""
    has_words: bool = False
    """Whether the wrappers hold ordinary text, whose count depends on the vocabulary."""
    cover: tuple[float, float] = (1.0, 1.0)
    """The grid's size over the picture's, about one centre: above 1 is padding and below 1 a crop."""
    frames: int | None = None
    sampling: Message | None = None
    lengths: tuple[int, ...] = ()
    """Of each run, where they are not all equal."""

    @property
    def run_lengths(self) -> tuple[int, ...]:
        return self.lengths or (self.placeholders // self.runs,) * self.runs


@dataclass(frozen=True)
class Configs:
    """A model's config.json, and its processor's three sections."""

    model: Mapping[str, Any] = field(default_factory=dict)
    processor: Mapping[str, Any] = field(default_factory=dict)
    image: Mapping[str, Any] = field(default_factory=dict)
    video: Mapping[str, Any] = field(default_factory=dict)


class Family(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The fields are the settings. A subclass gives `read`, `image`, `spell` and, if it takes video, `video`."""

    name: str

    image_slot: ClassVar[str] = "<image>"
    """What a chat template writes for an image, and the processor then replaces."""
    video_slot: ClassVar[str] = ""
    placeholders: ClassVar[tuple[str, ...]] = ("<image>",)
    """An image's and, where it differs, a video's."""
    arguments: ClassVar[Mapping[str, str]] = {}
    """How the processor takes a setting, where that is not as `name=value`; `{}` stands for the value."""
    knows_chat: ClassVar[bool] = False
    """Whether `in_chat` is exact."""

    def read(self, configs: Configs) -> dict[str, Any]:
        """The settings that a model's files state. None keeps the built-in value."""
        raise NotImplementedError

    def image(self, width: int, height: int, alone: bool) -> Cost:
        """`alone` is false when the prompt holds other images."""
        raise NotImplementedError

    def in_chat(self, budget: int, width: int, height: int) -> Cost:
        """What an image costs on llama.cpp, within a budget of placeholders."""
        return self.image(width, height, alone=True)

    def video(self, media: Media, frames: int) -> Cost:
        raise WorkbenchError(
            "The {family} family takes no video. Remove the video, or pick a Qwen-VL, OneVision or InternVL model.",
            family=self.name,
        )

    def spell(self, media: Media, cost: Cost) -> str:
        """The text that the processor puts in the prompt, with each run of placeholders written once."""
        return self.video_slot if media.frames else self.image_slot

    def number(self, index: int) -> str:
        """What the processor writes before the prompt's first, second, ... image or video, counting from 0."""
        return ""

    def doubt(self, media: Sequence[Media]) -> Message | None:
        """Why the cost of these media is only an estimate, if it is."""
        return None

    def cheaper(self) -> Iterator[dict[str, Any]]:
        """Changes of settings that make an image cost less, the mildest first. Each stands alone."""
        return iter(())

    def as_arguments(self, settings: Mapping[str, Any]) -> str:
        return ", ".join(self.arguments.get(name, f"{name}={{}}").format(value) for name, value in settings.items())

    def reads_files_of(self, other: "Family | None") -> bool:
        """Whether `read` understands the config files of a model of that family."""
        return type(self) is type(other)

    def has_settings_in(self, configs: Configs) -> bool:
        return bool(configs.image)

    def pixel_limits(self, least: int | None, most: int | None) -> dict[str, Any]:
        """The settings that hold an image or frame between two areas; empty if the family has none."""
        return {}

    def cost(self, media: Media, alone: bool = True) -> Cost:
        return self.video(media, media.frames) if media.frames else self.image(media.width, media.height, alone)

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if name != "name"}

    def changed(self, settings: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in settings.items() if value is not None}
        try:
            return msgspec.convert({**self.settings, **given, "name": self.name}, type(self), strict=False)
        except msgspec.ValidationError as error:
            raise WorkbenchError(
                "A setting for {family} is not valid: {reason}. Its settings are: {names}.",
                family=self.name,
                reason=str(error).replace("$.", "").replace("`", "'")[:200],
                names=", ".join(self.settings),
            ) from error


def dig(config: object, *keys: str) -> Any:
    """A nested value, or None. A bare number stands for all of its keys, as in `"size": 336`."""
    for key in keys:
        if isinstance(config, Mapping):
            config = config.get(key)
    return config


def first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def sampling_rate(video: Mapping[str, Any]) -> Any:
    return video.get("fps") if video.get("do_sample_frames") else None


def sample_evenly(media: Media, frames: int, fps: float | None) -> tuple[int, Message]:
    """transformers' general rule: every frame, or the duration times a rate."""
    kept = min(frames, max(1, int(frames / media.fps * fps))) if media.fps and fps else frames
    return kept, describe_sampling(media, kept, fps, "transformers")


def describe_sampling(media: Media, kept: int, fps: float | None, pipeline: str) -> Message:
    if not media.fps:
        return Message(
            "All {frames:,} frames are given to {pipeline}, with no sampling.", frames=kept, pipeline=pipeline
        )
    if not fps:
        return Message(
            "Every frame is kept ({frames:,} at {source:.4g} fps), as {pipeline} does unless a frame rate is set.",
            frames=kept,
            source=media.fps,
            pipeline=pipeline,
        )
    return Message(
        "{kept:,} of {frames:,} frames ({source:.4g} fps) are kept, as {pipeline} samples at {fps:.4g} fps.",
        kept=kept,
        frames=media.frames,
        source=media.fps,
        fps=fps,
        pipeline=pipeline,
    )


def cells_reason(grid: Sequence[int], cell: int) -> Message:
    return Message("{columns} × {rows} cells of {cell} px, a token each", columns=grid[0], rows=grid[1], cell=cell)


def tiles_reason(grid: Sequence[int], tile: int, tokens: int) -> Message:
    if grid[0] * grid[1] == 1:
        return Message("One view of {tile} px, {tokens} tokens", tile=tile, tokens=tokens)
    return Message(
        "{columns} × {rows} tiles of {tile} px and an overview, {tokens} tokens each",
        columns=grid[0],
        rows=grid[1],
        tile=tile,
        tokens=tokens,
    )


def clock(seconds: float) -> str:
    return f"{int(seconds // 60):02d}:{int(seconds % 60):02d}"


def each_frame_reason(frames: int, each: Message) -> Message:
    return Message("{frames:,} frames; in each, {each}", frames=frames, each=each)


def frames_reason(frames: int, tokens: int) -> Message:
    return Message("{frames:,} frames of {tokens} tokens, whatever their size", frames=frames, tokens=tokens)
