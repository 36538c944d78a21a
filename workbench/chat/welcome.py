"""The pictures with which an operator greets visitors: a logo, and examples to ask about. Each is a data URL."""

import base64
import io
from pathlib import Path

from workbench.core.text import read_text
from workbench.errors import WorkbenchError
from workbench.prompts.media_files import open_image, upright
from workbench.prompts.pictures import open_picture, read_picture
from workbench.settings import MB, Settings

# They are part of the page, which a kiosk loads again for each visitor, so they are made small.
_LOGO_PIXELS = (720, 144)
_EXAMPLE_PIXELS = (1024, 1024)
_MAX_FILE_BYTES = 32 * MB
_MAX_SVG_BYTES = 1 * MB
_MAX_EXAMPLES = 12


def logo_url(settings: Settings) -> str | None:
    """For an <img>, in which an SVG can neither run scripts nor fetch anything."""
    if not settings.logo:
        return None
    path = Path(settings.logo).expanduser()
    if path.suffix.lower() == ".svg":
        if "<svg" not in read_text(path, _MAX_SVG_BYTES):
            raise WorkbenchError("{name} is damaged, or is no picture. Save it as JPEG, PNG or WebP.", name=path.name)
        return _data_url("svg+xml", path.read_bytes())
    with open_image(io.BytesIO(read_picture(path, _MAX_FILE_BYTES).data), path.name) as image:
        logo, file = upright(image).convert("RGBA"), io.BytesIO()
    logo.thumbnail(_LOGO_PIXELS)
    logo.save(file, "PNG")
    return _data_url("png", file.getvalue())


def example_picture_urls(settings: Settings) -> list[str]:
    if len(settings.example_pictures) > _MAX_EXAMPLES:
        raise WorkbenchError("example_pictures takes at most {count} pictures. List fewer.", count=_MAX_EXAMPLES)
    return [_example_url(Path(name).expanduser()) for name in settings.example_pictures]


def _example_url(path: Path) -> str:
    image, file = open_picture(read_picture(path, _MAX_FILE_BYTES)), io.BytesIO()
    image.thumbnail(_EXAMPLE_PIXELS)
    image.save(file, "JPEG", quality=85)
    return _data_url("jpeg", file.getvalue())


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
