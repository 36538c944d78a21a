"""A field that a model's cases always copied can only be a piece of the prompt. The grammar itself is asked."""

import json

import pytest

from tests.engines.scripted_engine import END, ByteVocabulary
from workbench.cases.task import Case, Task
from workbench.engines.own_task import OwnTask
from workbench.engines.worker.constraint import ConstraintCompiler
from workbench.engines.worker.prompt import build_prompt
from workbench.prompts.messages import Turn
from workbench.training.lora.way import copied_fields

TEXT = {"type": "string"}
BOOKING = {"anyOf": [{"type": "object", "properties": {"kind": TEXT, "the place": TEXT | {"title": "Place"}}}]}


def case(prompt, expected=None):
    return Case(messages=(Turn("user", prompt),), expected=expected, check="json")


def allows(schema, prompt, answer):
    own, vocabulary = OwnTask(task=Task(schema=schema), copied=("the place",)), ByteVocabulary()
    grammar = build_prompt(own.narrowed(own.task.request(case(prompt))), vocabulary, 100_000).grammar
    tokens = [*json.dumps(answer, ensure_ascii=False).encode(), END]
    return ConstraintCompiler(vocabulary).compile(grammar).allowed_start(tokens) == tokens


@pytest.mark.parametrize("schema", [BOOKING, {"type": "object"}])
@pytest.mark.parametrize(
    ("prompt", "place", "allowed"),
    [
        ('Book the "Old Mill", please', '"Old Mill"', True),
        ("Book the Old Mill, please", "Old Mill", True),
        ("Book the Old Mill, please", "Old Mil", False),
        ("Book the Old Mill, please", "New Mill", False),
        ("请预订二楼会议室", "会议室", True),
        ("请预订二楼会议室", "三楼", False),
        ("word " * 500, "anything", True),
    ],
)
def test_a_copied_field_takes_only_whole_words_of_the_prompt(schema, prompt, place, allowed):
    assert allows(schema, prompt, {"kind": "free text", "the place": place}) == allowed


def test_only_a_field_that_every_case_copies_is_held():
    rooms = ("Oak", "Elm", "Ash", "Fir", "Yew")
    cases = [case(f"{room} at nine", {"room": room, "hour": "09:00", "word": "nine"}) for room in rooms]
    assert copied_fields([*cases, case("At ten", {"word": "Ten", "rare": "ten"})]) == ("room",)
