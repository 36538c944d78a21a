"""A prompt as tokens, and as the words that a piece of it is made of. Training and answering both read it so."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from workbench.llama.model import Model

_WORD_START = "▁"
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "THAI", "LAO", "KHMER", "MYANMAR")


class Word(NamedTuple):
    token: int
    """The place of its first token."""
    start: int
    end: int


class Reading(NamedTuple):
    ids: list[int]
    words: list[Word]
    capitals: list[int]
    """The places of the tokens in words with a capital, which most vocabularies do not tell apart."""


class WordReader:
    def __init__(self, vocabulary: Model, *, splits_words: bool) -> None:
        self._vocabulary, self._splits_words = vocabulary, splits_words
        self._first, self._last = vocabulary.encode("", add_special=True)
        self._tokens = lru_cache(maxsize=4096)(self._tokenize)

    def read(self, text: str) -> Reading:
        ids, words = [self._first], []
        capitals: list[int] = []
        for start, run in runs_of(text):
            tokens, firsts = self._tokens(run)
            ends = [*(offset for _, offset in firsts[1:]), len(run)]
            words += [Word(len(ids) + at, start + lo, start + hi) for (at, lo), hi in zip(firsts, ends, strict=False)]
            if run != run.lower():
                capitals += range(len(ids), len(ids) + len(tokens))
            ids += tokens
        return Reading([*ids, self._last], words, capitals)

    def _tokenize(self, run: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The tokens, and for each that starts a word, its place among them and its offset in the run."""
        tokens = self._vocabulary.encode(run, parse_special=False)
        spellings = [self._vocabulary.token_text(token).removeprefix(_WORD_START).lower() for token in tokens]
        firsts = [(place, 0) for place, spelling in enumerate(spellings) if spelling][:1]
        if (self._splits_words or is_unspaced(run[0])) and len(lower := run.lower()) == len(run):
            reached = 0
            for place, spelling in enumerate(spellings):
                if spelling and (offset := lower.find(spelling, reached)) >= 0:
                    if offset:
                        firsts.append((place, offset))
                    reached = offset + len(spelling)
        return tokens, firsts


def runs_of(text: str) -> Iterator[tuple[int, str]]:
    """With their offsets: each run of letters, each run of digits, and each other character that is no space."""
    start = 0
    for kind, characters in groupby(text, _class_of):
        run = "".join(characters)
        if kind == "sign":
            yield from enumerate(run, start)
        elif kind != "space":
            yield start, run
        start += len(run)


def word_edges(prompt: str) -> set[int]:
    edges: set[int] = set()
    for start, run in runs_of(prompt):
        edges.update(range(start, start + len(run) + 1) if is_unspaced(run[0]) else (start, start + len(run)))
    return edges


def script_of(character: str) -> str:
    return unicodedata.name(character, "").partition(" ")[0]


def is_unspaced(character: str) -> bool:
    return script_of(character) in _UNSPACED_SCRIPTS


@lru_cache(maxsize=8192)
def _class_of(character: str) -> str:
    category = unicodedata.category(character)[0]
    if category in "LM":
        return "unspaced" if is_unspaced(character) else "letter"
    return {"N": "digit", "Z": "space", "C": "space"}.get(category, "sign")
