import pytest

from workbench.cases.task import Case
from workbench.prompts.messages import Turn
from workbench.quality.evaluation.report import compared_answers
from workbench.quality.evaluation.result import CaseResult

BOOKING = {"room": "Oak", "when": {"day": "Monday", "hours": [9, 11]}, "paid": True}
CALL = [{"name": "book", "arguments": {"room": "Oak", "seats": 4}}]


def shown(expected, check, *results, ignore_case=False, **options):
    case = Case(messages=(Turn("user", "?"),), expected=expected, check=check, **options)
    return list(map(str, compared_answers(case, results, ignore_case)))


@pytest.mark.parametrize(
    ("expected", "check", "answer", "cells"),
    [
        (
            BOOKING,
            "json",
            '{"paid": 1, "room": "Oak", "when": {"hours": [9, 12]}}',
            ['when.day: "Monday", when.hours.1: 11, paid: true', "when.day: —, when.hours.1: 12, paid: 1"],
        ),
        ({"a": 1}, "json", '{"a": 1, "b": null}', ["b: —", "b: null"]),
        ({"a": 1}, "fields", '{"a": 2, "b": 3}', ["a: 1", "a: 2"]),
        ({"a": 1}, "json", '{"a": ', ['{"a": 1}', '{"a": ']),
        (CALL, "tool", 'book({"room": "Oak", "seats": 5})', ["book.seats: 4", "book.seats: 5"]),
        (CALL, "tool", "cancel({})", ['book({"room": "Oak", "seats": 4})', "cancel({})"]),
        ("yes", "exact", "no", ["yes", "no"]),
        ("", "declines", "no", ["to decline", "no"]),
    ],
)
def test_a_wrong_answer_is_shown_by_the_fields_that_differ(expected, check, answer, cells):
    assert shown(expected, check, CaseResult(answer=answer)) == cells


def test_several_models_share_the_expected_fields_and_a_declined_guess_says_so():
    results = [CaseResult(answer='{"a": "X", "b": 0}', declined=True), CaseResult(answer='{"a": "y", "b": 2}')]
    cells = shown({"a": "x", "b": 2}, "json", *results, ignore_case=True)
    assert cells == ['b: 2, a: "x"', "(declined) b: 0", 'a: "y"']
