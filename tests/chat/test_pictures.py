"""Pictures on llama.cpp: the real SmolVLM against transformers, and the scheduler on a tiny vision model."""

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from tests.chat.rig import Rig
from tests.drawings import drawing, saved
from workbench.chat.contract import ChatRequest, Encoding, InvalidRequestError, Picture, Sampling, Turn
from workbench.chat.engines import llamacpp
from workbench.chat.worker.backend import Feed
from workbench.chat.worker.prompt import build_prompt
from workbench.core.progress import no_progress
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


def test_the_next_token_is_that_of_transformers(vision_checkpoint, processor, tmp_path):
    from workbench.convert import cached_gguf
    from workbench.settings import Settings

    path = cached_gguf(vision_checkpoint, Settings().cache, name="HuggingFaceTB/SmolVLM-256M-Instruct", lossless=True)
    backend, image, question = (
        llamacpp.load(path, load_settings({"context": 256}), no_progress),
        drawing(),
        "What is it?",
    )
    prompt = our_prompt(backend, Turn("user", question, pictures=(picture(image),)))
    while not prompt.tiles[0].encoded:
        prompt.tiles[0].encode()
    ours = torch.tensor(backend.step([Feed(0, 0, prompt.ids, 1)])[0]).log_softmax(-1)
    inputs = their_inputs(processor, [{"type": "image"}, {"type": "text", "text": question}], [image], 512)
    with torch.inference_mode():
        model = AutoModelForImageTextToText.from_pretrained(vision_checkpoint, dtype=torch.float32)
        theirs = model(**inputs).logits[0, -1].log_softmax(-1)
    divergence = float((theirs.exp() * (theirs - ours)).sum())
    assert divergence < 0.001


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
    assert "red" in first.text.lower()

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
