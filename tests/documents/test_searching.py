"""Words, sentences, follow-ups, sections and thresholds, with no model."""

import random

import numpy as np
import pytest

from workbench.documents.follow_ups import earlier_question
from workbench.documents.passages import Passage
from workbench.documents.quoting import Quote, best_sentences, section_asked_for, with_runner_up
from workbench.documents.store import IndexFile, pack, write_index
from workbench.documents.words import is_mostly_english, key_words, sentence_spans
from workbench.errors import WorkbenchError
from workbench.indexing.fitting import Asked, Trade, fit_threshold, trade_at
from workbench.models.formats.index_file import IndexHeader, copy_with_models, needed_models

PASSAGES = [
    Passage("a.md", ("Opening hours",), None, "Day: Monday; Opens: 9 am", "row"),
    Passage("a.md", ("Opening hours",), None, "Day: Friday; Opens: 1 pm", "row"),
    Passage("a.md", ("Opening hours", "Holidays"), None, "We are closed on public holidays."),
    Passage("b.pdf", ("停车",), 3, "图书馆后面的停车场两小时内免费。"),
]
VECTORS = np.random.default_rng(0).standard_normal((len(PASSAGES), 384), np.float32)


@pytest.fixture
def index(tmp_path):
    models = {"embedder": "owner/embedder", "reranker": "owner/reranker"}
    header = IndexHeader(models=models, dimensions=384, probe=b"", documents=2, passages=4, threshold=0.4, decline="")
    write_index(tmp_path / "a b?#.index", header, zip(PASSAGES, map(pack, VECTORS), strict=True))
    with IndexFile(tmp_path / "a b?#.index") as opened:
        yield opened


def test_passages_and_directions_come_back(index):
    assert index.passages() == PASSAGES
    units = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    assert index.cosines(units[2]) == pytest.approx(units @ units[2], abs=0.002)


@pytest.mark.parametrize(("question", "best"), [("停车免费吗？", 3), ("HOLIDAY?", 2), ('friday" OR NOT (x:* NEAR', 1)])
def test_words_are_found_in_any_form(index, question, best):
    assert next(iter(index.best_by_words(key_words(question), 1))) == best


def test_nothing_typed_is_query_syntax(index):
    chance = random.Random(0)
    for _ in range(300):
        noise = "".join(chance.choices([*"\"'*^:()-+{}\\\0 ,²_\u0301", " NEAR ", " AND ", " NOT "], k=6))
        assert list(index.best_by_words(key_words(f"{noise} friday {noise}"), 5)) == [1]


@pytest.mark.parametrize(
    ("question", "numbers", "quoted"),
    [
        ("Opening hours", [2], [0, 1]),
        ("What are your hours?", [1], [0, 1]),
        ("holidays", [0, 2], [2]),
        ("Hours on Friday?", [1], []),
        ("?", [0], []),
    ],
)
def test_a_named_section_is_quoted_whole(index, question, numbers, quoted):
    assert [quote.text for quote in section_asked_for(question, numbers, index)] == [PASSAGES[n].text for n in quoted]


def test_a_long_paragraph_gives_its_best_sentence_and_the_better_neighbour():
    sentences = [f"Sentence {word} {'goes on and ' * 8}ends." for word in ("one", "two", "three", "four")]
    quote, score = best_sentences(Passage("a", (), None, " ".join(sentences)), 9, lambda _: [2.0, 1.0, 3.0, 0.0])
    assert (quote.text, score) == (" ".join(sentences[1:3]), 3.0)


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee opens at 9.30 a.m. on Mill St. in May.", '"Why?" she asked.'],
        ["Scanning is free.", "£2 replaces a card."],
        ["Bring:\n", "1. Your card.\n", "2. A pen"],
        ["周一闭馆。", "周二开放吗？", "开放"],
    ],
)
def test_sentences(sentences):
    text = " ".join(sentences)
    assert [text[start:end] for start, end in sentence_spans(text)] == [one.strip() for one in sentences]


@pytest.mark.parametrize(
    ("questions", "earlier"),
    [
        (["When do you close on Friday?", "and on Sunday?", "What about Monday?"], "When do you close on Friday?"),
        (["Is there a studio?", "How much is it?"], "Is there a studio?"),
        (["周五几点关门？", "周日呢？"], "周五几点关门？"),
        (["Is there a studio?", "Where can I park?"], None),
        (["and on Sunday?"], None),
    ],
)
def test_follow_ups(questions, earlier):
    assert earlier_question(questions) == earlier


def test_only_short_paragraphs_of_one_section_are_quoted_together():
    free, paid = (Passage("a", ("Cards",), None, text) for text in ("Cards are free.", "Visitors pay £5."))
    quote = Quote(paid, 0, len(paid.text))
    assert [one.text for one in with_runner_up(quote, free, follows=False)] == [free.text, paid.text]
    for other in (Passage("a", ("Loans",), None, free.text), Passage("a", ("Cards",), None, free.text * 30)):
        assert with_runner_up(quote, other, follows=True) == (quote,)


def test_the_language_decides_the_models():
    assert is_mostly_english(["The café is open.", "Item: Tea; Price: £2"])
    assert not is_mostly_english(["图书馆周一闭馆。Wi-Fi is free."])
    assert not is_mostly_english(["Die Bücherei ist am Montag geschlossen."])
    assert not is_mostly_english(["De bibliotheek is op maandag gesloten en op dinsdag open van negen tot vijf."] * 3)


def test_the_threshold_parts_right_from_wrong():
    asked = [Asked(0.9, True, True), Asked(0.75, True, True), Asked(0.6, False, False), Asked(0.2, True, False)]
    assert fit_threshold(asked) == 0.61
    assert trade_at(0.61, asked) == Trade(0.61, right=2, wrong=0, missed=1, declined=1)
    assert trade_at(0.1, asked) == Trade(0.1, right=2, wrong=2, missed=0, declined=0)
    assert fit_threshold([Asked(0.1, True, True)]) == 0.4
    assert fit_threshold([Asked(0.2, True, True), Asked(0.1, False, False)]) == 0.2


def test_a_copy_finds_its_models_after_a_move(index, tmp_path):
    (tmp_path / "old").mkdir()
    copy_with_models(index.path, tmp_path / "old/x.index", {"embedder": tmp_path / "old/e.gguf"})
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert needed_models(moved / "x.index") == {"embedder": str(moved / "e.gguf"), "reranker": "owner/reranker"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:5000], "damaged"),
        (lambda data: data[:63] + b"\2" + data[64:], "later release"),
        (lambda _: b"notes", "not an index"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(index, tmp_path, change, cause):
    (tmp_path / "bad").write_bytes(change(index.path.read_bytes()))
    with pytest.raises(WorkbenchError, match=cause):
        IndexFile(tmp_path / "bad")
