import random

import pytest

from workbench.engines.reply import Completion
from workbench.engines.text_stream import ReplyShape, TextStream, open_reasoning_tag


def streamed(data, seed, stop=(), opened=None, split_reasoning=True, **options):
    """The bytes, cut at random places as tokens would cut them."""
    shape = ReplyShape(reasoning_tag=opened, opened=bool(opened), any_reasoning=split_reasoning, **options)
    chance, stream, completion, position = random.Random(seed), TextStream(stop, shape), Completion(), 0
    while position < len(data) and not stream.stopped:
        end = position + chance.randint(1, 5)
        for event in stream.add(data[position:end]):
            completion.add(event)
        position = end
    for event in stream.finish():
        completion.add(event)
    return completion.reasoning, completion.text


@pytest.mark.parametrize(
    ("written", "options", "reasoning", "text"),
    [
        ("  a 🫠 歪\n\n b ", {}, "", "  a 🫠 歪\n\n b "),
        ("one two END three", {"stop": ["END", "never"]}, "", "one two "),
        ("aaab", {"stop": ["aab"]}, "", "a"),
        ("almost EN", {"stop": ["END"]}, "", "almost EN"),
        ("你好。再见", {"stop": ["。"]}, "", "你好"),
        ("<think>\nplan</think>\n\nanswer", {}, "plan", "answer"),
        ("\n[THINK]plan[/THINK] answer", {}, "plan", " answer"),
        ("plan</think>answer", {"opened": "<think>"}, "plan", "answer"),
        ("<think>never closed</thi", {}, "never closed</thi", ""),
        ("<thin ice", {}, "", "<thin ice"),
        ("<thi", {}, "", "<thi"),
        ("Write <think>x</think>", {}, "", "Write <think>x</think>"),
        ("<think>x</think>y", {"split_reasoning": False}, "", "<think>x</think>y"),
    ],
)
def test_the_result_does_not_depend_on_where_tokens_end(written, options, reasoning, text):
    assert {streamed(written.encode(), seed, **options) for seed in range(30)} == {(reasoning, text)}


def test_a_character_cut_off_by_the_token_limit_is_not_shown_broken():
    assert streamed("ok 🫠".encode()[:-1], 0) == ("", "ok ")


def test_a_template_may_open_the_reasoning():
    assert open_reasoning_tag("<|assistant|><think>\n") == "<think>"
    assert open_reasoning_tag("<|assistant|><think>\n\n</think>\n\n") is None
