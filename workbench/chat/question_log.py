"""What a kiosk's visitors asked, kept for its operator to review. The log holds text only, is bounded, and expires.

The file is JSON Lines: a heading with the format's version, and then a line for each question. A tap on "Did this
help?" appends the question again, and the later line wins. So a power cut can spoil only the last line.
"""

import hashlib
import os
import threading
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import NamedTuple

import msgspec

from workbench.cases.task import spell_calls
from workbench.chat.conversation import Conversation, Entry
from workbench.core.policy import Policy
from workbench.core.staging import naming_failures, write_output
from workbench.core.text import clean_text
from workbench.errors import WorkbenchError
from workbench.settings import MB, Settings

FORMAT = "workbench-questions"
VERSION = 1
FILE_NAME = "questions.jsonl"
MAX_BYTES = 4 * MB
MAX_CHARACTERS = 1_000
_OPEN_TO_TAPS = 200


class Question(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    day: date
    """With no time of day, which could tell who asked."""
    question: str
    after: str = ""
    """The visitor's question before this one, on which a follow-up depends."""
    answer: str = ""
    model: str = ""
    declined: bool = False
    failed: bool = False
    """The model gave an error."""
    helped: bool | None = None


class _Heading(msgspec.Struct):
    format: str
    version: int


_HEADING = msgspec.json.encode(_Heading(FORMAT, VERSION)) + b"\n"


class ReadLog(NamedTuple):
    questions: list[Question]
    """The oldest first."""
    damaged_lines: int


def read_log(content: bytes, name: str) -> ReadLog:
    """Several kiosks' logs may have been joined into one file."""
    questions: dict[str, Question] = {}
    headings, damaged = [], 0
    for line in filter(bytes.strip, content.splitlines()):
        try:
            record = msgspec.json.decode(line.decode("utf-8-sig"), type=dict)
            if record.get("format") == FORMAT:
                headings.append(msgspec.convert(record, _Heading))
            else:
                question = msgspec.convert(record, Question)
                questions[question.id] = question
        except (ValueError, RecursionError, msgspec.MsgspecError):
            damaged += 1
    if any(heading.version > VERSION for heading in headings):
        raise WorkbenchError("{name} was written by a newer release. Upgrade the workbench.", name=name)
    if not (headings or questions):
        raise WorkbenchError("{name} is not a kiosk's log of questions. Give its questions.jsonl.", name=name)
    return ReadLog(list(questions.values()), damaged)


class QuestionLog:
    def __init__(self, settings: Settings, max_bytes: int = MAX_BYTES) -> None:
        self.path = settings.data / FILE_NAME
        self._lifetime, self._max_bytes = timedelta(days=settings.keep_questions_days), max_bytes
        self._recent: dict[str, Question] = {}
        self._is_kiosk = Policy(settings).is_kiosk
        self._swept_on: date | None = None
        self._lock = threading.Lock()

    def add(self, reply_key: str, asked: Conversation, reply: Entry, *, failed: bool = False) -> None:
        texts = ["", ""] + [entry.content for entry in asked.messages if entry.role == "user"]
        earlier, latest = texts[-2:]
        if not latest.strip():
            return
        question = Question(
            id=_id_of(reply_key),
            day=date.today(),
            question=_shortened(latest),
            after=_shortened(earlier),
            answer=_shortened(reply.content or spell_calls(reply.tool_calls)),
            model=reply.model,
            declined=bool(reply.verdict and reply.verdict.declined),
            failed=failed,
        )
        with self._lock:
            self._append(question)

    def rate(self, reply_key: str, *, helped: bool) -> bool:
        """False if that reply is not among the latest. Only the browser that asked knows the key."""
        with self._lock:
            question = self._recent.get(_id_of(reply_key))
            if question and question.helped != helped:
                self._append(msgspec.structs.replace(question, helped=helped))
            return question is not None

    def sweep(self, today: date | None = None) -> None:
        """Delete the questions that have expired, once a day.

        A kiosk does so even after it has stopped keeping them.
        """
        today = today or date.today()
        if today == self._swept_on or not self._is_kiosk:
            return
        with self._lock:
            self._swept_on = today
            questions = self._read()
            current = [question for question in questions if today - question.day < self._lifetime]
            if len(current) < len(questions):
                self._recent = {one.id: one for one in current if one.id in self._recent}
                self._rewrite(current)

    def _append(self, question: Question) -> None:
        line = _lines([question])
        with naming_failures(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)
            if self.path.stat().st_size + len(line) >= self._max_bytes:
                # Half goes at once, so that a full log does not wear out an SD card with a rewrite for each question.
                self._rewrite(_latest_within(self._read(), self._max_bytes // 2))
            with self.path.open("a+b") as file:
                size = file.tell()
                was_cut = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
                file.write((b"\n" if was_cut else b"" if size else _HEADING) + line)
        self._recent[question.id] = question
        if len(self._recent) > _OPEN_TO_TAPS:
            del self._recent[next(iter(self._recent))]

    def _read(self) -> list[Question]:
        # With a heading of our own, since a power cut may have left the file with nothing that can be read.
        return read_log(_HEADING + self.path.read_bytes(), FILE_NAME).questions if self.path.exists() else []

    def _rewrite(self, questions: Iterable[Question]) -> None:
        write_output(self.path, _HEADING + _lines(questions))


def _latest_within(questions: Sequence[Question], room: int) -> list[Question]:
    latest = []
    for question in reversed(questions):
        room -= len(_lines([question]))
        if room < 0:
            break
        latest.append(question)
    return latest[::-1]


def _lines(questions: Iterable[Question]) -> bytes:
    return msgspec.json.Encoder().encode_lines(questions)


def _id_of(reply_key: str) -> str:
    return hashlib.sha256(reply_key.encode()).hexdigest()[:16]


def _shortened(text: str) -> str:
    return clean_text(text.strip()[:MAX_CHARACTERS])
