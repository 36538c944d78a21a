"""What is worked out from the cases before any model is loaded."""

import random

import pytest

from workbench.cases.reading import read_cases
from workbench.cases.task import Case, Task
from workbench.engines.encoder.decoding import assemble, value_of
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.settings import Settings
from workbench.training import before, ways
from workbench.training.checks import check_cases
from workbench.training.encoder.shape import form_of
from workbench.training.example import EXAMPLE_JOB
from workbench.training.fields import expected_fields
from workbench.training.split import near_copies, split
from workbench.training.swapping import mark, swapped_cases

DESK = read_cases(EXAMPLE_JOB, 10**7).cases


def case(prompt, expected, check=None):
    check = check or ("exact" if isinstance(expected, str) else "json")
    return Case(messages=(Turn("user", prompt),), expected=expected, check=check)


def choose(cases):
    return ways.choose(cases, None, Settings(), lambda _: None)


@pytest.mark.parametrize("seed", range(3))
def test_a_near_copy_is_never_on_the_other_side(seed):
    copies = [case(f"  {one.prompt.upper()}!!", one.expected) for one in DESK]
    parts = split([*DESK, *copies], seed)
    sides = [{one.prompt.strip(" !").lower() for one in part} for part in parts[:3]]
    assert sum(map(len, sides)) == len(set().union(*sides)) == len(DESK)
    assert sum(map(len, parts[:3])) == 2 * len(DESK)
    assert {one.expected["request"] for one in parts.test} == {one.expected["request"] for one in DESK}


def test_near_copies_differ_by_little():
    texts = ["Please send two bath towels to room 214", "please send two bath towels to room 215.", "Call a taxi"]
    assert near_copies(texts) == [[0, 1], [2]]


def test_copies_of_the_users_test_are_not_trained_on():
    parts = split(DESK, 0, [case(DESK[0].prompt + "?", DESK[0].expected)])
    assert DESK[0] not in [*parts.train, *parts.validation]
    assert (parts.copies_of_test, len(parts.test)) == (1, 1)


def test_too_few_cases_are_refused():
    with pytest.raises(WorkbenchError, match=r"at least 8 .* there are 5"):
        split(DESK[:5] * 4, 0)


def test_contradictions_and_patterns_are_named():
    warnings = check_cases([case("hi", "a"), case("bye", "b"), case("hi ", "b"), case("bye", "b")])
    assert list(map(str, warnings)) == ["Cases 1, 3 ask the same and expect different answers: 'hi'."]
    with pytest.raises(WorkbenchError, match="no answer to learn: 2"):
        check_cases([case("hi", "a"), case("bye", "b+", "regex")])


def test_swapped_values_stay_in_the_prompt_and_the_answer():
    swapped = swapped_cases(DESK, random.Random(0))
    assert sum(new.prompt != old.prompt for new, old in zip(swapped, DESK, strict=True)) > len(DESK) / 2
    for new, old in zip(swapped, DESK, strict=True):
        assert list(new.expected) == list(old.expected) and new.expected["request"] == old.expected["request"]
        assert all(str(value) in new.prompt for name, value in new.expected.items() if name != "request")
    assert read_cases(EXAMPLE_JOB, 10**7).cases == DESK


def test_a_value_is_not_found_inside_another():
    [marked] = mark([case("Room 214 wants 2 of Route 2", {"count": 2, "title": "Route 2", "floor": 1})], None)
    assert marked.spans == {("title",): (20, 27), ("count",): (15, 16)}


def test_the_way_follows_from_the_answers():
    assert choose(DESK)[:2] == ("encoder", ways.ENGLISH_ENCODER)
    for prompt in ("请帮我订去{}的票", "Ich möchte bitte ein Zimmer für {}", "necesito una mesa para {}"):
        cases = [case(prompt.format(number), "ab"[number % 2]) for number in range(10)]
        assert choose(cases)[:2] == ("encoder", ways.MULTILINGUAL_ENCODER)
    worked_out = [case(f"at {hour} pm", {"start": f"{hour + 12}:00"}) for hour in range(1, 11)]
    assert choose(worked_out).method == "lora" and "'start'" in str(choose(worked_out).reason)
    assert choose([case(f"say {number}", f"It is {number}.") for number in range(10)]).method == "lora"


def test_an_answer_is_put_together_as_its_case_has_it():
    cases = [
        case(f"mail {name}", {"do": {"what": "mail", "urgent": number % 2 == 0}, "to": name.title(), "copy": None})
        for number, name in enumerate(["sales", "stores", "legal", "press"])
    ]
    form = form_of(cases)
    assert [assemble(form, expected_fields(one)) for one in cases] == [one.expected for one in cases]
    assert [(piece.path, value_of(piece, "payroll")) for piece in form.pieces] == [(("to",), "Payroll")]


def test_a_value_that_recurs_is_still_copied_and_a_whole_answer_is_a_label():
    items = ["pens", "cups"] * 5
    form = form_of([case(f"{count} {item}", {"item": item, "count": count}) for count, item in enumerate(items)])
    assert [(piece.path, piece.is_number) for piece in form.pieces] == [(("item",), False), (("count",), True)]
    assert form_of([case(f"{count} {item}", item) for count, item in enumerate(items)]).pieces == ()


def test_the_prompt_before_training_shows_every_label():
    task = before.prompted(Task(), DESK)
    shown = [turn.content for turn in task.examples if turn.role == "assistant"]
    assert len(shown) == 14 and all(any(one.expected["request"] in answer for answer in shown) for one in DESK)
    assert before.prompted(Task(), [case(str(number), "ab"[number % 2]) for number in range(6)]).choices == ("a", "b")
