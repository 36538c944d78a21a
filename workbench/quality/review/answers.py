"""The operator's right answers to visitors' questions, as a file of cases that `eval`, `index` and `train` read."""

import fcntl
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from workbench.cases.checks import prepare_expected, usual_check
from workbench.core.staging import naming_failures, write_output
from workbench.core.tables import Cell, Table
from workbench.core.text import clean_text, read_text
from workbench.errors import WorkbenchError
from workbench.quality.review.grouping import Group, Wording
from workbench.settings import Settings

Kind = Literal["contains", "whole", "declines"]
Row = dict[str, Any]


class AnswerFile:
    """It grows from one review to the next. A question that is answered again keeps only its latest answer."""

    def __init__(self, settings: Settings) -> None:
        self.path = settings.data.absolute() / "visitors-cases.jsonl"
        self._limit = settings.limits.request_bytes

    def read(self) -> dict[str, Row]:
        """By the `text` of their wordings."""
        text = read_text(self.path, self._limit) if self.path.exists() else ""
        try:
            rows = [json.loads(line) for line in text.split("\n") if line.strip()]
            return {_wording_in(row).text: row for row in rows}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise WorkbenchError(
                "{path} was edited, and a line of it is no longer a case. Mend it, or move the file away.",
                path=str(self.path),
            ) from error

    def add(self, wordings: Sequence[Wording], kind: Kind, answer: str) -> None:
        if not wordings:
            raise WorkbenchError("Tick at least one question.")
        expectation = _expectation(kind, clean_text(answer).strip())
        with self._changing() as rows:
            for wording in wordings:
                history = {"history": _history_of(wording)} if wording.after else {}
                rows[wording.text] = {"prompt": wording.question, **expectation, **history}

    def remove(self, wordings: Sequence[Wording]) -> None:
        with self._changing() as rows:
            for wording in wordings:
                rows.pop(wording.text, None)

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Row]]:
        """Under a lock, since two tabs may save at once."""
        with naming_failures(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.with_name(f".{self.path.stem}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield (rows := self.read())
                write_output(self.path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows.values()))


def table_to_fill_in(groups: Sequence[Group]) -> Table:
    """Its `check` makes a row that is left empty an error, and not a question that should be declined."""
    rows: list[list[Cell]] = [
        [number, one.times, one.question, "", "contains", one.answer, json.dumps(_history_of(one), ensure_ascii=False)]
        for number, group in enumerate(groups, 1)
        for one in group.wordings
    ]
    return Table(["group", "times", "prompt", "expected", "check", "kiosk_said", "history"], rows)


def _expectation(kind: Kind, answer: str) -> Row:
    if kind == "declines":
        return {"expected": ""}
    if not answer:
        raise WorkbenchError("Type the right answer, or choose that it should decline.")
    if kind == "contains":
        return {"expected": [line.strip() for line in answer.splitlines() if line.strip()], "check": "contains"}
    check = usual_check(answer, fields=(), tool_names=(), has_schema=False)
    return {"expected": prepare_expected(answer, check, (), ())}


def _history_of(wording: Wording) -> list[list[str]]:
    return [[wording.after, ""]] if wording.after else []


def _wording_in(row: Row) -> Wording:
    return Wording(row["prompt"], row["history"][-1][0] if row.get("history") else "", 0, "")
