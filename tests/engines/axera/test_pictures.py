"""Vision packages on the double. transformers gets the same pictures through its own processors."""

import io
import json
import shutil
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from PIL import Image

from tests.engines.axera.builds import edit_json
from tests.engines.axera.comparing import RANDOM_BOUND, SMOLLM_BOUND, Conversation, distance, load
from tests.engines.axera.layouts import ENCODER, IDS, as_published, write_package
from workbench import tokens
from workbench.chat.service import ChatService
from workbench.core.progress import no_progress
from workbench.deploy.bundle_models import add_model
from workbench.deploy.npu_checks import says_red
from workbench.engines.axera import encoder
from workbench.engines.contract import ContextOverflowError
from workbench.models.refs import LocalRef
from workbench.prompts.messages import Picture, Turn
from workbench.prompts.request import ChatRequest, InvalidRequestError, ReplyFormat
from workbench.settings import Settings

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("double")]

ROOMY = [(1, 1023), *((128, cached) for cached in (0, 128, 384, 640))]
KINDS = ["qwen3_vl", "qwen3_5", "internvl"]


def photo(seed, size=(200, 120)):
    """Patches of colour, so that any mix-up of rows, columns or channels changes it."""
    colours = np.random.default_rng(seed).integers(0, 256, (9, 9, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(colours).resize(size, Image.Resampling.NEAREST).save(file, "PNG")
    return Picture(file.getvalue())


def with_pictures(text, *seeds):
    return Turn("user", text, pictures=tuple(map(photo, seeds)))


def opened(turns):
    return [Image.open(io.BytesIO(picture.data)) for turn in turns for picture in turn.pictures]


def error(chat, model, turns, size=(384, 384), **options):
    """How far the logits of the latest reply are from transformers'."""
    import torch
    from transformers import GotOcr2ImageProcessorPil, Qwen2VLImageProcessorPil

    ids = torch.tensor([[model.config.image_token_id if token < 0 else token for token in chat.tokens]])
    if model.config.model_type == "internvl":
        imagenet = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
        processor = GotOcr2ImageProcessorPil(size={"height": 448, "width": 448}, **imagenet)
        inputs = {"pixel_values": processor(opened(turns), return_tensors="pt").pixel_values}
    else:
        processor = Qwen2VLImageProcessorPil(patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3)
        inputs = processor([image.resize(size) for image in opened(turns)], return_tensors="pt")
        inputs["mm_token_type_ids"] = (ids == model.config.image_token_id).int()
    with torch.no_grad():
        expected = model(ids, **inputs, **options).logits[0].numpy()
    return distance(chat.logits, expected[len(chat.prompt.ids) - 1 :][: len(chat.logits)])


@pytest.fixture
def start(tiny_layout, tmp_path):
    def make(kind, groups=ROOMY, config=None, **spec):
        checkpoint, model = tiny_layout(kind)
        edit_json(write_package(tmp_path, checkpoint, groups, **spec) / "config.json", **config or {})
        return Conversation(load(tmp_path)), model

    return make


@pytest.mark.parametrize(("kind", "rows"), [("qwen3_vl", 144), ("qwen3_5", 144), ("internvl", 256)])
def test_a_picture_a_follow_up_with_another_and_an_edit_that_swaps_it(kind, rows, start):
    chat, model = start(kind)
    first = (with_pictures("What is this?", 1),)
    asked = chat.ask(*first).finished.prompt_tokens
    assert error(chat, model, first) < RANDOM_BOUND
    markers = ("<img>", "</img>") if kind == "internvl" else ("<|vision_start|>", "<|vision_end|>")
    assert [chat.tokens[6], chat.tokens[7 + rows]] == [IDS[marker] for marker in markers]
    assert chat.backend.capabilities.image_tokens == sum(token < 0 for token in chat.tokens) == rows
    for seed in (2, 3):
        turns = (*first, Turn("assistant", "A flag"), with_pictures("And this?", seed))
        assert asked - 1 <= chat.ask(*turns).finished.cached_tokens < asked + 20
        assert error(chat, model, turns) < RANDOM_BOUND


@pytest.mark.parametrize(
    ("kind", "variant"),
    [
        ("internvl", {"shape": (1, 3, 448, 448), "takes": "float32", "gives": "bfloat16"}),
        ("internvl", {"shape": (1, 3, 448, 448)}),
        ("internvl", {"groups": [(1, 447), (128, 0)]}),
        ("internvl", {"config": {"vlm_type": 3, "vision_width": 224, "vision_height": 224}}),
        ("qwen3_vl", {"config": {"vlm_type": None, "VLM_TYPE": "qwen3-vl", "vision_width": 448, "vision_height": 448}}),
    ],
    ids=["normalized", "channels first", "rows by decode", "a number and a wrong size", "another spelling"],
)
def test_variants_of_an_encoder(kind, variant, start):
    chat, model = start(kind, **variant)
    turns = (with_pictures("What is this?", 1),)
    chat.ask(*turns)
    assert error(chat, model, turns) < RANDOM_BOUND


def test_an_encoder_that_is_wider_than_high(start):
    shapes = {"shape": (1, 240, 512, 3), "rows": (60, 64), "patches": (12, 20)}
    chat, model = start("qwen3_vl", config={"vision_width": 320, "vision_height": 192}, **shapes)
    turns = (with_pictures("Which?", 1, 2),)
    chat.ask(*turns)
    assert error(chat, model, turns, (320, 192)) < RANDOM_BOUND


def test_layers_that_take_one_position_for_a_token_count_a_picture_as_text(tiny_layout, tmp_path):
    import torch

    checkpoint, model = tiny_layout("qwen3_vl")
    for layer in write_package(tmp_path, checkpoint).glob("*_together.axmodel"):
        edit_json(layer, axes=1)
    chat, turns = Conversation(load(tmp_path)), (with_pictures("?", 1),)
    chat.ask(*turns)
    assert error(chat, model, turns, position_ids=torch.arange(len(chat.tokens))[None]) < RANDOM_BOUND


@pytest.mark.parametrize("before", [106, 107], ids=["a slice that repeats rows", "a slice of one row"])
def test_slices_that_cut_a_picture_awkwardly(before, start):
    chat, model = start("qwen3_vl", [(1, 447), (128, 0), (128, 200)])
    picture = Picture(photo(1).data, at=before - 1)
    turns = (Turn("user", "x" * before, pictures=(picture,)),)
    chat.ask(*turns)
    assert error(chat, model, turns) < RANDOM_BOUND
    turns += (Turn("assistant", "A flag"), Turn("user", "Sure?"))
    assert chat.ask(*turns).finished.cached_tokens > 250
    assert error(chat, model, turns) < RANDOM_BOUND


@pytest.mark.parametrize(
    "bug",
    [
        lambda rows: replace(rows, deepstack=rows.deepstack[:2]),
        lambda rows: replace(rows, deepstack=rows.deepstack[::-1]),
        lambda rows: replace(rows, columns=144),
        lambda rows: replace(rows, embedded=rows.embedded[::-1]),
    ],
    ids=["one deepstack output less", "deepstack reversed", "positions in a line", "rows reversed"],
)
def test_the_comparison_fails_when_a_picture_is_fed_wrongly(bug, start, monkeypatch):
    encode = encoder.AxeraVision._encode
    monkeypatch.setattr(encoder.AxeraVision, "_encode", lambda *args: bug(encode(*args)))
    chat, model = start("qwen3_vl")
    turns = (with_pictures("?", 1),)
    chat.ask(*turns)
    assert error(chat, model, turns) > 2 * RANDOM_BOUND


@pytest.mark.parametrize(("kind", "limit"), [("qwen3_vl", 384), ("qwen3_5", 256)])
def test_a_picture_past_the_prefill_groups_is_refused_or_old_turns_make_room(kind, limit, start):
    chat, model = start(kind, [(1, 1023), (128, 0), (128, 256)])
    turns = (Turn("user", "x" * 230), Turn("assistant", "Yes"), with_pictures("And this?", 1))
    with pytest.raises(ContextOverflowError, match=f"within the first {limit} tokens"):
        chat.ask(*turns)
    chat.ask(*turns, drop_old_turns=True)
    assert chat.prompt.dropped_messages == 2 and error(chat, model, turns) < RANDOM_BOUND


@pytest.mark.parametrize("kind", KINDS)
def test_a_reply_about_a_picture_is_held_to_a_schema(kind, start):
    schema = {"enum": ["flag", "map"]}
    reply = start(kind)[0].ask(with_pictures("Which?", 1), format=ReplyFormat(schema=schema), max_tokens=50)
    jsonschema.validate(json.loads(reply.text), schema)


@pytest.mark.parametrize("stated", ["vit/eyes.axmodel", "../eyes.axmodel"])
def test_the_encoder_is_found_where_the_package_says(stated, tiny_layout, tmp_path):
    folder = write_package(tmp_path / "build", tiny_layout("internvl")[0])
    (folder / "vit").mkdir()
    shutil.move(folder / ENCODER, folder / stated)
    edit_json(folder / "config.json", filename_image_encoder_axmodel=None, filename_image_encoder_axmodedl=stated)
    assert load(folder).vision and load(tmp_path).vision
    assert load(add_model(LocalRef(folder), tmp_path / "bundle", Settings(), no_progress)).vision


@pytest.mark.parametrize(
    ("kind", "tokenizer_type", "stated"),
    [("qwen3_5", "Qwen3_5VL", True), ("qwen3_vl", None, True), ("internvl", "InternVL3", False)],
)
def test_tokens_prices_a_picture_as_the_engine_takes_it(kind, tokenizer_type, stated, tiny_layout, tmp_path):
    folder = write_package(tmp_path, tiny_layout(kind)[0], ROOMY)
    chat = Conversation(load(as_published(folder, tokenizer_type) if tokenizer_type else folder))
    asked = chat.ask(with_pictures("Which?", 1, 2), max_tokens=1).finished.prompt_tokens
    counted = tokens.count(chat.backend.capabilities.tokenizer_path, "Which?", images=["4000x300", "9x9"], chat=True)
    assert (counted.total, counted.exact) == (asked, stated)


def test_a_package_whose_encoder_is_not_run_answers_text_and_says_why_it_refuses_a_picture(tiny_layout, tmp_path):
    with ChatService() as chat:
        chat.load(str(write_package(tmp_path, tiny_layout("gemma4_text")[0])))
        assert chat.submit(ChatRequest(messages=(Turn("user", "Hi"),), max_tokens=2)).collect().text
        with pytest.raises(InvalidRequestError, match="not to Gemma4VL"):
            chat.submit(ChatRequest(messages=(with_pictures("?", 1),))).collect()


@pytest.mark.parametrize(
    ("stated", "said"), [("InternVL3", "encoder is missing"), (4, "not to FastVLM"), ("Future", "not to Future")]
)
def test_why_a_package_is_blind(stated, said, tiny_layout, tmp_path):
    edit_json(write_package(tmp_path, tiny_layout("internvl")[0]) / "config.json", vlm_type=stated)
    (tmp_path / ENCODER).unlink()
    backend = load(tmp_path)
    assert backend.vision is None and said in str(backend.why_blind)


def test_the_doctor_takes_only_red_for_an_answer():
    answers = ["Red.", "红色", "It is red, above blue", "Colored blue.", "Blue, above red", "Green"]
    assert [answer for answer in answers if says_red(answer)] == answers[:3]


def test_smolvlm_with_its_real_weights(vision_checkpoint, tmp_path):
    """Compiled for tiles of 128 px, which costs a sixteenth of the published size."""
    import torch
    from axengine_encoders import load_encoder
    from transformers import AutoProcessor

    groups = [(1, 127), (64, 0)]
    write_package(tmp_path, vision_checkpoint, groups, shape=(1, 128, 128, 3), rows=(4, 576))
    chat = Conversation(load(as_published(tmp_path, "SmolVLM2")))
    turn = Turn("user", "What is this?", pictures=(photo(1, (300, 300)),))
    chat.ask(turn, max_tokens=3)
    processor = AutoProcessor.from_pretrained(vision_checkpoint, image_seq_len=4)
    messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": turn.content}]}]
    sizes = {"size": {"longest_edge": 256}, "max_image_size": {"longest_edge": 128}}
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    inputs = processor(text=text, images=opened([turn]), return_tensors="pt", **sizes)
    model = load_encoder(str(vision_checkpoint))
    ids = [model.config.image_token_id if token < 0 else token for token in chat.tokens]
    assert ids[: len(chat.prompt.ids)] == inputs.input_ids[0].tolist()
    edit_json(tmp_path / "config.json", vision_width=128, vision_height=128)
    assert tokens.count(tmp_path, turn.content, images="640x480", chat=True).total == len(chat.prompt.ids)
    with torch.no_grad():
        expected = model(torch.tensor([ids]), pixel_values=inputs.pixel_values).logits[0].numpy()
    assert distance(chat.logits, expected[len(chat.prompt.ids) - 1 :][: len(chat.logits)]) < SMOLLM_BOUND
