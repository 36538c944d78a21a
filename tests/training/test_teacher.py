"""Growing a set, with a scripted server as the teacher."""

import json

import pytest

from tests.engines.remote.scripted import delta, scripted_server, usage
from workbench.cases.task import Case, Task
from workbench.core.progress import no_progress
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Tool, Turn
from workbench.settings import load_settings
from workbench.training.lesson import Lesson, Options
from workbench.training.teacher import with_teachers_cases


def case(prompt, expected, check="json"):
    return Case(messages=(Turn("user", prompt),), expected=expected, check=check)


TRAIN = [
    case("The oak room at nine", {"room": "oak", "hour": 9}),
    case("Elm, noon please", {"room": "elm", "hour": 12}),
]
VALIDATION = [case("Could I get the fir room at two", {"room": "fir", "hour": 14})]
TEST = [case("Reserve the yew room for five o'clock", {"room": "yew", "hour": 17})]
SOUND = [
    {"prompt": "Ash at eight", "expected": {"room": "ash", "hour": 8}},
    {"prompt": "We would like the bay room at seven in the evening", "expected": {"room": "bay", "hour": 19}},
]


@pytest.fixture
def teach(tmp_path):
    """Returns the cases that were added. `teach.asked` holds the requests."""
    with scripted_server() as server:

        def run(rows, count=5, train=TRAIN, task=None):
            def answer(exchange):
                run.asked.append(json.dumps(exchange.body))
                exchange.finish_with(delta(content=json.dumps({"rows": rows})), delta("stop"), usage(9, 2))

            server.cards, server.answer = [{"id": "large"}], answer
            plain = {"base": "", "name": "m", "size": None, "deadline": None, "seed": 0, "workspace": tmp_path}
            lesson = Lesson(task=task or Task(), train=train, validation=VALIDATION, settings=load_settings(), **plain)
            options = Options(teacher=server.url, teacher_cases=count)
            grown, _ = with_teachers_cases(lesson, TEST, options, tmp_path / "m.gguf", no_progress)
            assert grown.validation == VALIDATION
            return grown.train[len(train) :]

        run.asked = []
        yield run


def test_only_new_rows_of_the_right_form_are_kept_and_the_teacher_sees_no_held_out_case(teach, tmp_path):
    faulty = [
        {"prompt": "reserve the Yew room for five o'clock!", "expected": {"room": "yew", "hour": 17}},
        {"prompt": "The oak room at nine.", "expected": {"room": "oak", "hour": 9}},
        {"prompt": "Fig at one", "expected": {"room": "fig", "hour": "one"}},
        {"prompt": "Gum, whenever", "expected": {"room": "gum"}},
        {"prompt": " ", "expected": {"room": "box", "hour": 1}},
        "no row",
    ]
    assert teach([*faulty, *SOUND]) == [case(row["prompt"], row["expected"]) for row in SOUND]
    saved = (tmp_path / "m.teacher.jsonl").read_text().splitlines()
    assert list(map(json.loads, saved)) == [row | {"written_by": "large"} for row in SOUND]
    assert all("oak room" in body and "fir" not in body and "yew" not in body for body in teach.asked)


def test_the_users_corrections_are_taken_and_only_what_is_lacking_is_asked_for(teach, tmp_path):
    teach(SOUND[:1], count=1)
    path = tmp_path / "m.teacher.jsonl"
    path.write_text(path.read_text().replace('"hour": 8', '"hour": 20').strip())
    assert [one.expected["hour"] for one in teach(SOUND, count=1)] == [20]
    assert len(teach.asked) == 1
    assert [one.expected["hour"] for one in teach(SOUND, count=2)] == [20, 19]
    assert [one.expected["hour"] for one in teach([], count=2)] == [20, 19]


def test_a_label_or_a_tool_that_the_job_lacks_is_dropped(teach, tmp_path):
    labelled = [case(f"{word} question", label, "exact") for word, label in zip("abcd", "xxyy", strict=True)]
    rows = [{"prompt": "Something new", "expected": "x"}, {"prompt": "Another thing", "expected": "z"}]
    assert [one.prompt for one in teach(rows, train=labelled)] == ["Something new"]
    with pytest.raises(WorkbenchError, match=r"Case 1 of .*m.teacher.jsonl does not have the form"):
        teach(SOUND)
    (tmp_path / "m.teacher.jsonl").unlink()
    calls = [[{"name": name, "arguments": {}}] for name in ("ring", "shout")]
    rows = [{"prompt": "Sound the bell", "expected": calls[0]}, {"prompt": "Be loud", "expected": calls[1]}]
    task = Task(tools=(Tool("ring", "Rings", {"type": "object"}),))
    assert teach(rows, train=[case("Ring it", calls[0], "tool")], task=task) == [
        case("Sound the bell", calls[0], "tool")
    ]


def test_a_teacher_that_writes_nothing_sound_is_named(teach):
    with pytest.raises(WorkbenchError, match="large wrote no new case"):
        teach([{"prompt": "Hello", "expected": "hi"}])
