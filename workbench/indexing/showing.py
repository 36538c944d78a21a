"""What the command and the page say about an index that was just made."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from workbench.core.tables import Table, table_of
from workbench.documents.passages import Passage
from workbench.documents.store import IndexFile
from workbench.indexing.building import Indexed
from workbench.messages import Message

_READ_AT_ONCE = 2000


def summary(indexed: Indexed) -> Message:
    return Message(
        "Documents: {documents:,}. Passages: {passages:,}, of which new or changed: {embedded:,}. Saved as {path}",
        documents=indexed.documents,
        passages=indexed.passages,
        embedded=indexed.embedded,
        path=str(indexed.path),
    )


def threshold_note(indexed: Indexed) -> Message:
    if not indexed.trades:
        return Message("It declines below a confidence of {threshold:g}.", threshold=indexed.threshold)
    return Message(
        "It declines below a confidence of {threshold:g}. A higher threshold gives fewer wrong answers, and declines "
        "more of the questions that have an answer. Score a fitted threshold on other questions than these.",
        threshold=indexed.threshold,
    )


def trades_table(indexed: Indexed) -> Table:
    def threshold(value: float) -> Message | str:
        return Message("{value:.2f} (in use)", value=value) if value == indexed.threshold else f"{value:.2f}"

    return table_of(
        indexed.trades,
        [
            (Message("Threshold"), lambda trade: threshold(trade.threshold)),
            (Message("Answered rightly"), lambda trade: trade.right),
            (Message("Answered wrongly"), lambda trade: trade.wrong),
            (Message("Declined, but has an answer"), lambda trade: trade.missed),
            (Message("Declined rightly"), lambda trade: trade.declined),
        ],
    )


def stored_passages(path: Path) -> Iterator[Passage]:
    """A few at a time, since a server has no room for all of a large index."""
    with IndexFile(path) as index:
        for start in range(0, index.header.passages, _READ_AT_ONCE):
            yield from index.passages(start, _READ_AT_ONCE)


def place_of(passage: Passage) -> Message:
    parts = {"file": passage.document, "headings": "".join(f" › {heading}" for heading in passage.headings)}
    if passage.page:
        return Message("{file}, page {page}{headings}", page=passage.page, **parts)
    return Message("{file}{headings}", **parts)


def holding(words: str, passages: Iterable[Passage]) -> Iterator[Passage]:
    """Those with every one of the words in their text, their headings or their file's name."""
    wanted = words.casefold().split()
    for passage in passages:
        text = " ".join([passage.document, *passage.headings, passage.text]).casefold()
        if all(word in text for word in wanted):
            yield passage
