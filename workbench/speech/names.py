"""The names in a model's documents or cases. Told of them, Whisper spells them as they are written there."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

_MOST_NAMES = 30
_LONGEST_NAME = 40
_CLAUSE_END = re.compile(r"[.!?:;,|()\n]")
_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")
# Whisper knows these, and there is room for few names.
_CALENDAR = re.compile(
    r"(Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)days?|January|February|March|April|May|June|July|August|September|October"
    r"|November|December|I(['’].*)?|AM|PM"
)


def names_in(texts: Iterable[str]) -> tuple[str, ...]:
    """Runs of capitalized words, the commonest first. A word that only ever opens a sentence does not count."""
    clauses = [_WORD.findall(clause) for text in texts for clause in _CLAUSE_END.split(text)]
    inside = {word for words in clauses for word in words[1:] if word[0].isupper()}
    ordinary = {word for words in clauses for word in words if word.islower()}
    counts: Counter[str] = Counter()
    for words in filter(None, clauses):
        if words[0] not in inside or words[0].lower() in ordinary:
            words = words[1:]
        for is_name, run in groupby(words, key=lambda word: word[0].isupper() and not _CALENDAR.fullmatch(word)):
            name = " ".join(run)
            if is_name and 1 < len(name) <= _LONGEST_NAME and name.lower() not in ordinary:
                counts[name] += 1
    return tuple(name for name, _ in counts.most_common(_MOST_NAMES))
