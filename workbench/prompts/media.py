"""An image or a video as counting sees it, and sizes as people type them."""

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

from workbench.errors import LimitError, WorkbenchError

MAX_SIDE = 1_000_000
MAX_FRAMES = 10_000_000
MAX_COPIES = 10_000
MAX_ITEMS = 256
TYPED_SOURCE_FPS = 30.0

_NUMBER = r"-?\d{1,30}"
_BY = r"\s*(?:[x*]|by)\s*"
_SIZE = rf"(?P<width>{_NUMBER})\s*(?:px)?{_BY}(?P<height>{_NUMBER})\s*(?:px|pixels)?"
# "3 x 640x480" is three images only by its spacing: "640 x 480 x 3" must not be read as 640 of them.
_COPIES = rf"(?:(?P<count>{_NUMBER})(?:\s*[x*]\s+(?=-?\d+[x*])|\s*(?:(?:image|video)s?\s+)?(?:of|at)\s+))?"
_LENGTH = rf"(?:(?P<frames>{_NUMBER})\s*(?:frames?)?|(?P<seconds>\d{{1,9}}(?:\.\d+)?)\s*(?:s|sec|seconds?))"
_IMAGE = re.compile(_COPIES + _SIZE)
_VIDEOS = (
    re.compile(rf"{_COPIES}{_SIZE}(?:{_BY}|\s+){_LENGTH}"),
    re.compile(rf"{_COPIES}{_LENGTH}(?<=[a-z])\s+(?:at|of)\s+{_SIZE}"),
    re.compile(rf"(?P<count>{_NUMBER}){_BY}{_SIZE}{_BY}{_LENGTH}"),
)


@dataclass(frozen=True)
class Media:
    """`count` images of one size or, with `frames`, videos. The size is the upright one, before any resizing."""

    width: int
    height: int
    frames: int | None = None
    fps: float | None = None
    """A recording's own rate. Without it, `frames` are the ones that the model is given and none is dropped."""
    count: int = 1
    name: str = ""
    has_more_frames: bool = False
    """Whether an image is the first frame of an animation, or the first of several pages."""

    def __post_init__(self) -> None:
        for field in ("width", "height", "frames", "count"):
            value = getattr(self, field)
            if value is None and field == "frames":
                continue
            whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
            if not whole or value < 1:
                raise WorkbenchError(
                    "Sizes, frames and counts must be whole numbers of 1 or more, not {value}.", value=repr(value)[:40]
                )
            object.__setattr__(self, field, int(value))
        if self.fps is not None and not 0 < self.fps < math.inf:
            raise WorkbenchError("The frame rate must be a number above zero.")
        if max(self.width, self.height) > MAX_SIDE or (self.frames or 1) > MAX_FRAMES or self.count > MAX_COPIES:
            raise LimitError(
                "That is past the limit of {side:,} pixels a side, {frames:,} frames or {copies:,} copies.",
                side=MAX_SIDE,
                frames=MAX_FRAMES,
                copies=MAX_COPIES,
            )

    @property
    def kind(self) -> str:
        return "image" if self.frames is None else "video"

    @property
    def label(self) -> str:
        return self.name or "×".join(str(side) for side in (self.width, self.height, self.frames) if side)


def check_item_count(count: int) -> None:
    if count > MAX_ITEMS:
        raise LimitError("That is over the limit of {limit} sizes and files. Give fewer at a time.", limit=MAX_ITEMS)


def parse_images(text: str) -> list[Media]:
    """A list such as "1920 x 1080, 3 x 1024x1024"."""
    return _parse_list(text, _parse_image)


def parse_videos(text: str) -> list[Media]:
    """A list such as "512x512x16, 2 videos of 16 frames at 512x512, 1920x1080x60s"."""
    return _parse_list(text, _parse_video)


def _parse_list(text: str, parse: Callable[[str], Media]) -> list[Media]:
    if len(text) > 100 * MAX_ITEMS:
        check_item_count(len(text))
    plain = unicodedata.normalize("NFKC", text).lower().translate(str.maketrans("×✕✖х−、", "xxxx-,"))
    try:
        return _parse_entries(plain, parse)
    except WorkbenchError:
        # Commas that do not separate sizes may mark thousands: "1,920 x 1,080".
        return _parse_entries(re.sub(r"(?<![\d,])(\d{1,2}),(\d{3})(?!\d)", r"\1\2", plain), parse)


def _parse_entries(text: str, parse: Callable[[str], Media]) -> list[Media]:
    entries = [" ".join(entry.split()) for entry in re.split(r"[,;\n]", text) if entry.strip()]
    check_item_count(len(entries))
    return [parse(entry) for entry in entries]


def _parse_image(entry: str) -> Media:
    if not (match := _IMAGE.fullmatch(entry)):
        raise WorkbenchError(
            "'{text}' is not an image size. Write width x height, as in 1920x1080, or 3 x 1024x1024 for three.",
            text=_shown(entry),
        )
    return Media(int(match["width"]), int(match["height"]), count=int(match["count"] or 1))


def _parse_video(entry: str) -> Media:
    match = next(filter(None, (pattern.fullmatch(entry) for pattern in _VIDEOS)), None)
    if not match or re.fullmatch(r"\d+ ?[x*] \d+[x*]\d+", entry):  # a count and a size, with no frames
        raise WorkbenchError(
            "'{text}' is not a video size. Write width x height x frames, as in 512x512x16, "
            "or 2 x 512x512x16 for two, or 1920x1080x60s for a minute.",
            text=_shown(entry),
        )
    fps = TYPED_SOURCE_FPS if match["seconds"] else None
    frames = round(float(match["seconds"]) * fps) if fps else int(match["frames"])
    return Media(int(match["width"]), int(match["height"]), frames, fps, int(match["count"] or 1))


def _shown(entry: str) -> str:
    return entry[:60].encode(errors="replace").decode()
