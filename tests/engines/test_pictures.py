"""Pictures on llama.cpp: the real SmolVLM against transformers, and the scheduler on a tiny vision model."""

import random

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from tests import tiny_qwen_vl
from tests.drawings import drawing, saved
from tests.engines.rig import Rig
from workbench import tokens
from workbench.core.progress import no_progress
from workbench.engines import llamacpp
from workbench.engines.events import Encoding
from workbench.engines.worker.backend import Feed
from workbench.engines.worker.prompt import build_prompt
from workbench.prompts.messages import Picture, Turn
from workbench.prompts.request import ChatRequest, InvalidRequestError, Sampling
from workbench.settings import load_settings

pytestmark = pytest.mark.slow
GREEDY = Sampling(temperature=0)


def picture(image, at=0):
    return Picture(saved(image), at)


@pytest.fixture(scope="module")
def backend(vision_gguf):
    return llamacpp.load(vision_gguf, load_settings({"context": 1024, "image_tokens": 448}), no_progress)


@pytest.fixture(scope="module")
def processor(vision_checkpoint):
    return AutoProcessor.from_pretrained(vision_checkpoint)


def their_inputs(processor, parts, images, longest_edge):
    text = processor.apply_chat_template([{"role": "user", "content": parts}], add_generation_prompt=True)
    return processor(text=text, images=[images], size={"longest_edge": longest_edge}, return_tensors="pt")


def our_prompt(backend, turn):
    return build_prompt(ChatRequest(messages=(turn,)), backend.vocabulary, 4096, backend.vision)


@pytest.mark.parametrize(
    ("size", "longest_edge", "tiles"),
    [((64, 64), 512, 1), ((512, 300), 512, 1), ((640, 480), 1024, 5), ((500, 1400), 1536, 7), ((4000, 3000), 1024, 5)],
)
@pytest.mark.parametrize("before", ["", "Look: "])
def test_prompt_ids_are_those_of_transformers(backend, processor, size, longest_edge, tiles, before):
    image = drawing(*size)
    prompt = our_prompt(backend, Turn("user", f"{before}What is it?", pictures=(picture(image, len(before)),)))
    parts = [{"type": "text", "text": before}] * bool(before) + [
        {"type": "image"},
        {"type": "text", "text": "What is it?"},
    ]
    theirs = their_inputs(processor, parts, [image], longest_edge)["input_ids"][0].tolist()
    assert [processor.image_token_id if token < 0 else token for token in prompt.ids] == theirs
    assert len(prompt.tiles) == tiles


def test_the_next_token_is_that_of_transformers(vision_checkpoint, vision_gguf, processor):
    backend = llamacpp.load(vision_gguf, load_settings({"context": 256}), no_progress)
    image, question = drawing(), "What is it?"
    prompt = our_prompt(backend, Turn("user", question, pictures=(picture(image),)))
    ours = last_log_probabilities(backend, prompt)
    inputs = their_inputs(processor, [{"type": "image"}, {"type": "text", "text": question}], [image], 512)
    with torch.inference_mode():
        model = AutoModelForImageTextToText.from_pretrained(vision_checkpoint, dtype=torch.float32)
        theirs = model(**inputs).logits[0, -1].log_softmax(-1)
    assert divergence(theirs, ours) < 0.0001  # in BF16 it is about 0.001


def last_log_probabilities(backend, prompt):
    for tile in prompt.tiles:
        while not tile.encoded:
            tile.encode()
    return torch.tensor(backend.step([Feed(0, 0, prompt.ids, 1)])[0]).log_softmax(-1)


def divergence(theirs, ours):
    return float((theirs.exp() * (theirs - ours)).sum())


@pytest.fixture(scope="module")
def qwen(tiny_models):
    settings = load_settings({"context": 512, "cache_type": "f32", "flash_attention": False})
    return llamacpp.load(tiny_models["qwen3-vl"].gguf, settings, no_progress)


def test_positions_with_rows_and_columns_are_those_of_transformers(qwen, tiny_models):
    """Qwen3-VL's M-RoPE: each picture takes fewer positions than tokens. The end is then fed again, over the cache."""
    theirs = torch.tensor(tiny_models["qwen3-vl"].logits).log_softmax(-1)
    wide, tall = tiny_qwen_vl.images()
    pictures = (picture(wide), picture(tall, len(tiny_qwen_vl.BETWEEN)))
    prompt = our_prompt(qwen, Turn("user", tiny_qwen_vl.BETWEEN + tiny_qwen_vl.QUESTION, pictures=pictures))
    assert divergence(theirs, last_log_probabilities(qwen, prompt)) < 1e-4
    second_picture = max(index for index, token in enumerate(prompt.ids) if token < 0) - prompt.tiles[1].rows + 1
    for kept in (len(prompt.ids) - 3, second_picture):
        assert qwen.keep(0, kept) == kept
        again = qwen.step([Feed(0, kept, prompt.ids[kept:], 1)])[0]
        assert divergence(theirs, torch.tensor(again).log_softmax(-1)) < 1e-4


@pytest.mark.parametrize("family", ["smolvlm", "qwen3-vl"])
def test_tokens_counts_what_chat_is_given(family, backend, qwen, vision_gguf, tiny_models):
    engine, path, budget = (backend, vision_gguf, 448) if family == "smolvlm" else (qwen, tiny_models[family].gguf, 256)
    model, chance = tokens.open_model(path, settings=load_settings({"image_tokens": budget})), random.Random(0)
    sizes = [(20, 20), (48, 80), (640, 480), *((side, side) for side in chance.sample(range(520, 1100), 3))]
    for size in sizes + [(chance.randint(8, 1300), chance.randint(8, 1300)) for _ in range(3)]:
        turn = Turn("user", "Look: what is it?", pictures=(picture(drawing(*size), chance.choice([0, 6])),))
        count = tokens.count(model, [turn.to_message()])
        assert (size, count.total, count.exact) == (size, len(our_prompt(engine, turn).ids), True)


def test_a_checkpoint_is_counted_as_in_chat_once_it_has_a_budget(backend, vision_checkpoint):
    in_chat = our_prompt(backend, Turn("user", "What is it?", pictures=(picture(drawing(640, 480)),)))
    model = tokens.open_model(vision_checkpoint)
    own, limited = (
        tokens.count(model, "What is it?", images=(640, 480), chat=True, image_tokens=n) for n in (None, 448)
    )
    assert (own.placeholder_tokens, limited.total) == (13 * 64, len(in_chat.ids))


def test_a_follow_up_encodes_nothing_another_picture_does_and_other_replies_go_on(backend):
    rig, options = Rig(kind=lambda: backend), {"sampling": GREEDY, "max_tokens": 6}
    red, blue = (
        Turn("user", "What colour is the circle?", pictures=(picture(drawing(colour=name)),))
        for name in ("red", "blue")
    )
    story = rig.add("Tell a story.", max_tokens=900, ignore_end=True)
    first = rig.add(red, **options)
    while not first.finished:
        rig.scheduler.step()
    rig.scheduler.cancel(0)
    steps = rig.run()
    slices = [index for index, step in enumerate(steps) if step["encoded_tiles"]]
    assert any(step["decode_tokens"] for step in steps[slices[0] : slices[-1]])
    assert (story.finished.finish_reason, first.encoding) == ("cancelled", Encoding(1, 1))
    assert "red" in first.text.lower() and not first.text.startswith(" ")  # its template ends with "Assistant:"

    again = rig.ask(red, first.text, "Is it round?", **options)
    assert (again.encoding, again.finished.cached_tokens >= first.finished.prompt_tokens) == (None, True)

    stopped = rig.add(blue, **options)
    while not stopped.encoding:
        rig.scheduler.step()
    rig.scheduler.cancel(3)
    assert not rig.generations[3].tiles[0].encoded
    other = rig.ask(blue, **options)
    assert "blue" in other.text.lower()
    assert other.finished.cached_tokens < 10


def test_a_typed_marker_is_no_picture(backend):
    prompt = our_prompt(backend, Turn("user", "Is <image> a tag?", pictures=(picture(drawing()),)))
    assert sum(token < 0 for token in prompt.ids) == 64


def test_a_model_that_cannot_see_says_so():
    with pytest.raises(InvalidRequestError, match="cannot see pictures"):
        Rig().add(Turn("user", "What is it?", pictures=(picture(drawing()),)))
