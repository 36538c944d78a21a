"""The questions that were declined or did not help, grouped by meaning, with the commonest first."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench.chat.question_log import Question, read_log
from workbench.core.formatting import format_bytes
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.documents.follow_ups import earlier_question
from workbench.documents.store import Vector
from workbench.documents.words import is_mostly_english
from workbench.engines.documents.opening import TextEmbedder
from workbench.engines.documents.parts import prepare_part
from workbench.errors import LimitError, WorkbenchError
from workbench.indexing.building import ENGLISH_MODELS, MULTILINGUAL_MODELS
from workbench.messages import Message
from workbench.settings import Settings, load_settings

MAX_WORDINGS = 5_000
_SAME_MEANING_COSINE = 0.6
_TEXTS_AT_ONCE = 32


class Wording(NamedTuple):
    question: str
    after: str
    """The question before, if this one makes sense only after it."""
    times: int
    answer: str
    """The kiosk's latest."""

    @property
    def text(self) -> str:
        return f"{self.after} → {self.question}" if self.after else self.question


class Group(NamedTuple):
    wordings: list[Wording]
    """The commonest first."""

    @property
    def times(self) -> int:
        return sum(wording.times for wording in self.wordings)


@dataclass(frozen=True)
class Review:
    asked: int
    declined: int
    helpful: int
    unhelpful: int
    groups: list[Group]
    warnings: list[Message]

    def figures(self) -> list[tuple[Message, int]]:
        return [
            (Message("Asked"), self.asked),
            (Message("Declined"), self.declined),
            (Message("Helped"), self.helpful),
            (Message("Did not help"), self.unhelpful),
        ]

    def to_dict(self) -> dict[str, object]:
        groups = [{"times": one.times, "wordings": [each._asdict() for each in one.wordings]} for one in self.groups]
        return vars(self) | {"groups": groups, "warnings": list(map(str, self.warnings))}


def review_logs(
    paths: Sequence[str | Path], settings: Settings | None = None, progress: OnProgress = no_progress
) -> Review:
    """A question that is in several copies of a log counts once."""
    settings = settings or load_settings()
    questions, warnings = _read_all(list(map(Path, paths)), settings.limits.request_bytes)
    wordings = _wordings_of([one for one in questions if one.declined or one.failed or one.helped is False])
    if len(wordings) > MAX_WORDINGS:
        warnings.append(Message("Only the {limit:,} commonest wordings are shown.", limit=MAX_WORDINGS))
        wordings = wordings[:MAX_WORDINGS]
    return Review(
        asked=len(questions),
        declined=sum(one.declined for one in questions),
        helpful=sum(one.helped is True for one in questions),
        unhelpful=sum(one.helped is False for one in questions),
        groups=grouped(wordings, _vectors_of(wordings, settings, progress)) if wordings else [],
        warnings=warnings,
    )


def grouped(wordings: Sequence[Wording], vectors: Vector) -> list[Group]:
    """Each group is the wording with the most askings near it, and those near it. So topics do not chain together."""
    near, times = vectors @ vectors.T >= _SAME_MEANING_COSINE, np.array([wording.times for wording in wordings])
    np.fill_diagonal(near, True)
    support = np.array([times[row].sum() for row in near])
    left, groups = np.ones(len(wordings), bool), []
    while left.any():
        members = np.flatnonzero(near[np.argmax(support * left)] & left).tolist()
        groups.append(Group([wordings[member] for member in members]))
        left[members] = False
        for member in members:
            support -= near[member] * times[member]
    return groups


def _read_all(paths: Sequence[Path], limit: int) -> tuple[list[Question], list[Message]]:
    questions: dict[str, Question] = {}
    warnings = []
    for path in paths:
        try:
            with path.open("rb") as file:
                content = file.read(limit + 1)
        except OSError as error:
            raise WorkbenchError("Cannot read {name}: {reason}.", name=path.name, reason=error.strerror) from error
        if len(content) > limit:
            raise LimitError(
                "{name} is over the limit of {limit}. Use a part of it.", name=path.name, limit=format_bytes(limit)
            )
        log = read_log(content, path.name)
        # A tap may have come after an earlier copy was made.
        questions |= {one.id: one for one in log.questions if one.helped is not None or one.id not in questions}
        if log.damaged_lines:
            warnings.append(
                Message("Lines of {name} that could not be read: {count:,}.", name=path.name, count=log.damaged_lines)
            )
    return sorted(questions.values(), key=lambda one: one.day), warnings


def _wordings_of(questions: Sequence[Question]) -> list[Wording]:
    """The commonest first. Capitals, spaces and the closing mark make no difference."""
    found: dict[str, Wording] = {}
    for one in questions:
        after = (one.after and earlier_question([one.after, one.question])) or ""
        wording = Wording(one.question, after, 0, one.answer)
        key = " ".join(wording.text.casefold().split()).rstrip("?.!？。！ ")
        first = found.get(key, wording)
        found[key] = first._replace(times=first.times + 1, answer=one.answer)
    return sorted(found.values(), key=lambda wording: -wording.times)


def _vectors_of(wordings: Sequence[Wording], settings: Settings, progress: OnProgress) -> Vector:
    texts = [f"{wording.after} {wording.question}" for wording in wordings]
    models = ENGLISH_MODELS if is_mostly_english(texts) else MULTILINGUAL_MODELS
    vectors = []
    with ExitStack() as stack:
        embedder = TextEmbedder(prepare_part("embedder", models["embedder"], settings, progress), stack, progress)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            progress(Progress(Message("Grouping the questions by meaning"), start, len(texts)))
            vectors.append(embedder.passages(texts[start : start + _TEXTS_AT_ONCE]))
    return np.concatenate(vectors)
