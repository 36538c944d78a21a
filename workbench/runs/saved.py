"""A saved run, and its file: one JSON document, which docs/eval.md describes."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.runs.outcome import Outcome, Section

VERSION = 1


class HashedFile(msgspec.Struct, frozen=True):
    given_as: str
    """The model's reference, or the name of the input, such as "cases"."""
    name: str
    bytes: int
    sha256: str


class _Versioned(msgspec.Struct):
    version: Any = None


class _Headline(msgspec.Struct, frozen=True):
    headline: Message


class RunSummary(msgspec.Struct, frozen=True, kw_only=True):
    """What a list of runs shows."""

    id: str
    kind: str
    created: datetime
    models: Sequence[str]
    outcome: _Headline


class SavedRun(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    id: str
    kind: str
    """The command that makes such a run: eval, compare, bench or tune."""
    created: datetime
    models: Sequence[str]
    inputs: Mapping[str, Any]
    files: Sequence[HashedFile]
    settings: Mapping[str, Any]
    machine: Mapping[str, Any]
    result: Mapping[str, Any]
    """What the command prints as JSON."""
    outcome: Outcome

    def judged(self, outcome: Outcome, result: Mapping[str, Any]) -> "SavedRun":
        """The same measurements with this ranking, such as that under another budget."""
        outcome = msgspec.structs.replace(outcome, best=outcome.best and lasting(outcome.best))
        return msgspec.structs.replace(self, outcome=outcome, result=result)

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(as_plain(self)))


def lasting(ref: str) -> str:
    """A path that still leads there when the run is opened from another folder."""
    return os.path.abspath(ref) if os.path.exists(ref) else ref  # noqa: PTH100, PTH110 - they never raise on odd text


def as_plain(value: object) -> Any:
    """As JSON's own types. A sentence keeps its template, so that the page can translate it when it is read again."""
    return msgspec.to_builtins(value, enc_hook=_written, str_keys=True)


def from_plain(document: Any) -> SavedRun:
    """Raises ValueError if it is no run."""
    _check_version(document.get("version") if isinstance(document, dict) else None)
    run = msgspec.convert(document, SavedRun, dec_hook=lambda _, sentence: _message(sentence))
    _check_shape(run)
    sections = [_with_messages(section) for section in run.outcome.sections]
    return msgspec.structs.replace(run, outcome=msgspec.structs.replace(run.outcome, sections=sections))


def read_summary(content: bytes) -> RunSummary:
    """Raises ValueError if it is no run. The answers, which are most of a large file, are passed over."""
    _check_version(msgspec.json.decode(content, type=_Versioned).version)
    summary = msgspec.json.decode(content, type=RunSummary, dec_hook=lambda _, sentence: _message(sentence))
    _check_date(summary.created)
    return summary


def _check_version(version: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise WorkbenchError("A later release saved it, in format {version}. Upgrade to open it.", version=version)


def _check_date(created: datetime) -> None:
    if not 1971 <= created.year <= 9998:  # beyond these, converting to the local time can overflow
        raise ValueError("its date is out of range")


def _check_shape(run: SavedRun) -> None:
    """What showing a run relies on, and its types do not say."""
    _check_date(run.created)
    if not run.outcome.sections:
        raise ValueError("it has no table")
    for section in run.outcome.sections:
        rows = [row for row in (section.header, *section.rows, *section.marks) if row or row is not section.header]
        if len(set(map(len, rows))) > 1:
            raise ValueError("a row has a cell too few or too many")
        if any(isinstance(cell, list) for row in rows for cell in row):
            raise ValueError("a cell holds a list")


def _written(value: object) -> Any:
    if isinstance(value, Message):
        return {"text": str(value), "template": value.template, "values": dict(value.values)}
    return value.item() if hasattr(value, "item") else str(value)  # numpy's numbers, and paths


def _message(sentence: Any) -> Message:
    if not (isinstance(sentence, dict) and isinstance(sentence.get("text"), str)):
        raise ValueError("expected a sentence")
    try:
        values = {name: _message(one) if isinstance(one, dict) else one for name, one in sentence["values"].items()}
        message = Message(sentence["template"], **values)
        if str(message) == sentence["text"]:
            return message
    except (AttributeError, LookupError, TypeError, ValueError):
        pass  # JSON cannot hold every value, such as NaN
    return Message("{text}", text=sentence["text"])


def _with_messages(section: Section) -> Section:
    def cells(row: Sequence[Any]) -> list[Any]:
        return [_message(cell) if isinstance(cell, dict) else cell for cell in row]

    return msgspec.structs.replace(section, header=cells(section.header), rows=list(map(cells, section.rows)))
