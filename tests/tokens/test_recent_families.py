"""Gemma 3n and 4, LFM2-VL, FastVLM, MiniCPM-V, PaddleOCR-VL and SmolVLM2 against transformers' own code."""

import importlib
import random
import sys
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from tests.tokens.support import parts_template, write_model
from tests.tokens.test_prompts import exported_ids, fast_tokenizer, processor_ids
from tests.tokens.test_vision import assert_agrees, sizes
from workbench.errors import WorkbenchError
from workbench.tokens import Media, count
from workbench.tokens.vision import FAMILIES

GEMMA4 = {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
AUDIO = {"audio_token": "[IMG]", "boa_token": "<img>", "eoa_token": "</img>"}  # any markers that no image uses
MINICPM = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    **{f"{part}_start_token": f"<{part}>" for part in ("image", "slice", "image_id")},
    **{f"{part}_end_token": f"</{part}>" for part in ("image", "slice", "image_id")},
}


def hf(path):
    """A class or function of transformers, by its module: the top level hides what could need torchvision."""
    module, _, name = f"transformers.models.{path}".rpartition(".")
    # Gemma 4's video module names torchvision's functions in an annotation, even where they are not installed.
    with mock.patch("builtins.tvF", create=True):
        return getattr(importlib.import_module(module), name)


def bare(path, **attributes):
    """A processor without its constructor, which asks for parts that the text of a prompt does not depend on."""
    processor = object.__new__(hf(path))
    vars(processor).update(attributes)
    return processor


def written_out(family, media):
    cost, text = family.cost(media), ""
    placeholder = family.placeholders[-1 if media.frames else 0]
    pieces = family.spell(media, cost).split(placeholder)
    for piece, length in zip(pieces, (*cost.run_lengths, 0), strict=True):
        text += piece + placeholder * length
    assert text.count(placeholder) == cost.placeholders
    return text


def recordings(number=150):
    dice = random.Random(7)
    return [(int(30_000 ** dice.random()), dice.choice((1, 12.5, 24, 30000 / 1001, 60))) for _ in range(number)]


def metadata_of(frames, fps):
    from transformers.video_utils import VideoMetadata

    return VideoMetadata(total_num_frames=frames, fps=fps, duration=frames / fps)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [70, 280, 1120])
def test_gemma4_images(budget):
    resize = hf("gemma4.image_processing_pil_gemma4.get_aspect_ratio_preserving_size")
    family, cases = FAMILIES["gemma4"].changed({"max_soft_tokens": str(budget)}), sizes()
    assert [family.cost(Media(*size)).resized[::-1] for size in cases] == [
        resize(height, width, 16, budget * 9, 3) for width, height in cases
    ]


@pytest.mark.slow
def test_gemma4_video():
    sampler = hf("gemma4.video_processing_gemma4.Gemma4VideoProcessor")()
    resize = hf("gemma4.video_processing_gemma4.get_aspect_ratio_preserving_size")
    processor = bare("gemma4.processing_gemma4.Gemma4Processor", video_token="<|video|>", **GEMMA4)
    for (frames, fps), (width, height) in zip(recordings(), sizes(150), strict=True):
        metadata, media = metadata_of(frames, fps), Media(width, height, frames, fps)
        try:
            metadata.frames_indices = sampler.sample_frames(metadata)
        except ValueError:
            with pytest.raises(WorkbenchError, match="takes 32 frames"):
                FAMILIES["gemma4"].cost(media)
            continue
        tall, wide = resize(height, width, 16, sampler.max_soft_tokens * 9, 3)
        inputs = {"num_soft_tokens_per_video": [tall * wide // 48**2], "video_metadata": [metadata]}
        assert written_out(FAMILIES["gemma4"], media) == processor.replace_video_token(inputs, 0)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"use_thumbnail": False, "max_tiles": 6}, {"max_image_tokens": 1024}])
def test_lfm2(changes):
    processor = bare(
        "lfm2_vl.processing_lfm2_vl.Lfm2VlProcessor",
        image_token="<image>",
        image_start_token="<|image_start|>",
        image_end_token="<|image_end|>",
        image_thumbnail_token="<|img_thumbnail|>",
    )
    hf("lfm2_vl.configuration_lfm2_vl.Lfm2VlConfig")
    importlib.import_module("transformers.image_processing_backends")
    # Its module imports torchvision, which its sizing does not use.
    with mock.patch.dict(sys.modules, {"torchvision.transforms.v2": mock.Mock()}):
        processor.image_processor = images = hf("lfm2_vl.image_processing_lfm2_vl.Lfm2VlImageProcessor")(**changes)
    names = "downsample_factor min_tiles max_tiles min_image_tokens max_image_tokens encoder_patch_size tile_size"
    layout = {name: getattr(images, name) for name in (*names.split(), "max_pixels_tolerance")}
    family = FAMILIES["lfm2-vl"].changed(changes)
    for width, height in sizes():
        _, rows, columns, *resized = images._get_split_layout(height, width, **layout)
        inputs = {"image_rows": [rows], "image_cols": [columns], "image_sizes": [resized]}
        expected = processor.replace_image_token(inputs, 0, use_image_special_tokens=True)
        assert written_out(family, Media(width, height)) == expected, (width, height)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "slices"), [("16x", 9), ("4x", 36), ("16x", 2)])
def test_minicpm_images(mode, slices):
    images = hf("minicpmv4_6.image_processing_pil_minicpmv4_6.MiniCPMV4_6ImageProcessorPil")()
    family = FAMILIES["minicpm-v-4.6"].changed({"downsample_mode": mode, "max_slice_nums": slices})
    cell = 14 * (2 if mode == "4x" else 4)
    for width, height in sizes():
        grid = images.get_sliced_grid((height, width), slices, 448)
        views = [images.find_best_resize((height, width), 448, 14, mode, allow_upscale=grid is None)]
        views += [images.get_refine_size((height, width), grid, 448, 14, mode, allow_upscale=True)] if grid else []
        cost = family.cost(Media(width, height))
        assert (cost.placeholders, cost.resized[::-1]) == (sum(h * w for h, w in views) // cell**2, views[-1])


@pytest.mark.slow
def test_minicpm_video():
    sampler = hf("minicpmv4_6.video_processing_minicpmv4_6.MiniCPMV4_6VideoProcessor")()
    for frames, fps in recordings():
        kept = sampler.sample_frames(metadata_of(frames, fps))
        assert FAMILIES["minicpm-v-4.6"].cost(Media(64, 64, frames, fps)).frames == len(kept)
    images = hf("minicpmv4_6.image_processing_pil_minicpmv4_6.MiniCPMV4_6ImageProcessorPil")()
    processor = bare("minicpmv4_6.processing_minicpmv4_6.MiniCPMV4_6Processor", video_slice_mode=True, **MINICPM)
    for size in [(640, 480), (100, 300)]:
        frames = images([Image.new("RGB", size)] * 2)
        inputs = {"target_sizes_videos": frames["target_sizes"], "grids_videos": np.array(frames["grids"])}
        expected = processor.replace_video_token(inputs | {"num_frames_per_video": [2]}, 0, video_token_divisor=16)
        assert written_out(FAMILIES["minicpm-v-4.6"], Media(*size, 2)) == expected


@pytest.mark.slow
def test_paddleocr():
    images = hf("paddleocr_vl.image_processing_pil_paddleocr_vl.PaddleOCRVLImageProcessorPil")()
    assert_agrees("paddleocr-vl", lambda w, h: images.get_number_of_image_patches(h, w, {}) // 4, sizes())


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "most"), [(1, 64), (30, 1500), (0.5, 8)])
def test_smolvlm2_video(rate, most):
    sampling = {"fps": rate, "max_frames": most, "video_size": {"longest_edge": 512}}
    sampler = hf("smolvlm.video_processing_smolvlm.SmolVLMVideoProcessor")(video_sampling=sampling)
    markers = {"fake_image_token": "<fake_token_around_image>", "global_image_token": "<global-img>"}
    processor = bare("smolvlm.processing_smolvlm.SmolVLMProcessor", image_token="<image>", image_seq_len=64, **markers)
    family = FAMILIES["smolvlm2"].changed({"fps": rate, "max_frames": most})
    for frames, fps in [*recordings(), (1005, 30), (100, None)]:
        metadata = metadata_of(frames, fps or 1)
        metadata.frames_indices = sampler.sample_frames(metadata) if fps else range(frames)
        if not fps:
            metadata.fps = metadata.duration = None
        expected = processor.replace_video_token({"video_metadata": [metadata]}, 0)
        assert written_out(family, Media(640, 480, frames, fps)) == expected, (frames, fps)


def whole_processor(kind, folder):
    """The slot of its template, and a processor whose settings are not the built-in ones."""
    import transformers

    def tokenizer(**named):
        return fast_tokenizer(folder, bos_token="<bos>", pad_token="<eos>", extra_special_tokens=named)

    if kind == "gemma4":
        images = transformers.Gemma4ImageProcessorPil(max_soft_tokens=70)
        video = hf("gemma4.video_processing_gemma4.Gemma4VideoProcessor")()
        audio = transformers.Gemma4AudioFeatureExtractor()
        return "<|image|>", transformers.Gemma4Processor(audio, images, tokenizer(**GEMMA4, **AUDIO), video)
    if kind == "gemma3n":
        named = {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
        named |= AUDIO
        audio, images = transformers.Gemma3nAudioFeatureExtractor(), transformers.SiglipImageProcessorPil()
        return "<image_soft_token>", transformers.Gemma3nProcessor(
            audio, images, tokenizer(**named), image_seq_length=9
        )
    if kind == "minicpmv4_6":
        images = transformers.MiniCPMV4_6ImageProcessorPil(max_slice_nums=4, scale_resolution=224)
        video = hf("minicpmv4_6.video_processing_minicpmv4_6.MiniCPMV4_6VideoProcessor")()
        return "<|image_pad|>", transformers.MiniCPMV4_6Processor(images, video, tokenizer(**MINICPM))
    if kind == "paddleocr_vl":
        images = transformers.PaddleOCRVLImageProcessorPil(min_pixels=28**2 * 20, max_pixels=28**2 * 100)
        processor = transformers.PaddleOCRVLProcessor(images, tokenizer(image_token="<|IMAGE_PLACEHOLDER|>"))
        return "<|IMAGE_START|><|IMAGE_PLACEHOLDER|><|IMAGE_END|>", processor
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 256}, crop_size={"height": 256, "width": 256})
    return "<image>", transformers.LlavaProcessor(images, tokenizer(), patch_size=64)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gemma4", "gemma3n", "minicpmv4_6", "paddleocr_vl", "fast_vlm"])
def test_a_saved_processor_is_followed_token_for_token(tmp_path, kind):
    write_model(tmp_path, config={"model_type": kind})
    # Without torchvision, the check of a processor's parts cannot find the class of a video processor.
    with mock.patch("transformers.ProcessorMixin.check_argument_for_proper_class"):
        slot, processor = whole_processor(kind, tmp_path)
    processor.chat_template = parts_template(slot)
    processor.save_pretrained(tmp_path)
    cases = [(900, 300), *[(90, 200)] * 10]  # the eleventh image's number has two digits
    counted = count(tmp_path, "Hi", images=cases, chat=True)
    assert exported_ids(counted) == processor_ids(processor, "Hi", cases)
    assert (counted.exact, counted.notes, counted.total) == (True, [], len(exported_ids(counted)))


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("gemma4", [266, 264, 256]),
        ("gemma3n", [256, 256, 256]),
        ("lfm2-vl", [234, 2300, 64]),
        ("minicpm-v-4.6", [203, 578, 64]),
        ("paddleocr-vl", [391, 2691, 196]),
        ("fastvlm", [256, 256, 256]),
    ],
)
def test_counts_that_were_measured_with_the_processors_defaults(family, expected):
    cases = [(640, 480), (1920, 1080), (224, 224)]
    assert [FAMILIES[family].cost(Media(*size)).placeholders for size in cases] == expected


def test_a_format_with_no_processor_follows_its_config_and_is_never_called_exact(tmp_path):
    vision = {"vision_config": {"patch_size": 14}, "force_image_size": 224, "downsample_ratio": 0.5}
    config = {"model_type": "internvl_chat", "max_dynamic_patch": 2, "use_thumbnail": False, **vision}
    counted = count(write_model(tmp_path, config=config), "Hi", images="1000x500")
    assert (counted.placeholder_tokens, counted.exact, counted.to_dict()["placeholders_exact"]) == (128, False, False)
    assert "no transformers processor" in str(counted.why_estimated)


def test_smolvlm2_reads_its_sampling_from_its_files(tmp_path):
    image = {"video_sampling": {"fps": 2, "max_frames": 10}}
    model = write_model(
        tmp_path, parts_template("<image>"), config={"model_type": "smolvlm"}, preprocessor_config=image
    )
    counts = [count(model, "Hi", videos=f"64x64x{seconds}s", chat=True) for seconds in (3, 60)]
    assert [(one.placeholder_tokens, one.exact) for one in counts] == [(6 * 64, True), (10 * 64, True)]
    assert not count(model, images="64x64", videos="64x64x2").exact
