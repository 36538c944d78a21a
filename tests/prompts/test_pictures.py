"""Pictures as people's cameras and editors save them, and as OpenAI's messages carry them."""

import io
from pathlib import Path

import pytest
from PIL import Image

from workbench.errors import LimitError, WorkbenchError
from workbench.prompts.messages import Picture, Turn, read_messages
from workbench.prompts.pictures import open_picture


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return Picture(file.getvalue())


@pytest.mark.parametrize(
    ("picture", "colour"),
    [
        (saved(Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG"), (255, 255, 255)),
        (saved(Image.new("P", (8, 8), 0), "GIF", transparency=0), (255, 255, 255)),
        (saved(Image.new("RGB", (8, 8), "red"), "WEBP", lossless=True), (255, 0, 0)),
        (saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG"), (0, 255, 255)),
        (saved(Image.new("I;16", (8, 8), 32768), "PNG"), (128, 128, 128)),
        (Picture(b"P5 8 8 65535 " + b"\x04\x00" * 64), (4, 4, 4)),
    ],
    ids=["transparent PNG", "transparent GIF", "WebP", "CMYK", "16 bits", "16-bit PGM"],
)
def test_every_kind_becomes_rgb_on_white(picture, colour):
    assert open_picture(picture).getpixel((4, 4)) == pytest.approx(colour, abs=2)


def test_a_photo_is_turned_upright():
    stored, exif = Image.new("RGB", (32, 16), "white"), Image.Exif()
    stored.paste("black", (0, 0, 16, 16))
    exif[0x0112] = 6  # its left side is the top
    image = open_picture(saved(stored, "JPEG", exif=exif))
    assert (image.size, image.getpixel((8, 4))[0] < 30, image.getpixel((8, 28))[0] > 225) == ((16, 32), True, True)


def test_a_phones_photo_opens_upright_and_at_its_full_size():
    image = open_picture(Picture(Path(__file__).with_name("sideways.heic").read_bytes()))
    assert (image.size, image.getpixel((32, 20))[0] < 30, image.getpixel((32, 108))[0] > 225) == ((64, 128), True, True)
    assert open_picture(saved(Image.new("1", (9248, 6936)), "PNG")).size == (9248, 6936)


def test_a_broken_or_oversized_picture_is_refused():
    whole = saved(Image.effect_noise((64, 64), 90), "PNG").data
    for data in (b"", b"<html>", whole[: len(whole) // 2]):
        with pytest.raises(WorkbenchError, match="damaged, or is no picture"):
            open_picture(Picture(data))
    for side in (8400, 14000):
        with pytest.raises(LimitError, match="70 megapixels"):
            open_picture(saved(Image.new("1", (side, side)), "PNG"))


def test_pictures_keep_their_places_through_openai_messages():
    turn = Turn("user", "One, two.", pictures=(Picture(b"\x89PNG1"), Picture(b"2", at=4), Picture(b"3", at=9)))
    message = turn.to_message()
    assert [part["type"] for part in message["content"]] == ["image_url", "text", "image_url", "text", "image_url"]
    assert message["content"][0]["image_url"]["url"] == "data:image/png;base64,iVBORzE="
    assert read_messages([message]) == (turn,)


@pytest.mark.parametrize("url", ["http://127.0.0.1/cat.png", "file:///cat.png", "data:image/png;base64,a", None])
def test_only_a_data_url_is_read(url):
    with pytest.raises(WorkbenchError, match="not a data URL"):
        read_messages([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}])
