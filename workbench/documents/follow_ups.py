"""Questions that make sense only after the one before, such as "and on Sunday?" or "how much is it?"."""

import re
from collections.abc import Sequence

from workbench.documents.words import key_words

_CONTINUES = re.compile(r"^\W*((and|or|also|but|what about|how about)\b|那|还有)|呢\W*$", re.IGNORECASE)
_POINTS_BACK = re.compile(
    r"\b(it|its|that|they|them|their|those|he|she|his|her|him)\b|[它他她]|[这那]个", re.IGNORECASE
)
_MOST_KEY_WORDS = 3


def earlier_question(questions: Sequence[str]) -> str | None:
    """The question that the last one may be following up, or None if it stands alone."""
    if len(questions) < 2 or not _leans_on_another(questions[-1]):
        return None
    return next((one for one in reversed(questions[:-1]) if not _leans_on_another(one)), questions[-2])


def _leans_on_another(question: str) -> bool:
    words = key_words(question)
    is_bare = not words and question.rstrip().endswith(("?", "？"))
    points_back = len(words) <= _MOST_KEY_WORDS and _POINTS_BACK.search(question)
    return bool(is_bare or points_back or _CONTINUES.search(question))
