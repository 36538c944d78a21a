"""The shapes in which data sets and other eval tools hold cases."""

import json
from pathlib import Path

import pytest

from workbench.cases.checks import passes
from workbench.cases.reading import read_cases
from workbench.errors import WorkbenchError
from workbench.quality import read_calibration

FILES = Path(__file__).with_name("files")


@pytest.fixture
def read(tmp_path):
    def read(content, name="cases.jsonl"):
        (path := tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        [case], columns = read_cases(path, 10**6)
        return case, columns

    return read


def test_an_instruction_is_part_of_the_prompt_in_eval_and_in_calibration():
    [case], columns = read_cases(path := FILES / "instruction-dropped.jsonl", 10**6)
    assert case.prompt == "Translate into French.\n\nGood morning"
    assert (columns.prompt, columns.expected, columns.unused) == (("instruction", "input"), ("output",), ())
    assert read_calibration(path).cases == [case]


def test_rows_of_text_calibrate_as_texts():
    assert (
        read_calibration(FILES / "calibration-text.jsonl").texts == ["The café opens at nine.\nIt shuts at five."] * 2
    )


def test_any_accepted_answer_passes_and_a_list_under_expected_stays_one_answer(read):
    [case], _ = read_cases(FILES / "list-of-answers.jsonl", 10**6)
    assert [passes(case, text) for text in ("The capital of France is Paris.", "Paris", "Lyon")] == [True, True, False]
    case, _ = read({"prompt": "Names?", "expected": ["a", "b"]})
    assert [passes(case, text) for text in ('["a", "b"]', "a")] == [True, False]


def test_the_ground_truth_wins_over_an_answer_and_two_of_a_kind_are_refused(read):
    [case], columns = read_cases(FILES / "two-answer-columns.csv", 10**6)
    assert case.expected == "The capital of France is Paris."
    assert str(columns.describe()).endswith("from: ground_truth. Not used: answer.")
    with pytest.raises(WorkbenchError, match="output, label could each be the answer"):
        read("prompt,output,label\nQ,yes,1", "cases.csv")


@pytest.mark.parametrize(
    ("row", "turns"),
    [
        ({"instruction": "I", "input": "", "output": "A", "text": "I A", "history": [["h", "r"]]}, ["h", "r", "I"]),
        ({"instruction": "I", "context": "C", "response": "A"}, ["I\n\nC"]),
        ({"question": "Q", "context": "C", "answers": {"text": ["A", "B"]}}, ["C\n\nQ"]),
        ({"user_input": "Q", "retrieved_contexts": ["C", "D"], "response": "no", "reference": "A"}, ["C\n\nD\n\nQ"]),
        (
            {
                "conversations": [
                    {"from": who, "value": text} for who, text in [("system", "S"), ("human", "Q"), ("gpt", "A")]
                ]
            },
            ["S", "Q"],
        ),
        ({"vars": {"topic": "Q"}, "assert": [{"type": "equals", "value": "A"}]}, ["Q"]),
    ],
)
def test_the_usual_shapes(read, row, turns):
    case, _ = read(row)
    assert ([turn.content for turn in case.messages], case.expected) == (turns, "A")


def test_promptfoos_assertions_mean_what_they_mean_there(read):
    config = "prompts: ['Say {{a}} in {{ b }}']\ntests:\n- vars: {a: no, b: French}\n  assert:\n"
    case, _ = read(config + "  - {type: icontains, value: NON}\n  - {type: starts-with, value: 'C.'}", "tests.yaml")
    assert case.prompt == "Say no in French"
    assert [passes(case, text) for text in ("C. non", "Cx non", "C. oui")] == [True, False, False]
    case, _ = read('topic,__expected\nQ,"contains-any: a, b"', "tests.csv")
    assert [passes(case, text) for text in ("xb", "x")] == [True, False]
    assert read("question,__expected\nQ,note: hi", "tests.csv")[0].expected == "note: hi"
    with pytest.raises(WorkbenchError, match="'llm-rubric' cannot be checked"):
        read("question,__expected\nQ,llm-rubric: is kind", "tests.csv")


def test_no_regular_expression_and_no_nesting_can_hang_or_lose_an_evaluation(read):
    case, _ = read({"prompt": "Q", "expected": r"^(\w+\s?)+$", "check": "regex"})
    assert not passes(case, "The capital of France is Paris and it is large.")
    case, _ = read({"prompt": "Q", "expected": "^(a|aa)+$", "check": "regex"})
    with pytest.raises(WorkbenchError, match="over a second"):
        passes(case, "a" * 80 + "!")
    deep = "[" * 600 + "]" * 600
    for expected in (deep, json.dumps(deep)):
        with pytest.raises(WorkbenchError, match="64 levels"):
            read(f'{{"prompt": "Q", "expected": {expected}}}')
