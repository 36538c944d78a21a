"""Each family against the reference table and against transformers' own code."""

import csv
import random
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.support import ROOT
from workbench.errors import WorkbenchError
from workbench.tokens import Media, placeholder_tokens
from workbench.tokens.vision import FAMILIES

TABLE = ROOT.parent / "shared" / "data" / "vision-tokens.csv"
QWEN2 = {"patch_size": 14, "merge_size": 2, "size": {"shortest_edge": 3136, "longest_edge": 12845056}}
QWEN3 = {"patch_size": 16, "merge_size": 2, "size": {"shortest_edge": 65536, "longest_edge": 16777216}}


def sizes(count=1500, longest=9000):
    """Log-uniform sides, and multiples of cells and half cells, where rounding decides."""
    dice = random.Random(4)

    def side():
        value = int(longest ** dice.random())
        step = dice.choice((1, 1, 14, 16, 41, 112))
        return max(1, value // step * step + dice.choice((0, 0, 1, -1)))

    return [(side(), side()) for _ in range(count)]


def outcome(function, *arguments):
    try:
        return function(*arguments) or "refused"
    except (ValueError, WorkbenchError):
        return "refused"


def assert_agrees(family, oracle, cases):
    ours = {case: outcome(placeholder_tokens, family, *case) for case in cases}
    assert ours == {case: outcome(oracle, *case) for case in cases}


@pytest.mark.skipif(not TABLE.exists(), reason="the shared samples are absent")
def test_every_row_of_the_reference_table():
    rows = list(csv.DictReader(TABLE.read_text().splitlines()))
    assert {row["family"] for row in rows} <= set(FAMILIES)
    assert len({row["family"] for row in rows}) == 13
    for row in rows:
        frames = int(row["frames"]) if row["kind"] == "video" else None
        got = outcome(placeholder_tokens, row["family"], int(row["width"]), int(row["height"]), frames)
        assert str(got) == row["placeholder_tokens"], row


@pytest.mark.slow
@pytest.mark.parametrize(("family", "config"), [("qwen2-vl", QWEN2), ("qwen2.5-vl", QWEN2), ("qwen3-vl", QWEN3)])
def test_qwen_images(family, config):
    from transformers import Qwen2VLImageProcessorPil

    processor = Qwen2VLImageProcessorPil(**config)
    assert_agrees(family, lambda w, h: processor.get_number_of_image_patches(h, w, {}) // 4, sizes())


@pytest.mark.slow
def test_qwen_videos():
    from transformers import Qwen2VLImageProcessorPil
    from transformers.models.qwen3_vl.video_processing_qwen3_vl import Qwen3VLVideoProcessor

    dice = random.Random(5)
    cases = [(*size, int(1000 ** dice.random())) for size in sizes(600)]
    second = Qwen2VLImageProcessorPil(**QWEN2)
    third = Qwen3VLVideoProcessor(size={"shortest_edge": 4096, "longest_edge": 25165824})
    assert_agrees(
        "qwen2.5-vl", lambda w, h, frames: (frames + 1) // 2 * second.get_number_of_image_patches(h, w, {}) // 4, cases
    )
    assert_agrees("qwen3-vl", lambda w, h, frames: third.get_num_of_video_patches(frames, h, w) // 4, cases)


@pytest.mark.slow
def test_qwen3_sampling_and_timestamps():
    from transformers.models.qwen3_vl.processing_qwen3_vl import Qwen3VLProcessor
    from transformers.models.qwen3_vl.video_processing_qwen3_vl import Qwen3VLVideoProcessor

    dice, third = random.Random(6), Qwen3VLVideoProcessor()
    for _ in range(200):
        media = Media(640, 360, 2 + int(40_000 ** dice.random()), dice.choice((1, 12.5, 24, 30000 / 1001, 60)))
        metadata, fps = SimpleNamespace(total_num_frames=media.frames, fps=media.fps), dice.choice((0.5, 1, 2, 5))
        family, indices = FAMILIES["qwen3-vl"].changed({"fps": fps}), third.sample_frames(metadata, fps=fps)
        times = Qwen3VLProcessor._calculate_timestamps(None, indices, media.fps)
        assert family.cost(media).frames == len(indices)
        spelled = family.spell(media, family.cost(media)).split(family.video_slot)[:-1]
        assert spelled == [f"<{time:.1f} seconds>" for time in times]


@pytest.mark.slow
def test_llava_next_and_onevision():
    from transformers import LlavaNextProcessor, LlavaOnevisionProcessor

    cases = [*sizes(), (656, 205), (205, 656)]
    next_ = object.__new__(LlavaNextProcessor)
    canvases = [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]
    vars(next_).update(
        patch_size=14, num_additional_image_tokens=0, image_processor=SimpleNamespace(image_grid_pinpoints=canvases)
    )
    assert_agrees("llava-next", lambda w, h: next_._get_number_of_features(h, w, 336, 336), cases)
    one = object.__new__(LlavaOnevisionProcessor)
    canvases = [[tall, wide] for tall in range(384, 2305, 384) for wide in range(384, 2305, 384)]
    vars(one).update(
        num_image_tokens=729,
        vision_aspect_ratio="anyres_max_9",
        image_processor=SimpleNamespace(image_grid_pinpoints=canvases),
    )
    assert_agrees("llava-onevision", lambda w, h: one._get_number_of_features(h, w, 384, 384), cases)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "edge", "tile", "tokens"), [("smolvlm", 2048, 512, 64), ("idefics3", 1456, 364, 169)]
)
def test_idefics(family, edge, tile, tokens):
    from transformers import Idefics3ImageProcessorPil

    processor = Idefics3ImageProcessorPil(size={"longest_edge": edge}, max_image_size={"longest_edge": tile})
    assert_agrees(family, lambda w, h: tokens * processor.get_number_of_image_patches(h, w, {})[0], sizes())


@pytest.mark.slow
@pytest.mark.parametrize("edge", [100, 30])
def test_idefics_with_a_long_side_that_is_not_whole_tiles(edge):
    """Here transformers' counting helper disagrees with its processor, so images are really processed."""
    from transformers import Idefics3ImageProcessorPil

    processor = Idefics3ImageProcessorPil(size={"longest_edge": edge}, max_image_size={"longest_edge": 38})
    family = FAMILIES["smolvlm"].changed({"longest_edge": edge, "tile_size": 38})
    for size in sizes(60, longest=300):
        size = (size[0] + 4, size[1] + 4)  # a side of 1 or 3 would be taken for the channels
        assert family.cost(Media(*size)).runs == len(processor(Image.new("RGB", size))["pixel_values"][0]), size


@pytest.mark.slow
def test_internvl():
    from transformers import GotOcr2ImageProcessorPil

    processor = GotOcr2ImageProcessorPil(size={"height": 448, "width": 448}, crop_to_patches=True)
    assert_agrees("internvl3", lambda w, h: 256 * processor.get_number_of_image_patches(h, w, {}), sizes())


@pytest.mark.slow
def test_gemma_pan_and_scan():
    from transformers import Gemma3ImageProcessorPil

    processor = Gemma3ImageProcessorPil()

    def oracle(width, height):
        return 256 * (1 + len(processor.pan_and_scan(np.broadcast_to(0, (3, height, width)), 256, 4, 1.2)))

    assert_agrees("gemma3-pan-and-scan", oracle, sizes(4000))


@pytest.mark.slow
@pytest.mark.parametrize(("family", "cell", "edge"), [("pixtral", 16, 1024), ("mistral3", 28, 1540)])
def test_pixtral(family, cell, edge):
    from transformers.models.pixtral.image_processing_pil_pixtral import get_resize_output_image_size

    def oracle(width, height):
        image = np.broadcast_to(0, (height, width, 3))
        tall, wide = get_resize_output_image_size(image, (edge, edge), (cell, cell), "channels_last")
        return tall * wide // cell**2

    assert_agrees(family, oracle, sizes())


@pytest.mark.parametrize(
    ("family", "settings", "expected"),
    [
        ("qwen2.5-vl", {"fps": 2}, [26_910, 161_460]),
        ("qwen2.5-vl", {}, [403_650]),
        ("qwen2.5-vl", {"pipeline": "qwen-vl-utils"}, [7_200, 43_200, 105_984]),
        ("qwen3-vl", {"pipeline": "qwen-vl-utils"}, [7_200, 43_200, 105_984]),
        ("qwen3-vl", {}, [11_960, 11_400, 10_752]),
        ("qwen3-vl", {"cap_pixels_per_frame": True}, [7_200, 11_400, 10_752]),
    ],
)
def test_recordings_of_10_60_and_600_seconds(family, settings, expected):
    costs = [FAMILIES[family].changed(settings).cost(Media(1920, 1080, 30 * seconds, 30)) for seconds in (10, 60, 600)]
    assert [cost.placeholders for cost in costs][: len(expected)] == expected
    assert settings.get("pipeline", "transformers") in str(costs[0].sampling)


def test_qwen3_timestamps_are_counted_with_no_tokenizer():
    costs = [FAMILIES["qwen3-vl"].cost(Media(1920, 1080, 30 * seconds, 30)) for seconds in (10, 60, 600)]
    assert [cost.placeholders + cost.wrappers for cost in costs] == [12_040, 11_930, 14_521]


def test_known_sizes():
    assert placeholder_tokens("qwen2.5-vl", 1024, 1024) == 1369
    assert placeholder_tokens("llava-next", 1024, 1024) == 2928
    assert placeholder_tokens("LLaVA-1.5", 5000, 3) == 576
    assert placeholder_tokens("qwen2.5-vl", 336, 336, 400) == 28_800, "frames pair up (QwenLM/Qwen3-VL#656)"


def test_a_tight_limit_never_gives_zero_width():
    """QwenLM/Qwen3-VL#1145."""
    assert FAMILIES["qwen2.5-vl"].changed({"max_pixels": 20 * 28 * 28}).cost(Media(31, 639)).resized == (28, 560)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gemma3", 512, 512, 4), "takes no video"),
        (("qwen9", 1, 1), "no vision family.*qwen2-vl"),
        (("pixtral", 0, 5), "1 or more"),
        (("pixtral", 5, -1), "1 or more"),
        (("pixtral", 5.5, 1), "whole numbers"),
        (("pixtral", None, 1), "whole numbers"),
        (("qwen2-vl", 64, 64, 0), "1 or more"),
        (("pixtral", 10**400, 1), "past the limit"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(WorkbenchError, match=message):
        placeholder_tokens(*arguments)
