"""The passages in an index file, with their words and their vectors."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workbench.documents.passages import Passage
from workbench.documents.words import searchable_words, sentence_spans
from workbench.models.formats.index_file import IndexHeader, connect, header_in, naming_damage, write_header

Vector = NDArray[np.float32]
_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE passages (id INTEGER PRIMARY KEY, document TEXT, headings TEXT, page INTEGER, text TEXT, kind TEXT);
CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB);
CREATE TABLE sentences (id INTEGER PRIMARY KEY, digest BLOB, vectors BLOB);
CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter unicode61 remove_diacritics 2');
"""
_COLUMNS = "document, headings, page, text, kind"
_ROWS_AT_ONCE = 512


def with_headings(passage: Passage, text: str | None = None) -> str:
    """What the reranker reads of a passage or of a part of it. A sentence often leaves its subject to its heading."""
    return ": ".join([*passage.headings[-2:], passage.text if text is None else text])


def spans_of(passage: Passage) -> list[tuple[int, int]]:
    """Where its sentences start and end. A table's row is one."""
    return [(0, len(passage.text))] if passage.kind == "row" else sentence_spans(passage.text)


def embedded_texts(passage: Passage) -> list[str]:
    """Each sentence has a vector of its own, since a paragraph's would blur the several things that it says."""
    return [": ".join([*passage.headings[-1:], passage.text[start:end]]) for start, end in spans_of(passage)]


def digest(passage: Passage) -> bytes:
    """Two passages with the same digest have the same vectors."""
    return hashlib.blake2b(json.dumps(embedded_texts(passage)).encode(), digest_size=16).digest()


def pack(vector: Vector) -> bytes:
    """A byte for each value. Only the direction is kept, to a cosine of about 0.9999."""
    return np.rint(vector * (127 / np.abs(vector).max())).astype(np.int8).tobytes()


def write_index(path: Path, header: IndexHeader, entries: Iterator[tuple[Passage, bytes]]) -> None:
    """`entries` are the passages with their sentences' packed vectors, joined. `path` must be new."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(_TABLES)
        for number, (passage, vectors) in enumerate(entries):
            headings = json.dumps(passage.headings, ensure_ascii=False)
            row = (number, passage.document, headings, passage.page, passage.text, passage.kind)
            words = " ".join(searchable_words(" ".join([*passage.headings, passage.text])))
            database.execute("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?)", row)
            mean = pack(_unpack(vectors, header.dimensions).mean(axis=0))
            database.execute("INSERT INTO vectors VALUES (?, ?)", (number, mean))
            database.execute("INSERT INTO sentences VALUES (?, ?, ?)", (number, digest(passage), vectors))
            database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (number, words))
        database.execute("INSERT INTO words (words) VALUES ('optimize')")
        write_header(database, header)


class IndexFile:
    """An index, open for reading. Its passages are numbered from 0, in the documents' order."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with naming_damage(path):
            self._database = connect(path)
            self.header = header_in(self._database)

    def passages(self, start: int = 0, count: int = -1) -> list[Passage]:
        rows = self._select(f"SELECT {_COLUMNS} FROM passages WHERE id >= ? ORDER BY id LIMIT ?", start, count)
        return [Passage(name, tuple(json.loads(headings)), *rest) for name, headings, *rest in rows]

    def section_start(self, number: int, document: str, headings: tuple[str, ...]) -> int:
        """The first of the passages that lead up to this one under the same headings."""
        opening = json.dumps(headings, ensure_ascii=False).removesuffix("]")
        query = "SELECT id FROM passages WHERE id < ? AND (document != ? OR instr(headings, ?) != 1) ORDER BY id DESC"
        before = self._select(f"{query} LIMIT 1", number, document, opening)
        return before[0][0] + 1 if before else 0

    def vectors_by_digest(self) -> dict[bytes, bytes]:
        return dict(self._select("SELECT digest, vectors FROM sentences"))

    def cosines(self, query: Vector) -> Vector:
        """Of a vector of length 1 with the mean of each passage's sentences. Only those means are kept in memory."""
        vectors, lengths = self._vectors
        return np.concatenate([rows @ query for rows in _as_floats(vectors)]) / lengths

    def best_cosine(self, number: int, query: Vector) -> float:
        """With the nearest of a passage's sentences."""
        ((vectors,),) = self._select("SELECT vectors FROM sentences WHERE id = ?", number)
        return float((_unpack(vectors, self.header.dimensions) @ query).max())

    def count_with(self, word: str) -> int:
        """How many passages hold this word, in any of its forms."""
        return int(self._select("SELECT count(*) FROM words WHERE words MATCH ?", _any_of([word]))[0][0])

    def holds(self, number: int, words: Sequence[str]) -> bool:
        """Whether a passage holds any of the words."""
        return bool(self._select("SELECT 1 FROM words WHERE words MATCH ? AND rowid = ?", _any_of(words), number))

    def best_by_words(self, words: Sequence[str], count: int) -> dict[int, float]:
        """Passages' numbers with their BM25 scores, best first."""
        query = "SELECT rowid, -rank FROM words WHERE words MATCH ? ORDER BY rank LIMIT ?"
        return dict(self._select(query, _any_of(words), count))

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _select(self, query: str, *values: object) -> list[Any]:
        with naming_damage(self.path):
            return self._database.execute(query, values).fetchall()

    @cached_property
    def _vectors(self) -> tuple[NDArray[np.int8], Vector]:
        packed = bytearray()
        with naming_damage(self.path):
            for (vector,) in self._database.execute("SELECT vector FROM vectors ORDER BY id"):
                packed += vector
            if not packed or len(packed) != self.header.passages * self.header.dimensions:
                raise sqlite3.DataError("vectors are missing")
        vectors = np.frombuffer(packed, np.int8).reshape(-1, self.header.dimensions)
        return vectors, np.concatenate([np.linalg.norm(rows, axis=1) for rows in _as_floats(vectors)])


def _unpack(vectors: bytes, dimensions: int) -> Vector:
    rows = np.frombuffer(vectors, np.int8).reshape(-1, dimensions).astype(np.float32)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def _as_floats(vectors: NDArray[np.int8]) -> Iterator[Vector]:
    """A few rows at a time, which stay in the processor's cache."""
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        yield vectors[start : start + _ROWS_AT_ONCE].astype(np.float32)


def _any_of(words: Sequence[str]) -> str:
    """Each word is quoted, so that nothing a visitor types is query syntax."""
    return " OR ".join('"{}"'.format(word.replace('"', '""')) for word in words) or '""'
