"""What goes from a saved evaluation to Chat and into a bundle, and what two evaluations show side by side."""

import json

import pytest

from workbench.cases.reading import EXAMPLE_CASES, read_cases
from workbench.cases.task import Case, Task
from workbench.chat.conversation import Conversation, read_conversation
from workbench.prompts.messages import Tool, Turn
from workbench.quality.budget import NO_BUDGET
from workbench.quality.evaluation.result import CaseResult, Evaluation, ModelResult
from workbench.quality.evaluation.saving import record_evaluation
from workbench.quality.shipping import bundle_settings, engine_warnings, scored_task, task_remarks
from workbench.runs import pairs
from workbench.settings import Settings


def case(prompt, system=None):
    turns = (Turn("system", system), Turn("user", prompt)) if system else (Turn("user", prompt),)
    return Case(messages=turns, expected="yes", check="exact")


def scored(cases, passing=(), name="m", settings=None, **task):
    results = [CaseResult(answer="yes" if n in passing else "no", passed=n in passing) for n in range(len(cases))]
    model = ModelResult(ref=f"http://127.0.0.1:9#{name}", name=name, cases=results)
    evaluation = Evaluation(task=Task(**task), cases=cases, models=[model])
    return record_evaluation(evaluation, NO_BUDGET, settings or Settings(), {})


def test_the_system_prompt_and_schema_of_a_file_of_cases_go_along(tmp_path):
    runs, document = [scored(read_cases(EXAMPLE_CASES, 10**6).cases)], json.loads(EXAMPLE_CASES.read_bytes())
    settings = bundle_settings(runs, Settings(reply_regex="a+"), tmp_path)
    assert (settings.system_prompt, settings.temperature, settings.reply_regex) == (document["system"], 0, None)
    assert json.loads((tmp_path / "schema.json").read_text()) == document["schema"]
    assert Conversation.of_task(scored_task(runs)[0]).read_format().schema == document["schema"]


def test_chat_takes_the_tools_and_the_reasoning_switch():
    tools = (Tool("add", parameters={"type": "object"}),)
    runs = [scored([case("1")], tools=tools, thinking=False)]
    conversation = read_conversation(Conversation.of_task(scored_task(runs)[0]).to_json())
    assert (conversation.read_tools(), conversation.options.thinking) == (tools, False)
    assert "A bundle holds none" in " ".join(map(str, task_remarks(runs)))


@pytest.mark.parametrize(
    ("cases", "task", "words"),
    [
        ([case("1")], {"examples": (Turn("user", "2"), Turn("assistant", "no"))}, "The examples do not go along"),
        ([case("1", "Be brief."), case("2", "Be kind.")], {}, "differed between the cases"),
    ],
)
def test_what_does_not_go_along_is_named(cases, task, words):
    (remark,) = task_remarks(runs := [scored(cases, **task)])
    assert words in str(remark) and not scored_task(runs)[0].system


def test_bare_prompts_leave_chat_as_it_is():
    assert scored_task([scored([case("1")])]) == (None, False)


def test_other_engine_settings_than_were_measured_are_named():
    run = scored([case("1")], settings=Settings(context=512, threads=3))
    assert not list(engine_warnings([run], Settings(context=512)))
    (warning,) = engine_warnings([run], Settings())
    assert "measured with context: 512, and the bundle has Chat's context: 4096." in str(warning)


def test_two_runs_show_the_cases_that_changed_and_whether_that_is_noise():
    cases = [case(str(number)) for number in range(10)]
    first = scored(cases, passing=[0, 9])
    (few,) = pairs.changed_answers(first, scored(cases[:3], passing=[1]))
    assert few.rows == [["1", "yes", "no", "yes"], ["0", "yes", "yes", "no"]]
    assert few.marks == [["", "", "bad", "good"], ["", "", "good", "bad"]]
    assert str(few.caption).startswith("Of 3 cases in both runs, 1 pass only in A and 1 only in B. That could be noise")
    (many,) = pairs.changed_answers(first, scored(cases, passing=range(10), name="other"))
    # Eight tosses that all fall one way have a chance of 2/256.
    assert str(many.caption).endswith("more than noise (p = 0.0078).") and "m → other" in str(many.title)
    assert not list(pairs.changed_answers(first, scored([case("another")])))
