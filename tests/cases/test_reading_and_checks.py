"""Files of cases as people save them, and what each check lets through."""

import csv
import io
import json

import pytest
from msgspec.structs import replace

from workbench.cases.checks import passes
from workbench.cases.reading import holds_cases, read_cases
from workbench.cases.task import Task
from workbench.errors import LimitError, WorkbenchError
from workbench.prompts.messages import Tool, ToolCall, Turn
from workbench.quality.samples import SAMPLE_PASSAGE

LIMIT = 10**7
TOOLS = Task(tools=(Tool("weather"), Tool("clock")))
ROWS = [
    ("Capital of France?", "Paris"),
    ('Say "hi", twice;\nthen stop', "hi, hi"),
    ("=1+1 温度", {"intent": "set", "target": [17, True]}),
]


@pytest.fixture
def read(tmp_path):
    def read(text, name="cases.jsonl", **options):
        (tmp_path / name).write_bytes((text if isinstance(text, str) else json.dumps(text)).encode())
        return read_cases(tmp_path / name, LIMIT, replace(options.pop("task", Task()), **options)).cases

    return read


def table(header=("prompt", "expected"), **dialect):
    text = io.StringIO()
    cells = [(prompt, expected if isinstance(expected, str) else json.dumps(expected)) for prompt, expected in ROWS]
    csv.writer(text, **dialect).writerows([header, *cells])
    return text.getvalue()


OBJECTS = [{"prompt": prompt, "expected": expected} for prompt, expected in ROWS]
SAVED = {
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "array.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"about": "a test", "cases": OBJECTS}, indent=2),
    "plain.csv": table(),
    "excel.CSV": "\ufeffsep=;\r\n" + table((" Prompt ", "Expected answer"), delimiter=";") + ";\r\n;\r\n",
    "titled.csv": "Prompt,\n,\n" + table(("Question", "ANSWER"), quoting=csv.QUOTE_ALL),
    "tabs.tsv": table(delimiter="\t"),
    "no-suffix": table(("text", "label")),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_cases(name, read, tmp_path):
    cases = read(SAVED[name], name)
    assert [(case.prompt, case.expected) for case in cases] == ROWS
    assert [case.check for case in cases] == ["exact", "exact", "json"]
    assert holds_cases(tmp_path / name, LIMIT)


def test_prose_and_other_json_are_not_taken_for_cases(tmp_path):
    assert not holds_cases(SAMPLE_PASSAGE, LIMIT)
    for text in ('{"text": "A passage."}', "A quiz.\nquestion, answer\n", '{"broken', ""):
        (tmp_path / "text.txt").write_text(text)
        assert not holds_cases(tmp_path / "text.txt", LIMIT)


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        ({"expected": "Paris"}, [" Paris\n"], ["paris", "Paris.", ""]),
        ({"expected": "café"}, ["cafe\u0301"], ["cafe"]),
        ({"expected": "TRUE", "check": "json"}, ["true"], ["false", "1"]),
        ({"expected": "True", "schema": {"enum": ["True", "False"]}}, ['"True"'], ['"False"']),
        ({"expected": 0}, ["0", "0.0"], ["false", "", "00"]),
        ({"expected": "Paris", "check": "Contains"}, ["It is Paris."], ["Lyon"]),
        ({"expected": ["salt", "egg"], "check": "contains"}, ["egg and salt"], ["salt"]),
        ({"expected": r"^\d{4}$", "check": "regex"}, ["1789\n"], ["in 1789"]),
        (
            {"expected": {"a": 1, "b": [True, None]}},
            ['{"b":[true,null], "a":1.0}', '```json\n{"a":1,"b":[true,null]}\n```'],
            [
                '{"a":true,"b":[true,null]}',
                '{"a":1,"b":[1,null]}',
                '{"a":"1","b":[true,null]}',
                '{"a":1}',
                "{",
                "[" * 9999,
            ],
        ),
        ({"expected": {"a": 1}}, ['{"a":1}'], ['{"a":1,"b":2}', 'Sure: {"a":1}']),
        ({"expected": "yes", "schema": {"enum": ["yes", "no"]}}, ['"yes"'], ['"no"']),
        ({"expected": "17", "schema": {"type": ["string", "integer"]}}, ['"17"', "17"], ["18"]),
        ({"expected": {"a": None}, "check": "fields"}, ['{"a":null,"b":2}'], ["{}", "null", "[]"]),
        (
            {"expected": {"a": {"x": 1, "y": 2}, "b": 3, "c": 4}, "fields": "a.x, b"},
            ['{"a":{"x":1},"b":3,"c":0}'],
            ['{"a":1,"b":3}', '{"a":{"x":1},"b":4}'],
        ),
    ],
)
def test_what_a_check_lets_through(case, right, wrong, read):
    [case] = read({"prompt": "?", **case})
    assert [answer for answer in (*right, *wrong) if passes(case, answer)] == right


def test_letter_case_can_be_ignored(read):
    for case, answer in (
        ({"expected": "Straße"}, "STRASSE"),
        ({"expected": {"city": "Oslo"}}, '{"city": "oslo"}'),
        ({"expected": "^yes", "check": "regex"}, "Yes."),
    ):
        [case] = read({"prompt": "?", **case})
        assert (passes(case, answer), passes(case, answer, ignore_case=True)) == (False, True)


def test_the_tool_check(read):
    oslo, rome, clock = (
        ToolCall("weather", '{"city":"Oslo"}'),
        ToolCall("weather", '{"city":"Rome"}'),
        ToolCall("clock", ""),
    )
    replies = [[], [oslo], [rome], [clock], [oslo, rome], [rome, oslo]]
    call = {"name": "weather", "arguments": {"city": "Oslo"}}
    for expected, right in (
        (call, [[oslo]]),
        (json.dumps(call), [[oslo]]),
        ({"tool_calls": [oslo.to_message()]}, [[oslo]]),
        ("weather", [[oslo], [rome]]),
        ({"name": "clock", "arguments": {}}, [[clock]]),
        ([{"name": "weather"}, call], [[oslo, rome], [rome, oslo]]),
        (None, [[]]),
    ):
        [case] = read({"prompt": "?", "expected": expected}, task=TOOLS)
        assert [calls for calls in replies if passes(case, "", calls)] == right


def test_a_conversation_may_end_with_its_expected_answer(read):
    messages = [{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "4"}]
    [case] = read({"system": "Be brief.", "messages": messages})
    assert (case.messages, case.expected) == ((Turn("system", "Be brief."), Turn("user", "2+2?")), "4")


@pytest.mark.parametrize(
    ("text", "name", "said"),
    [
        ("", "a.jsonl", "holds no cases"),
        (
            '{"prompt": "a", "expected": "b"}\n\n{"prompt": "c"}',
            "a.jsonl",
            "Case 2 of a.jsonl, at line 3: It has no exp",
        ),
        ('{"prompt": "a", "expected": "b"}\n{"prompt": ', "a.jsonl", "Line 2"),
        ("prompt,expected\n,b", "a.csv", "no prompt"),
        ("prompt,expected\na", "a.csv", "no expected answer"),
        ("prompt,expected\nhello, you,b", "a.csv", "more cells than the header"),
        ("prompt,expected\na,{'x': 1}", "a.csv", "not valid JSON"),
        ("prompt,expected,check\na,(,regex", "a.csv", "regular expression is not valid"),
        ("prompt,expected,check\na,b,fuzzy", "a.csv", "no check called 'fuzzy'"),
        ("prompt,expected,check\na,b,tool", "a.csv", "no tools.*--tools"),
        ('prompt;expected;fields\na;{"x": 1};y', "a.csv", "no field 'y'"),
        ("a,b\nc,d", "a.csv", "no columns called 'prompt' and 'expected'"),
        ('{"prompt": "a", "expected": {"name": "x"}, "tools": [{"name": "y"}]}', "a.json", "not among the tools"),
    ],
)
def test_a_mistake_is_named(text, name, said, read):
    with pytest.raises(WorkbenchError, match=said):
        read(text, name)


def test_an_option_replaces_the_files_system_prompt_but_not_a_cases_own(read):
    cases = [{"prompt": "a", "expected": "b"}, {"system": "own", "prompt": "c", "expected": "d"}]
    for task, systems in ((Task(), ["file", "own"]), (Task(system="option"), ["option", "own"])):
        requests = map(task.request, read({"system": "file", "cases": cases}, task=task))
        assert [request.messages[0].content for request in requests] == systems


def test_too_many_cases_are_refused(read):
    with pytest.raises(LimitError, match="over 10,000 cases"):
        read("prompt,expected\n" + "a,b\n" * 10_001, "many.csv")


def test_a_no_break_space_in_an_expected_answer_is_a_space(read):
    (case,) = read("```csv\nprompt,expected\nWhere?,New\xa0York\n```", "pasted")
    assert passes(case, "New York") and not passes(case, "NewYork")
