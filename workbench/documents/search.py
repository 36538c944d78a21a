"""From a question to the words that answer it: words and vectors find candidates, and a reranker chooses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench.documents.confidence import Evidence, confidence
from workbench.documents.follow_ups import earlier_question
from workbench.documents.passages import Passage
from workbench.documents.quoting import Quote, best_sentences, section_asked_for, with_runner_up
from workbench.documents.store import IndexFile, Vector, with_headings
from workbench.documents.words import key_words, searchable_words

MAX_QUESTION_CHARACTERS = 1000
_MOST_KEY_WORDS = 32
_FOUND_EACH_WAY = 50
# Scoring by words takes time for each passage that holds one, so in a large index the commonest words are left out.
_MOST_WORD_MATCHES = 10_000
# The reranker takes nearly all of an answer's time, so it reads a few long passages or more short ones.
_RERANKED_WORDS, _FEWEST_RERANKED, _MOST_RERANKED = 350, 3, 10
_WORDS_WEIGHT = 0.3
# The reranker gives much the same low score to every passage that shares no word with the question.
_COSINE_WEIGHT = 10
# What stands in for the runner-up where there is none.
_UNRELATED_SCORE, _UNRELATED_COSINE = -10.0, 0.2


@dataclass(frozen=True)
class Found:
    quotes: tuple[Quote, ...]
    """The words that answer the question. Several are from one section, in its order."""
    passages: tuple[Passage, ...]
    """The nearest, best first."""
    evidence: Evidence

    @property
    def confidence(self) -> float:
        return confidence(self.evidence)

    @property
    def quotation(self) -> str:
        return "\n".join(quote.text for quote in self.quotes)


@dataclass(frozen=True)
class Search:
    index: IndexFile
    embed: Callable[[str], Vector]
    """A question's vector, of length 1."""
    rerank: Callable[[str, Sequence[str]], list[float]]

    def answer(self, questions: Sequence[str]) -> Found:
        """For the last of a conversation's questions."""
        question = questions[-1]
        if earlier := earlier_question(questions):
            # Without its own words, the passage that answered the earlier question would win again.
            together = self._find(f"{earlier} {question}", key_words(question))
            if together and together.confidence >= self.index.header.threshold:
                return together
        alone = self._find(question)
        assert alone
        return alone

    def _find(self, question: str, required: Sequence[str] = ()) -> Found | None:
        """With `required` words, only a passage that holds one of them will do, and there may be none."""
        cosines = self._candidates(key_words(question)[:_MOST_KEY_WORDS], self.embed(question))
        numbers = list(cosines)
        if required:
            numbers = [number for number in numbers if self.index.holds(number, required[:_MOST_KEY_WORDS])]
        if not (passages := self._within_budget(numbers)):
            return None
        scores = dict(zip(passages, self.rerank(question, list(map(with_headings, passages.values()))), strict=True))
        best, *others = ranked = sorted(scores, key=lambda number: -scores[number] - _COSINE_WEIGHT * cosines[number])
        quote, sentence_score = best_sentences(passages[best], scores[best], partial(self.rerank, question))
        section = section_asked_for(question, [*ranked, *numbers], self.index)
        evidence = Evidence(
            names_heading=bool(section),
            sentence_score=sentence_score,
            score_lead=scores[best] - (scores[others[0]] if others else _UNRELATED_SCORE),
            cosine_lead=cosines[best] - max(map(cosines.__getitem__, others), default=_UNRELATED_COSINE),
            words=len(searchable_words(passages[best].text)),
        )
        quotes = with_runner_up(quote, passages[others[0]], follows=others[0] > best) if others else (quote,)
        return Found(section or quotes, tuple(passages[number] for number in ranked), evidence)

    def _candidates(self, asked: Sequence[str], query: Vector) -> dict[int, float]:
        """Passages' numbers, likeliest first, each with the cosine of its nearest sentence."""
        counts = {word: self.index.count_with(word) for word in asked}
        words, matches = [], 0
        for word in sorted(filter(counts.get, counts), key=counts.__getitem__):
            matches += counts[word]
            if matches <= _MOST_WORD_MATCHES:
                words.append(word)
        by_words = self.index.best_by_words(words, _FOUND_EACH_WAY)
        means = self.index.cosines(query)
        nearest = np.argpartition(-means, min(_FOUND_EACH_WAY, len(means) - 1))[:_FOUND_EACH_WAY]
        weight = _WORDS_WEIGHT / max(by_words.values(), default=1.0)
        cosines = {number: self.index.best_cosine(number, query) for number in sorted({*by_words, *map(int, nearest)})}
        return dict(sorted(cosines.items(), key=lambda entry: -entry[1] - weight * by_words.get(entry[0], 0.0)))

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
