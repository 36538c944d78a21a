import io

import pytest
from PIL import Image, ImageOps

from tests.tokens.support import write_photo, write_video
from workbench.errors import WorkbenchError
from workbench.prompts.media import parse_images, parse_videos
from workbench.prompts.media_files import read_image, read_uploads, read_video
from workbench.tokens import Media
from workbench.tokens.prompt import parse_amount


@pytest.mark.parametrize(
    "typed",
    ["1920x1080", "1920 x 1080", "1920X1080", "1920×1080", " 1920*1080 px,", "1,920 by 1,080", "１９２０ｘ１０８０"],
)
def test_one_size_however_it_is_typed(typed):
    assert parse_images(typed) == [Media(1920, 1080)]


def test_counts_and_lists():
    three = Media(1024, 1024, count=3)
    assert parse_images("3 x 1024x1024; 3 images of 1024 x 1024\n640x480,800x600") == [
        three,
        three,
        Media(640, 480),
        Media(800, 600),
    ]
    typed = "2 x 512x512x16, 2 videos of 16 frames at 512x512, 2x512x512x16, 2 of 512x512 16 frames"
    assert parse_videos(typed) == [Media(512, 512, 16, count=2)] * 4
    assert parse_videos("512 x 512 x 16, 1920x1080x1.5s") == [Media(512, 512, 16), Media(1920, 1080, 45, 30)]


@pytest.mark.parametrize(
    "typed", ["1024", "x", "0x5", "-4x5", "1024 x 1024 x 3", "3x64x64", "9" * 5000 + "x1", "\ud800"]
)
def test_a_bad_or_ambiguous_image_size_is_refused(typed):
    with pytest.raises(WorkbenchError, match=r"not an image size|1 or more"):
        parse_images(typed)


@pytest.mark.parametrize("typed", ["512x512", "2 x 512x512", "512x512x0"])
def test_a_video_needs_its_frames(typed):
    with pytest.raises(WorkbenchError, match=r"not a video size|1 or more"):
        parse_videos(typed)


def test_amounts():
    assert [parse_amount(text) for text in ("1,003,520", "1280 * 28 * 28", " ")] == [1_003_520, 1_003_520, None]
    with pytest.raises(WorkbenchError):
        parse_amount("1,5")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_exif_rotation_is_applied(tmp_path, suffix, orientation):
    """mistralai/mistral-common#330."""
    path = write_photo(tmp_path / f"photo.{suffix}", orientation=orientation)
    media = read_image(path)
    with Image.open(path) as image:
        assert (media.width, media.height) == ImageOps.exif_transpose(image).size
    assert media.width == (48 if orientation > 4 else 64)


@pytest.mark.parametrize(
    ("name", "rotation", "muxing"),
    [
        ("a.mp4", 0, {}),
        ("a.mov", -90, {}),
        ("a.mp4", 180, {}),
        ("a.mkv", 90, {}),
        ("a.avi", 0, {}),
        ("a.mp4", 0, {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mp4", 0, {"movflags": "frag_keyframe"}),
    ],
)
def test_videos_give_their_upright_size_frames_and_rate(tmp_path, name, rotation, muxing):
    size = (48, 64) if abs(rotation) == 90 else (64, 48)
    assert read_video(write_video(tmp_path / name, rotation=rotation, **muxing)) == Media(*size, 30, 10, name=name)


def test_uploads_are_told_apart_and_a_bad_one_loses_no_other(tmp_path):
    photo, clip = write_photo(tmp_path / "a.JPG", orientation=6), write_video(tmp_path / "b.mp4", rotation=90)
    bad = {"empty.png": b"", "cut.mp4": clip.read_bytes()[:200], "list.mp4": b"ffconcat version 1.0\nfile b.mp4\n"}
    for name, content in bad.items():
        (tmp_path / name).write_bytes(content)
    uploads = read_uploads([photo, clip, *(tmp_path / name for name in bad)])
    assert [upload.media.kind for upload in uploads[:2]] == ["image", "video"]
    assert [Image.open(io.BytesIO(upload.preview)).size for upload in uploads[:2]] == [(48, 64)] * 2
    assert [str(upload.problem).split(". ")[0] for upload in uploads[2:]] == [
        f"{name} is not a readable image or video" for name in bad
    ]


def test_only_the_header_is_read(tmp_path):
    path = write_photo(tmp_path / "a.png", (3000, 2000))
    path.write_bytes(path.read_bytes()[:300])
    assert read_image(path) == Media(3000, 2000, name="a.png")
