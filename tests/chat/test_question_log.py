"""The kiosk's log of questions: what it holds, its bounds, and who can reach it."""

import json
import secrets
from datetime import date, timedelta

import httpx
import pytest

from tests.engines.scripted_engine import plug_in
from workbench.chat.conversation import Conversation, Entry
from workbench.chat.question_log import QuestionLog, read_log
from workbench.engines.events import Verdict
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Picture
from workbench.settings import Settings

ANSWER = Entry("assistant", "Ask at the desk.", model="guide", verdict=Verdict(declined=True))


def asking(*questions):
    return Conversation(messages=tuple(Entry("user", question) for question in questions))


def kept(log):
    return read_log(log.path.read_bytes(), "log").questions


@pytest.fixture
def log(tmp_path):
    return QuestionLog(Settings(profile="kiosk", data_dir=str(tmp_path), keep_questions_days=30), max_bytes=4_000)


def test_it_keeps_text_only_for_the_owner_and_the_last_tap_wins(log):
    shown = Entry("user", "And on Sunday?", pictures=(Picture(b"private face"),))
    log.add("key", asking("When do you open?").plus(shown), ANSWER)
    assert log.rate("key", helped=True)
    assert log.rate("key", helped=False)
    assert not log.rate("another key", helped=False)
    heading, *_, last = map(json.loads, log.path.read_text().splitlines())
    assert heading == {"format": "workbench-questions", "version": 1}
    assert last == {
        "id": last["id"],
        "day": date.today().isoformat(),
        "question": "And on Sunday?",
        "after": "When do you open?",
        "answer": "Ask at the desk.",
        "model": "guide",
        "declined": True,
        "helped": False,
    }
    assert [question.helped for question in kept(log)] == [False]
    assert log.path.stat().st_mode & 0o777 == 0o600


def test_the_oldest_go_when_it_is_full(log):
    for number in range(100):
        log.add(str(number), asking(f"Question {number}"), ANSWER)
        assert log.path.stat().st_size <= 4_000
    numbers = [int(question.question.split()[1]) for question in kept(log)]
    assert numbers == list(range(100 - len(numbers), 100))
    assert len(numbers) > 10
    assert log.path.stat().st_mode & 0o777 == 0o600


def test_a_question_expires_and_a_tap_does_not_bring_it_back(log):
    log.add("key", asking("Is my card lost?"), ANSWER)
    log.sweep(date.today() + timedelta(days=29))
    assert len(kept(log)) == 1
    log.sweep(date.today() + timedelta(days=30))
    assert not log.rate("key", helped=True)
    assert b"card" not in log.path.read_bytes()


def test_a_power_cut_costs_only_the_line_that_was_being_written(log):
    log.add("1", asking("First"), ANSWER)
    log.add("2", asking("Second"), ANSWER)
    log.path.write_bytes(log.path.read_bytes()[:-20])
    log.add("3", asking("Third"), ANSWER)
    questions, damaged = read_log(log.path.read_bytes(), "log")
    assert ([question.question for question in questions], damaged) == (["First", "Third"], 1)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b'{"format": "workbench-questions", "version": 2}', "newer release"), (b"prompt,expected", "not a kiosk's log")],
)
def test_other_files_are_refused(content, reason):
    with pytest.raises(WorkbenchError, match=reason):
        read_log(content, "log")


@pytest.mark.slow
@pytest.mark.parametrize("keeps", [True, False])
def test_a_kiosk_keeps_questions_only_when_told_and_never_serves_them(serve, tmp_path, keeps):
    settings = {"profile": "kiosk", "data_dir": str(tmp_path), "language": "en"} | (
        {"keep_questions": True} if keeps else {}
    )
    headers, path = {"Reply-Key": secrets.token_hex(16)}, tmp_path / "questions.jsonl"
    with serve(tabs=["chat"], **settings) as server, httpx.Client(base_url=server.url, headers=headers) as web:
        plug_in(server.chat)
        frame = web.post("/page/en/chat/reply", json=[{"role": "user", "content": "say:At nine"}]).json()
        while not frame["ended"]:
            frame = web.get("/page/en/chat/reply?wait=true").json()
        tap = web.post("/page/en/chat/helped", content='{"helped": false}')  # with no type, as the page sends it
        assert "At nine" not in web.get(f"/gradio_api/file={path}").text
    assert (tap.is_success, path.exists()) == (keeps, keeps)
    if keeps:
        assert tap.json() == {"kept": True}
        [question] = read_log(path.read_bytes(), "log").questions
        assert (question.question, question.answer, question.helped) == ("say:At nine", "At nine", False)
