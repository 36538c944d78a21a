"""The upright size of an image or video file, read from its header, and a small picture of it."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from PIL import ExifTags, Image, ImageOps

from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.prompts.media import Media

# Named one by one: other formats run outside programs (EPS) or open further files and addresses (playlists).
_IMAGE_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "HEIF", "PPM")
_VIDEO_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,gif"
_STILL_BRANDS = ("heic", "heix", "mif1", "avif")
_PREVIEW = (360, 360)
# Cameras round down: a phone's "64 MP" is 9248x6936.
MAX_PICTURE_PIXELS = 70_000_000


class UnknownFormatError(WorkbenchError):
    """The file is not of the kind that was asked for."""


@dataclass(frozen=True)
class Upload:
    """Either `media`, with a JPEG `preview` where one could be made, or the `problem` with the file."""

    media: Media | None = None
    preview: bytes | None = None
    problem: Message | None = None


def read_image(path: Path) -> Media:
    with open_image(path, path.name) as image:
        width, height = image.size
        # The base class's reader, as PNG's own decodes every pixel. A TIFF's size is already upright.
        if image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8):
            width, height = height, width
        return Media(width, height, name=path.name, has_more_frames=_has_more_frames(image))


def read_video(path: Path) -> Media:
    return _read_video(path)[0]


def read_uploads(paths: Sequence[Path], progress: OnProgress = no_progress) -> list[Upload]:
    """Images and videos, told apart by their content. One bad file does not lose the others."""
    uploads = []
    for done, path in enumerate(paths):
        progress(Progress(Message("Reading {name}", name=path.name), done, len(paths)))
        try:
            uploads.append(_read_upload(path))
        except WorkbenchError as error:
            uploads.append(Upload(problem=error.message))
    return uploads


def _read_upload(path: Path) -> Upload:
    try:
        media = read_image(path)
    except UnknownFormatError:
        try:
            media, frame = _read_video(path)
        except UnknownFormatError as error:
            raise WorkbenchError(
                "{name} is not a readable image or video. Save it as JPEG, PNG or MP4, or type its size.",
                name=path.name,
            ) from error
        return Upload(media, _as_preview(frame.to_image().rotate(frame.rotation, expand=True)))
    try:
        with open_image(path, path.name) as image:
            image.draft("RGB", _PREVIEW)
            too_large = image.width * image.height > MAX_PICTURE_PIXELS
            return Upload(media, None if too_large else _as_preview(upright(image)))
    except WorkbenchError:
        return Upload(media)  # the header gives the count even when the pixels are cut off


def _as_preview(image: Image.Image) -> bytes:
    image.thumbnail(_PREVIEW)
    preview = io.BytesIO()
    on_white(image).save(preview, "JPEG")
    return preview.getvalue()


def upright(image: Image.Image) -> Image.Image:
    image.load()
    return ImageOps.exif_transpose(image) if _orientation(image) else image


def on_white(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which converting would cut off at 255 and leave white
        image = image.convert("I").point(lambda value: value / 256)
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _has_more_frames(image: Image.Image) -> bool:
    if image.format == "MPO":  # a camera's JPEG, whose further pictures are previews or depth maps
        return False
    try:
        return bool(getattr(image, "is_animated", False))
    except (OSError, ValueError, SyntaxError, IndexError):  # cut off after its header, which still gives the count
        return False


def _orientation(image: Image.Image) -> object:
    try:
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError):  # damaged EXIF leaves the picture as it is stored
        return None


@contextmanager
def open_image(source: Path | IO[bytes], name: str | Message) -> Iterator[Image.Image]:
    from pi_heif import register_heif_opener  # not at start-up, since most servers never see a picture

    register_heif_opener()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(source, formats=_IMAGE_FORMATS) as image,
        ):
            yield image
    except Image.DecompressionBombError as error:
        raise LimitError("{name} has too many pixels to open. Type its size instead.", name=name) from error
    except Exception as error:  # each of Pillow's readers fails in its own way
        raise UnknownFormatError(
            "{name} is not a readable image. Save it as JPEG, PNG or WebP, or type its size.", name=name
        ) from error


def _read_video(path: Path) -> tuple[Media, Any]:
    """The video and its first frame, which is where the rotation is reported."""
    import av

    options = {"format_whitelist": _VIDEO_FORMATS}
    try:
        with av.open(str(path.absolute()), container_options=options, metadata_errors="replace") as container:
            stream = next(s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic)
            if container.metadata.get("major_brand") in _STILL_BRANDS:
                raise ValueError("a still picture in a video's container")
            frames, first = 0, None
            rate = stream.average_rate or stream.guessed_rate
            # Matroska states no total and a fragmented MP4 only its first part's; their packets are counted.
            expected = (stream.duration or 0) * float(stream.time_base or 0) * float(rate or 0)
            stated = stream.frames if abs(stream.frames - expected) < 1 else 0
            for packet in container.demux(stream):
                frames += bool(packet.size) and not packet.is_discard
                first = first or next(iter(packet.decode()), None)
                if first and stated:
                    break
            if first is None or not rate:
                raise ValueError("no frames")
    except (av.FFmpegError, OSError, ValueError, StopIteration) as error:
        raise UnknownFormatError(
            "{name} is not a readable video. Save it as MP4 or WebM, or type its size.", name=path.name
        ) from error
    width, height = (first.height, first.width) if first.rotation % 180 == 90 else (first.width, first.height)
    return Media(width, height, stated or frames, float(rate), name=path.name), first
