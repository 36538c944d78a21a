"""From a question to the words that answer it: words and vectors find candidates, and a reranker chooses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.documents.confidence import Evidence, confidence
from workbench.documents.follow_ups import earlier_question
from workbench.documents.passages import Passage
from workbench.documents.store import IndexFile, Vector, with_headings
from workbench.documents.words import key_words, searchable_words, sentence_spans

MAX_QUESTION_CHARACTERS = 1000
_MOST_KEY_WORDS = 32
_FOUND_EACH_WAY = 50
# Scoring by words takes time for each passage that holds one, so in a large index the commonest words are left out.
_MOST_WORD_MATCHES = 10_000
# The reranker takes nearly all of an answer's time, so it reads a few long passages or more short ones.
_RERANKED_WORDS, _FEWEST_RERANKED, _MOST_RERANKED = 350, 3, 10
_WORDS_WEIGHT = 0.3
_QUOTED_BYTES = 450


@dataclass(frozen=True)
class Found:
    passages: tuple[Passage, ...]
    """Best first."""
    quoted: tuple[int, int]
    """The characters of the best one that answer the question."""
    evidence: Evidence

    @property
    def confidence(self) -> float:
        return confidence(self.evidence)

    @property
    def quotation(self) -> str:
        return self.passages[0].text[slice(*self.quoted)]


@dataclass(frozen=True)
class Search:
    index: IndexFile
    embed: Callable[[str], Vector]
    """A question's vector, of length 1."""
    rerank: Callable[[str, Sequence[str]], list[float]]

    def answer(self, questions: Sequence[str]) -> Found:
        """For the last of a conversation's questions."""
        question = questions[-1]
        alone = self.find(question)
        assert alone
        if earlier := earlier_question(questions):
            together = self.find(f"{earlier[:MAX_QUESTION_CHARACTERS]} {question}", key_words(question))
            if together and together.confidence >= self.index.header.threshold:
                return together
        return alone

    def find(self, question: str, required: Sequence[str] = ()) -> Found | None:
        """With `required` words, only a passage that holds one of them will do, and there may be none."""
        counts = {word: self.index.count_with(word) for word in key_words(question)[:_MOST_KEY_WORDS]}
        cosines = self.index.cosines(self.embed(question))
        numbers = self._candidates(counts, cosines)
        if required:
            numbers = [number for number in numbers if self.index.holds(number, required[:_MOST_KEY_WORDS])]
        if not (passages := self._within_budget(numbers)):
            return None
        scores = dict(zip(passages, self.rerank(question, list(map(with_headings, passages.values()))), strict=True))
        best, *others = sorted(scores, key=lambda number: -scores[number])
        quoted, sentence_score = self._quote(question, passages[best], scores[best])
        evidence = Evidence(
            score=scores[best],
            sentence_score=sentence_score,
            lead=scores[best] - scores[others[0]] if others else 0.0,
            cosine=float(cosines[best]),
            coverage=self._coverage(counts, best),
            length=math.log1p(len(searchable_words(passages[best].text))),
            unknown=sum(not count for count in counts.values()) / max(1, len(counts)),
            cosine_lead=float(cosines[best] - max([cosines[one] for one in others] or [0])),
            lead_mean=scores[best] - min(scores.values()),
            words=len(counts),
        )
        return Found(tuple(passages[number] for number in (best, *others)), quoted, evidence)

    def _candidates(self, counts: dict[str, int], cosines: Vector) -> list[int]:
        """Passages' numbers, likeliest first."""
        words, matches = [], 0
        for word in sorted(filter(counts.get, counts), key=counts.__getitem__):
            matches += counts[word]
            if matches <= _MOST_WORD_MATCHES:
                words.append(word)
        by_words = self.index.best_by_words(words, _FOUND_EACH_WAY)
        nearest = np.argpartition(-cosines, min(_FOUND_EACH_WAY, len(cosines) - 1))[:_FOUND_EACH_WAY]
        weight = _WORDS_WEIGHT / max(by_words.values(), default=1.0)
        numbers = sorted({*by_words, *map(int, nearest)})
        return sorted(numbers, key=lambda number: -(cosines[number] + weight * by_words.get(number, 0.0)))

    def _within_budget(self, numbers: Sequence[int]) -> dict[int, Passage]:
        """A text that stands in two places is read once, or it would be its own runner-up."""
        passages: dict[int, Passage] = {}
        words = 0
        for number in numbers:
            (passage,) = self.index.passages(number, 1)
            if any(other.text == passage.text and other.headings == passage.headings for other in passages.values()):
                continue
            words += len(searchable_words(with_headings(passage)))
            if len(passages) >= (_FEWEST_RERANKED if words > _RERANKED_WORDS else _MOST_RERANKED):
                break
            passages[number] = passage
        return passages

    def _quote(self, question: str, passage: Passage, score: float) -> tuple[tuple[int, int], float]:
        """The best sentence with the better of its neighbours, and that sentence's score."""
        spans = sentence_spans(passage.text)

        def fits(first: int, last: int) -> bool:
            return len(passage.text[spans[first][0] : spans[last][1]].encode()) <= _QUOTED_BYTES

        if passage.kind == "row" or len(spans) == 1:
            return (0, len(passage.text)), score
        scores = self.rerank(question, [with_headings(passage, passage.text[slice(*span)]) for span in spans])
        first = last = best = int(np.argmax(scores))
        for other in sorted(range(len(spans)), key=lambda other: -scores[other]):
            if fits(min(first, other), max(last, other)):
                first, last = min(first, other), max(last, other)
        return (spans[first][0], spans[last][1]), scores[best]

    def _coverage(self, counts: dict[str, int], number: int) -> float:
        weights = {word: math.log(1 + self.index.header.passages / (count + 1)) for word, count in counts.items()}
        held = sum(weight for word, weight in weights.items() if self.index.holds(number, [word]))
        return held / sum(weights.values()) if weights else 0.0
