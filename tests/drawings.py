"""Pictures for tests, drawn on the spot."""

import base64
import io

from PIL import Image, ImageDraw


def drawing(width=300, height=200, colour="red"):
    image = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(image).ellipse((width // 4, height // 4, 3 * width // 4, 3 * height // 4), colour)
    return image


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(data, kind="png"):
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def pictures_in(message):
    """The files in a message of OpenAI's form."""
    parts = message["content"] if isinstance(message["content"], list) else []
    return [base64.b64decode(part["image_url"]["url"].partition(",")[2]) for part in parts if "image_url" in part]
