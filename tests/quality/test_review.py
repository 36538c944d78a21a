"""From a kiosk's log to groups of questions, and from those to cases."""

import json

import numpy as np
import pytest

from workbench.cases.checks import passes
from workbench.cases.reading import read_cases
from workbench.chat.conversation import Conversation, Entry
from workbench.chat.question_log import QuestionLog
from workbench.cli.main import run
from workbench.engines.events import Verdict
from workbench.errors import WorkbenchError
from workbench.quality.review.answers import AnswerFile
from workbench.quality.review.grouping import Wording, grouped
from workbench.settings import MB, Settings

PARKING = [
    "Where can I park my car?",
    "where can I park my car",
    "Is there a car park?",
    "Do you have parking for cars?",
]
WIFI = ["What is the wifi password?", "How do I get on the wifi?"]


def write_log(folder):
    log = QuestionLog(Settings(data_dir=str(folder)))

    def ask(key, *questions, declined=False):
        asked = Conversation(messages=tuple(Entry("user", question) for question in questions))
        log.add(key, asked, Entry("assistant", "Ask at the desk.", verdict=Verdict(declined=declined)))

    ask("follow-up", "When do you open?", "And on Sunday?", declined=True)
    for question in WIFI:
        ask(question, question)
        log.rate(question, helped=False)
    for question in PARKING:
        ask(question, "Hello", question, declined=True)
    ask("answered", "How many books may I borrow?")
    log.rate("answered", helped=True)
    return log.path


@pytest.mark.slow
def test_a_real_embedder_groups_what_went_badly_with_the_commonest_first(tmp_path, capsys):
    log, table = str(write_log(tmp_path)), tmp_path / "cases.csv"
    assert run(["questions", log, log, f"--csv={table}", "--json"]) == 0
    review = json.loads(capsys.readouterr().out)
    assert [review[name] for name in ("asked", "declined", "helpful", "unhelpful")] == [8, 5, 1, 2]
    groups = [(one["times"], [each["question"] for each in one["wordings"]]) for one in review["groups"]]
    assert groups == [(4, [PARKING[0], *PARKING[2:]]), (2, WIFI), (1, ["And on Sunday?"])]

    with pytest.raises(WorkbenchError, match="no expected answer"):
        read_cases(table, MB)
    table.write_text(table.read_text().replace(",,contains", ",behind,contains"))
    cases = read_cases(table, MB).cases
    assert [(len(case.messages), case.expected) for case in cases] == [(1, ["behind"])] * 5 + [(3, ["behind"])]
    assert run(["questions", log, f"--csv={table}"]) == 2


def test_neighbours_do_not_chain_into_one_group():
    angles = np.radians([0, 40, 80, 120, 160])
    wordings = [Wording(str(number), "", times, "") for number, times in enumerate([9, 1, 1, 1, 1])]
    groups = grouped(wordings, np.stack([np.cos(angles), np.sin(angles)], axis=1))
    assert [[one.question for one in group.wordings] for group in groups] == [["0", "1", "2"], ["3", "4"]]


def test_answers_become_cases_and_the_latest_one_stands(tmp_path):
    answers = AnswerFile(Settings(data_dir=str(tmp_path)))
    fee, booking, joke = (Wording(question, "", 1, "") for question in ("Fee?", "Book the studio", "=joke()"))
    answers.add([fee, booking, joke], "contains", "old")
    answers.add([fee], "contains", "20 cents\n a page ")
    answers.add([booking], "whole", '{"room": "studio"}')
    answers.add([joke], "declines", "left in the box")
    for kind, mistake in (("whole", '{"room": '), ("contains", " ")):
        with pytest.raises(WorkbenchError):
            answers.add([fee], kind, mistake)
    first, second, third = read_cases(answers.path, MB).cases
    assert passes(first, "It is 20 cents a page.") and not passes(first, "20 cents")
    assert passes(second, '{ "room":"studio" }')
    assert (third.prompt, third.check) == ("=joke()", "declines")
