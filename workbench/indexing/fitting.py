"""Choosing the confidence below which an index declines, on the user's own questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.cases.checks import for_quotation, passes
from workbench.cases.task import Case
from workbench.core.progress import OnProgress, Progress
from workbench.documents.confidence import DEFAULT_THRESHOLD
from workbench.documents.search import MAX_QUESTION_CHARACTERS, Search
from workbench.messages import Message

_SHOWN = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_TRIED = [step / 100 for step in range(2, 99)]


class Asked(NamedTuple):
    confidence: float
    answerable: bool
    right: bool
    """Whether the best quotation passes the case."""


@dataclass(frozen=True)
class Trade:
    """What one threshold does to the cases. The four counts add up to all of them."""

    threshold: float
    right: int
    wrong: int
    """Answered with the wrong words, or answered though the documents hold no answer."""
    missed: int
    """Declined, though the documents hold an answer."""
    declined: int
    """Declined, and rightly."""

    @property
    def passed(self) -> int:
        return self.right + self.declined


def ask_cases(search: Search, cases: Sequence[Case], progress: OnProgress) -> list[Asked]:
    asked = []
    for done, case in enumerate(cases):
        progress(Progress(Message("Asking your questions"), done, len(cases)))
        questions = [turn.content[:MAX_QUESTION_CHARACTERS] for turn in case.messages if turn.role == "user"]
        found = search.answer(questions or [case.prompt])
        right = passes(for_quotation(case), found.quotation)
        asked.append(Asked(found.confidence, case.check != "declines", right))
    return asked


def trade_at(threshold: float, asked: Sequence[Asked]) -> Trade:
    answered = [one for one in asked if one.confidence >= threshold]
    right = sum(one.right for one in answered)
    missed = sum(one.answerable for one in asked if one.confidence < threshold)
    return Trade(threshold, right, len(answered) - right, missed, len(asked) - len(answered) - missed)


def fit_threshold(asked: Sequence[Asked]) -> float:
    """The one with the most right answers less wrong ones. Among equals, the nearest to the default.

    Cases that all have an answer say nothing of the questions that have none, so they cannot lower it.
    """
    has_unanswerable = not all(one.answerable for one in asked)
    trades = [trade_at(tried, asked) for tried in _TRIED if has_unanswerable or tried >= DEFAULT_THRESHOLD]
    return max(trades, key=lambda one: (one.right - one.wrong, -abs(one.threshold - DEFAULT_THRESHOLD))).threshold


def trades_around(threshold: float, asked: Sequence[Asked]) -> tuple[Trade, ...]:
    return tuple(trade_at(shown, asked) for shown in sorted({*_SHOWN, DEFAULT_THRESHOLD, threshold}))
