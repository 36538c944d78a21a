"""Words and sentences, in languages with spaces and without."""

import re
import unicodedata
from collections.abc import Iterable

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"  # Chinese and Japanese
_RUN = re.compile(f"([{_UNSPACED}]+)|([^\\W_{_UNSPACED}]+)")
_UNSPACED_LETTER = re.compile(f"[{_UNSPACED}]")
_ASKING = re.compile(
    "请问|什么时候|什么|怎么样|怎么|怎样|如何|多少|哪里|哪儿|哪个|哪些|为什么|是否|[吗呢吧的了是谁那它]"
)
_COMMON = frozenset(
    """a about also am an and any anything are as at be been but by can could d did do does don for from get had has
    have he her here him his how i if in is it its ll m many may me much my need of on one ones or our please re s she
    should so t tell that the their them then there these they this those to too us ve was we were what when where
    which who whom whose why will with would you your""".split()  # noqa: SIM905
)
_COMMON_ELSEWHERE = re.compile("de|la|le|les|el|los|et|en|y|und|der|das|ist|het|van|il|di|che|och|og|yang|dan|na|ja")
_SENTENCE_END = re.compile(r"""[.!?]+["'”’)\]]*(?=\s+["'“‘(\[£$€]?(\w))|[。！？]+[”’」）]*|\n""")
_ABBREVIATION = re.compile(r"(?<![\w'’])([^\W\d]|Mr|Mrs|Ms|Dr|Prof|St|Mt|No|Fig|Rev|Jr|Sr|vs|approx|ca|al|[Tt]el)$")


def searchable_words(text: str) -> list[str]:
    """Chinese has no spaces, so each pair of neighbouring characters counts as a word."""
    words: list[str] = []
    for unspaced, spaced in _RUN.findall(unicodedata.normalize("NFKC", text).casefold()):
        words += [spaced] if spaced else [unspaced[at : at + 2] for at in range(max(1, len(unspaced) - 1))]
    return words


def key_words(question: str) -> list[str]:
    """Those that say what a question is about, each once."""
    return [word for word in dict.fromkeys(searchable_words(_ASKING.sub(" ", question))) if word not in _COMMON]


def is_mostly_english(texts: Iterable[str]) -> bool:
    """Whether English's commonest words outnumber the signs of other languages. A terse table may have neither."""
    words = [word for text in texts for word in searchable_words(text)]
    foreign = sum(not word.isascii() or bool(_COMMON_ELSEWHERE.fullmatch(word)) for word in words)
    english = sum(word in ("the", "and", "of", "to", "is", "for", "with", "you") for word in words)
    return foreign <= max(english, len(words) // 50)


def is_mostly_chinese(texts: Iterable[str]) -> bool:
    words = [word for text in texts for word in searchable_words(text)]
    return 2 * sum(bool(_UNSPACED_LETTER.match(word)) for word in words) > len(words)


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Where each sentence, or each item of a list, starts and ends."""
    ends = [0]
    for end in _SENTENCE_END.finditer(text):
        before = text[max(ends[-1], end.start() - 10) : end.start()]
        is_item_number = text[ends[-1] : end.start()].strip().isdigit()
        goes_on = end[1] and (end[1].islower() or is_item_number or (end[0] == "." and _ABBREVIATION.search(before)))
        if not goes_on:
            ends.append(end.end())
    spans = []
    for start, stop in zip(ends, [*ends[1:], len(text)], strict=True):
        if sentence := text[start:stop].strip():
            first = text.index(sentence, start)
            spans.append((first, first + len(sentence)))
    return spans or [(0, len(text))]
