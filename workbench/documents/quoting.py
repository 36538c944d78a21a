"""Which of a document's words make the answer."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from workbench.documents.passages import Passage
from workbench.documents.store import IndexFile, spans_of, with_headings
from workbench.documents.words import key_words, searchable_words

# Lengths are in bytes, since a Chinese character, which takes three, says about as much as three letters.
_WHOLE_PARAGRAPH_BYTES = 300
_TWO_SENTENCES_BYTES = 450
# For what would mislead if it were cut: a list, a ready-made answer, or a table.
_WHOLE_SECTION_BYTES = 700
_MOST_SECTION_PASSAGES = 12
_HEADINGS_LOOKED_AT = 30


class Quote(NamedTuple):
    passage: Passage
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.passage.text[self.start : self.end]

    @property
    def size(self) -> int:
        return len(self.text.encode())


def sentences_of(passage: Passage) -> list[Quote]:
    return [Quote(passage, *span) for span in spans_of(passage)]


def best_sentences(passage: Passage, score: float, rerank: Callable[[list[str]], list[float]]) -> tuple[Quote, float]:
    """A short passage whole, or else its best sentence with a neighbour; and that sentence's score."""
    sentences, whole = sentences_of(passage), _whole(passage)
    if len(sentences) == 1:
        return whole, score
    scores = rerank([with_headings(passage, sentence.text) for sentence in sentences])
    best = scores.index(max(scores))
    stays_whole = passage.kind == "pair" or "\n" in passage.text
    if whole.size <= (_WHOLE_SECTION_BYTES if stays_whole else _WHOLE_PARAGRAPH_BYTES):
        return whole, scores[best]
    neighbours = [other for other in (best - 1, best + 1) if 0 <= other < len(sentences)]
    for other in sorted(neighbours, key=lambda other: -scores[other]):
        both = Quote(passage, sentences[min(best, other)].start, sentences[max(best, other)].end)
        if both.size <= _TWO_SENTENCES_BYTES:
            return both, scores[best]
    return sentences[best], scores[best]


def with_runner_up(quote: Quote, runner_up: Passage, *, follows: bool) -> tuple[Quote, ...]:
    """Two short paragraphs of one section are quoted together, since one is often the other's exception."""
    passage, other = quote.passage, _whole(runner_up)
    in_one_section = (passage.document, passage.headings) == (runner_up.document, runner_up.headings)
    are_prose = passage.kind == runner_up.kind == "prose"
    if passage.headings and in_one_section and are_prose and quote.size + other.size <= _WHOLE_PARAGRAPH_BYTES:
        return (quote, other) if follows else (other, quote)
    return (quote,)


def section_asked_for(question: str, numbers: Sequence[int], index: IndexFile) -> tuple[Quote, ...]:
    """The section that a question names and adds nothing to, if there is one among these passages, best first.

    A heading that was tapped gets its section's beginning, and a question only a section that can be quoted whole.
    """
    typed, asked = searchable_words(question), _stems(question)
    for rank, number in enumerate(numbers[:_HEADINGS_LOOKED_AT]):
        (passage,) = index.passages(number, 1)
        for depth, heading in reversed(list(enumerate(passage.headings, 1))):
            is_tapped = typed and typed == searchable_words(heading)
            # One row would be a poor answer to "What are your opening hours?".
            names_table = passage.kind == "row" and depth == len(passage.headings) and asked <= _stems(heading)
            if is_tapped or (asked and rank == 0 and (asked == _stems(heading) or names_table)):
                quotes, is_whole = _section(number, passage, depth, index)
                if is_tapped or is_whole:
                    return quotes
    return ()


def _section(number: int, inside: Passage, depth: int, index: IndexFile) -> tuple[tuple[Quote, ...], bool]:
    """From the start of the section, up to the next heading or as much as fits; and whether that is all of it."""
    start = index.section_start(number, inside.document, inside.headings[:depth])
    first, *following = index.passages(start, _MOST_SECTION_PASSAGES + 1)
    if (room := _WHOLE_SECTION_BYTES - _whole(first).size) < 0:
        sentences = sentences_of(first)
        return (Quote(first, 0, sentences[:2][-1].end),), False
    quotes = [_whole(first)]
    for passage in following:
        if (passage.document, passage.headings) != (first.document, first.headings):
            break
        if (room := room - _whole(passage).size) < 0 or len(quotes) == _MOST_SECTION_PASSAGES:
            return tuple(quotes), False
        quotes.append(_whole(passage))
    return tuple(quotes), first.headings == inside.headings


def _whole(passage: Passage) -> Quote:
    return Quote(passage, 0, len(passage.text))


def _stems(text: str) -> set[str]:
    return {re.sub(r"(?<=\w{3})(ing|s)$", "", word) for word in key_words(text)}
