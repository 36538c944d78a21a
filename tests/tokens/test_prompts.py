"""Whole prompts with media: against real processors, from a model's own files, and against a context."""

import json

import pytest
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.tokens.support import parts_template, write_model
from workbench.errors import LimitError, WorkbenchError
from workbench.tokens import Media, count, open_model, placeholder_tokens
from workbench.tokens.counting import compare_models
from workbench.tokens.prompt import Options, Prompt, parse_settings
from workbench.tokens.vision import FAMILIES

QWEN_SLOTS = ("<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|><|video_pad|><|vision_end|>")


def exported_ids(counted):
    return [token["id"] for token in json.loads(counted.to_json())["tokens"]]


def processor_ids(processor, text, sizes, **options):
    content = [*({"type": "image", "image": Image.new("RGB", size)} for size in sizes), {"type": "text", "text": text}]
    messages = [{"role": "user", "content": content}]
    return list(
        processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=True, processor_kwargs=options)[0]
    )


def fast_tokenizer(folder, **options):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), **options)


@pytest.fixture
def qwen(tmp_path):
    config = {"model_type": "qwen2_5_vl", "max_position_embeddings": 4096}
    return open_model(write_model(tmp_path, parts_template(*QWEN_SLOTS), config=config))


@pytest.mark.slow
def test_smolvlm_token_for_token(smolvlm, smolvlm_folder):
    from transformers import Idefics3ImageProcessorPil, Idefics3Processor

    processor = Idefics3Processor(
        Idefics3ImageProcessorPil.from_pretrained(smolvlm_folder),
        fast_tokenizer(smolvlm_folder, pad_token="<|im_end|>"),
        image_seq_len=64,
        chat_template=smolvlm.tokenizer.chat_template,
    )
    sizes = [(640, 480), (30, 200)]
    assert exported_ids(count(smolvlm, "Compare.", images=sizes, chat=True)) == processor_ids(
        processor, "Compare.", sizes
    )


def test_the_total_holds_the_expanded_image(smolvlm):
    """vllm-project/vllm#35834."""
    counted = count(smolvlm, "Describe this image.", images="640x480", chat=True)
    assert (counted.total, counted.placeholder_tokens, counted.wrapper_tokens, counted.exact) == (874, 832, 30, True)
    assert count(smolvlm, images="640x480", settings={"split": "false"}).total == 64 + 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llava", "llava_next", "gemma3"])
def test_a_saved_processor_is_followed_token_for_token(tmp_path, kind):
    """The settings are none of the built-in ones, and reach us only through the files that transformers writes."""
    import transformers as hf

    template = parts_template("<start_of_image>" if kind == "gemma3" else "<image>")
    markers = {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
    named = {"extra_special_tokens": markers} if kind == "gemma3" else {}
    tokenizer = fast_tokenizer(write_model(tmp_path), bos_token="<bos>", pad_token="<eos>", **named)
    crop = {"size": {"shortest_edge": 64}, "crop_size": {"height": 64, "width": 64}}
    llava = {"patch_size": 16, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
    if kind == "llava":
        processor = hf.LlavaProcessor(hf.CLIPImageProcessorPil(**crop), tokenizer, chat_template=template, **llava)
    elif kind == "llava_next":
        images = hf.LlavaNextImageProcessorPil(**crop, image_grid_pinpoints=[[64, 128], [192, 64], [128, 128]])
        processor = hf.LlavaNextProcessor(images, tokenizer, chat_template=template, **llava)
    else:
        images = hf.Gemma3ImageProcessorPil(do_pan_and_scan=True)  # which the processor overrides
        processor = hf.Gemma3Processor(images, tokenizer, chat_template=template, image_seq_length=9)
    processor.save_pretrained(tmp_path)
    sizes = [(900, 300), (90, 200)]
    counted = count(tmp_path, "Hi", images=sizes, chat=True)
    assert exported_ids(counted) == processor_ids(processor, "Hi", sizes)
    assert (counted.exact, counted.notes, counted.total) == (True, [], len(exported_ids(counted)))
    if kind == "gemma3":
        scanned = count(tmp_path, "Hi", images=sizes, chat=True, family="gemma3-pan-and-scan")
        assert exported_ids(scanned) == processor_ids(processor, "Hi", sizes, do_pan_and_scan=True)
        assert scanned.placeholder_tokens == 5 * 9


@pytest.mark.parametrize(
    ("configs", "family", "tokens"),
    [
        ({"config": {"model_type": "qwen2_vl"}, "preprocessor_config": {"max_pixels": 256 * 28**2}}, "qwen2-vl", 256),
        (
            {"preprocessor_config": {"processor_class": "Qwen3VLProcessor", "size": {"longest_edge": 512**2}}},
            "qwen3-vl",
            256,
        ),
        ({"config": {"model_type": "llava", "vision_config": {"model_type": "pixtral"}}}, "pixtral", 64 * 64),
        ({"config": {"model_type": "internvl"}, "preprocessor_config": {"max_patches": 1}}, "internvl3", 256),
        ({"config": {"model_type": "llava_onevision", "vision_aspect_ratio": "anyres_max_9"}}, "llava-onevision", 7371),
        # Blaizzy/mlx-vlm#741: the processor's copy of the merge size is lost.
        ({"config": {"model_type": "mistral3"}, "processor_config": {"patch_size": 14}}, "mistral3", 1369),
    ],
)
def test_a_folder_chooses_its_family_and_settings(tmp_path, configs, family, tokens):
    counted = count(write_model(tmp_path, **configs), images="1024x1024")
    assert (counted.family.name, counted.placeholder_tokens) == (family, tokens)
    assert counted.total == len(exported_ids(counted))


def test_bad_settings_and_text_models_say_so(tmp_path):
    with pytest.raises(WorkbenchError, match="not a known vision model"):
        count(write_model(tmp_path, config={"model_type": "gemma3_text"}), images="64x64")
    with pytest.raises(WorkbenchError, match=r"setting for qwen2-vl is not valid.*patch_size"):
        count(
            write_model(tmp_path, config={"model_type": "qwen2_vl"}, preprocessor_config={"patch_size": 0}),
            images="9x9",
        )


def test_a_typed_image_marker_is_no_image(qwen):
    """vllm-project/vllm#57740."""
    bare = count(qwen, "", images="280x280", videos="280x280x4", chat=True)
    typed = count(qwen, "<|image_pad|>" + QWEN_SLOTS[0], images="280x280", videos="280x280x4", chat=True)
    length = len("<|image_pad|>" + QWEN_SLOTS[0])  # this vocabulary has a token for each byte
    assert (typed.placeholder_tokens, typed.wrapper_tokens, typed.text_tokens) == (100 + 200, 4, length)
    assert typed.total == bare.total + length == len(exported_ids(typed))


def test_a_template_for_text_alone_still_places_the_images(tmp_path):
    template = "{% for m in messages %}{{ '#' + m.content }}{% endfor %}"
    counted = count(write_model(tmp_path, template), "ab", images="280x280", chat=True, family="qwen2-vl")
    assert (counted.encoded.text, counted.total) == (f"#{QWEN_SLOTS[0]}ab", 1 + 1 + 102 + 2)


def test_overrides(qwen, smolvlm):
    assert count(qwen, images="1024x1024", max_pixels=256 * 28**2).placeholder_tokens == 256
    assert count(qwen, images="28x28", min_pixels=64 * 28**2).placeholder_tokens == 64
    assert count(qwen, videos=Media(280, 280, 300, 30), fps=1).placeholder_tokens == 5 * 100
    assert "no pixel limits" in str(count(smolvlm, images="64x64", max_pixels=100).notes)
    assert not count(smolvlm, images="64x64", family="qwen2-vl").exact
    assert count(qwen, images="2 x 1024x1024", family="llava-onevision").placeholder_tokens == 2 * 730


def test_the_advice_is_the_largest_input_that_fits(qwen):
    width, height = count(qwen, "Hello", images="3 x 1920x1080", chat=True).fit.image_size
    assert count(qwen, "Hello", images=Media(width, height, count=3), chat=True).fits
    larger = Media(width + 1, round((width + 1) * 9 / 16), count=3)
    assert not count(qwen, "Hello", images=larger, chat=True).fits
    frames = count(qwen, "Hello", videos="512x512x100", images="64x64").fit.frames
    assert (
        placeholder_tokens("qwen2.5-vl", 512, 512, frames)
        < 4096
        < placeholder_tokens("qwen2.5-vl", 512, 512, frames + 1)
    )
    assert "No smaller image" in str(count(qwen, "a" * 4090, images="640x480").fit.advice)


@pytest.mark.parametrize("media", [{}, {"images": "640x480"}])
def test_text_that_is_too_long_by_itself_gets_advice_about_the_text(qwen, media):
    (advice,) = count(qwen, "a" * 5000, **media).fit.advice
    excess = int(str(advice).split("at least ")[1].split()[0])
    assert count(qwen, "a" * (5000 - excess)).fits
    assert 904 <= excess < 910


def test_one_familys_setting_leaves_the_others_in_a_comparison_alone(qwen, smolvlm):
    def totals(**settings):
        models, prompt = {"qwen": qwen, "smolvlm": smolvlm}, Prompt("Hi", None, (Media(1920, 1080),))
        rows = compare_models(models, models.get, prompt, Options(settings=settings)).models
        return [getattr(row, "total", None) for row in rows]

    before, after = totals(), totals(max_pixels=200_000)
    assert after[0] < before[0]
    assert after[1] == before[1] > 0
    assert totals(max_pixles=200_000) == [None, None]


def test_where_only_the_shape_matters_the_advice_is_a_setting(smolvlm):
    fit = count(smolvlm, "Compare.", images="12 x 1920x1080", chat=True).fit
    assert (fit.image_size, fit.processor_arguments) == (None, 'size={"longest_edge": 1536}')
    assert str(fit.advice[-1]).endswith("set: longest_edge=1536")
    assert count(smolvlm, images="100 x 1920x1080").fit.settings == {"split": False}


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"llava-1.5", "llava-next", "fastvlm", "gemma3", "gemma3n"}))
def test_following_any_advice_makes_the_prompt_fit(tmp_path, family):
    model, images = open_model(write_model(tmp_path)), Media(3000, 2000)
    options = {"family": family, "context": count(model, images=images, family=family).total * 2 // 3}
    fit = count(model, images=images, **options).fit
    typed = str(fit.advice[-1]).rpartition("set: ")[2]
    assert count(model, images=images, settings=parse_settings(typed), **options).fits
    if fit.image_size:
        assert max(fit.image_size) >= 224
        assert count(model, images=fit.image_size, **options).fits


def test_a_recording_is_advised_a_frame_rate(qwen):
    assert count(qwen, videos="224x224x60s").fit.settings == {"fps": 2}


def test_a_list_of_tokens_says_what_it_lacks(tmp_path, smolvlm):
    (tmp_path / "config.json").write_text('{"model_type": "qwen2_vl"}')
    export = json.loads(count(tmp_path, "Hi", images="64x64").to_json())
    assert (export["tokens"], "no token ids" in export["notes"][-1]) == ([], True)
    assert "leave out the images" in json.loads(count(smolvlm, images="9x9", family="pixtral").to_json())["notes"][-1]


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.tiff"])
def test_an_animation_is_said_to_count_as_one_frame(qwen, tmp_path, name):
    frames = [Image.new("RGB", (56, 56), colour) for colour in ("red", "blue")]
    frames[0].save(tmp_path / name, save_all=True, append_images=frames[1:])
    assert f"{name} holds several frames" in str(count(qwen, images=tmp_path / name).notes)
    frames[0].save(tmp_path / name)
    assert "several frames" not in str(count(qwen, images=tmp_path / name).notes)


@pytest.mark.parametrize("named", [{}, {"unk_token": "[UNK]"}])
@pytest.mark.parametrize(("text", "markers", "unknown"), [("hi ☃ ☂", 0, 2), ("hi [UNK] [SEP] ☃", 2, 1), ("hi", 0, 0)])
def test_unknown_characters_are_no_markers(tmp_path, named, text, markers, unknown):
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "hi": 1}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["[UNK]", "[SEP]"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(named))
    told = {name: value for note in count(tmp_path, text).notes for name, value in note.values.items()}
    assert (told.get("markers", 0), told.get("unknown", 0)) == (markers, unknown)


def test_a_prompt_of_too_many_parts_is_refused(qwen):
    with pytest.raises(LimitError, match="20,000"):
        count(qwen, videos="10000 x 64x64x100000", family="internvl3")
