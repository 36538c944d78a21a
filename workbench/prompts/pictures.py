"""A picture in a conversation, opened as a model should see it."""

import io
from contextlib import suppress
from pathlib import Path

from PIL import Image

from workbench.core.formatting import format_bytes
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.prompts.media import Media
from workbench.prompts.media_files import MAX_PICTURE_PIXELS, UnknownFormatError, on_white, open_image, upright
from workbench.prompts.messages import Picture

_LONGEST_SIDE = 2048


def open_picture(picture: Picture, name: str | Message | None = None) -> Image.Image:
    """Upright and in RGB, with white behind whatever is transparent. Of an animation, the first frame."""
    name = name or Message("A picture")
    try:
        with suppress(LimitError), open_image(io.BytesIO(picture.data), name) as image:
            if image.width * image.height <= MAX_PICTURE_PIXELS:
                return on_white(upright(image))
    except UnknownFormatError as error:
        raise WorkbenchError("{name} is damaged, or is no picture. Save it as JPEG, PNG or WebP.", name=name) from error
    raise LimitError(
        "{name} is over the limit of {limit} megapixels. Make it smaller.", name=name, limit=MAX_PICTURE_PIXELS // 10**6
    )


def read_picture(path: Path, limit: int) -> Picture:
    """A file that is known to open, of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            picture = Picture(file.read(limit + 1))
    except OSError as error:
        raise WorkbenchError("Cannot read {name}: {reason}.", name=path.name, reason=error.strerror) from error
    if len(picture.data) > limit:
        raise LimitError(
            "{name} is over the limit of {limit}. Make it smaller.", name=path.name, limit=format_bytes(limit)
        )
    open_picture(picture, path.name)
    return picture


def as_small_jpeg(picture: Picture, most_bytes: int) -> Picture:
    """For a file that a browser cannot draw, such as a phone's HEIC."""
    image, side = open_picture(picture), _LONGEST_SIDE
    while True:
        image.thumbnail((side, side))
        image.save(file := io.BytesIO(), "JPEG", quality=90)
        if file.tell() <= most_bytes or side < 100:
            return Picture(file.getvalue())
        side = side * 3 // 4


def media_of(picture: Picture) -> Media:
    return Media(*open_picture(picture).size)


def blank_like(picture: Picture) -> Picture:
    """It costs the same tokens, and its file is some hundreds of bytes."""
    file = io.BytesIO()
    Image.new("1", open_picture(picture).size).save(file, "PNG")
    return Picture(file.getvalue(), picture.at)
