"""From documents to an index file: read, embed what has changed, fit the threshold, and replace the file whole."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from workbench.cases.reading import read_cases
from workbench.cases.task import Case
from workbench.core.jobs import Job
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.core.staging import check_disk, staged
from workbench.core.text import clean_text
from workbench.documents.confidence import DEFAULT_THRESHOLD
from workbench.documents.passages import Passage
from workbench.documents.reading import Skipped, read_documents
from workbench.documents.search import Search
from workbench.documents.store import IndexFile, digest, embedded_texts, pack, write_index
from workbench.documents.words import is_mostly_chinese, is_mostly_english
from workbench.engines.documents.opening import TextEmbedder, open_reranker, open_writer
from workbench.engines.documents.parts import Server, prepare_parts
from workbench.engines.remote.address import parse_address
from workbench.errors import WorkbenchError
from workbench.indexing.fitting import Trade, ask_cases, fit_threshold, trades_around
from workbench.messages import Message
from workbench.models.formats.index_file import IndexHeader, Role, is_index_file, write_header
from workbench.models.locate import read_ref
from workbench.models.refs import LocalRef, RemoteRef
from workbench.settings import Settings, load_settings
from workbench.speech.names import names_in

ENGLISH_MODELS: dict[Role, str] = {
    "embedder": "sentence-transformers/all-MiniLM-L6-v2",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
MULTILINGUAL_MODELS: dict[Role, str] = {
    "embedder": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "reranker": "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
}
_DECLINE = "I could not find that in the documents."
_DECLINE_IN_CHINESE = "文档中没有找到这个问题的答案。"
_PASSAGES_AT_ONCE = 16
_SAMPLED_PASSAGES = 500
_TOP_HEADINGS = 8


@dataclass(frozen=True)
class Indexed:
    path: Path
    documents: int
    passages: int
    embedded: int
    """How many passages were new or changed. The others kept their vectors."""
    skipped: tuple[Skipped, ...]
    models: dict[Role, str]
    threshold: float
    trades: tuple[Trade, ...] = ()
    """With cases, what each of several thresholds does to them. The chosen one is among them."""

    def to_dict(self) -> dict[str, Any]:
        skipped = [{"file": one.file, "reason": str(one.reason)} for one in self.skipped]
        return vars(self) | {"path": str(self.path), "skipped": skipped, "trades": list(map(asdict, self.trades))}


def index(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    embedder: str | None = None,
    reranker: str | None = None,
    writer: str | None = None,
    cases: str | os.PathLike[str] | None = None,
    decline: str | None = None,
    threshold: float | None = None,
    settings: Settings | None = None,
    progress: OnProgress = no_progress,
) -> Indexed:
    """Index files, folders and archives. An index that is at `output` lends its vectors, and is then replaced.

    The default models suit the documents' language. `decline` is what the index says when its confidence is below
    `threshold`, which `cases` fit unless it is given. It runs in a child process: raise from `progress` to cancel.
    """
    settings, target = settings or load_settings(), Path(output).expanduser()
    if threshold is not None and not 0 <= threshold <= 1:
        raise WorkbenchError("The threshold is a confidence, so it must be from 0 to 1.")
    if target.exists() and not (is_index_file(target) or (target.is_file() and not target.stat().st_size)):
        raise WorkbenchError("{path} exists and is not an index. Write to another file.", path=str(target))
    named: dict[Role, str | None] = {"embedder": embedder, "reranker": reranker, "writer": writer}
    order = _Order(
        paths=[Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)],
        output=target,
        models={role: _lasting_ref(ref, settings) for role, ref in named.items() if ref},
        cases=read_cases(Path(cases), settings.limits.request_bytes).cases if cases else [],
        decline=clean_text(decline or "").strip(),
        threshold=threshold,
        settings=settings,
    )
    return Job(partial(_build, order)).result(progress)


@dataclass(frozen=True)
class _Order:
    paths: list[Path]
    output: Path
    models: dict[Role, str]
    cases: list[Case]
    decline: str
    threshold: float | None
    settings: Settings


def _build(order: _Order, progress: OnProgress) -> Indexed:
    reading = read_documents(order.paths, progress)
    if not (passages := reading.passages):
        if reading.skipped:
            raise WorkbenchError("No document could be read. {reason}", reason=reading.skipped[0].reason)
        raise WorkbenchError("There is no text to index. Give files or folders that hold documents.")
    spread = passages[:: 1 + len(passages) // _SAMPLED_PASSAGES]
    sample = [passage.text for passage in spread]
    models = (ENGLISH_MODELS if is_mostly_english(sample) else MULTILINGUAL_MODELS) | order.models
    parts = prepare_parts(models, order.settings, progress, {})
    with ExitStack() as stack:
        # All are opened first, so that a wrong name is refused before the long work.
        embedder = TextEmbedder(parts["embedder"], stack, progress)
        reranker = open_reranker(parts["reranker"], progress)
        names: dict[Role, str] = {"embedder": embedder.name}
        if "writer" in parts:
            with ExitStack() as briefly:
                names["writer"] = open_writer(parts["writer"], briefly, progress).info.model
        header = IndexHeader(
            models=models,
            remote_models={role: name for role, name in names.items() if isinstance(parts[role], Server)},
            dimensions=len(embedder.probe),
            probe=embedder.probe,
            documents=len(reading.documents),
            passages=len(passages),
            threshold=DEFAULT_THRESHOLD if order.threshold is None else order.threshold,
            decline=order.decline or (_DECLINE_IN_CHINESE if is_mostly_chinese(sample) else _DECLINE),
            headings=_top_headings(passages),
            names=names_in(text for passage in spread for text in (*passage.headings[-1:], passage.text)),
        )
        check_disk(order.output, sum(6 * len(passage.text) + 2 * header.dimensions for passage in passages))
        vectors = _earlier_vectors(order.output, embedder)
        embedded = sum(digest(passage) not in vectors for passage in passages)
        trades: tuple[Trade, ...] = ()
        with staged(order.output.resolve(), order.settings.cache, replace=True) as draft:
            write_index(draft, header, _with_vectors(passages, vectors, embedder, progress))
            if order.cases:
                with IndexFile(draft) as written:
                    asked = ask_cases(Search(written, embedder.question, reranker.score), order.cases, progress)
                if order.threshold is None:
                    header = msgspec.structs.replace(header, threshold=fit_threshold(asked))
                    with closing(sqlite3.connect(draft)) as database:
                        write_header(database, header)
                trades = trades_around(header.threshold, asked)
    skipped = tuple(reading.skipped)
    return Indexed(order.output, header.documents, len(passages), embedded, skipped, models, header.threshold, trades)


def _with_vectors(
    passages: Sequence[Passage], vectors: dict[bytes, bytes], embedder: TextEmbedder, progress: OnProgress
) -> Iterator[tuple[Passage, bytes]]:
    for start in range(0, len(passages), _PASSAGES_AT_ONCE):
        progress(Progress(Message("Indexing the passages"), start, len(passages)))
        batch = [(passage, digest(passage)) for passage in passages[start : start + _PASSAGES_AT_ONCE]]
        if new := {key: embedded_texts(passage) for passage, key in batch if key not in vectors}:
            packed = map(pack, embedder.passages([text for texts in new.values() for text in texts]))
            vectors.update({key: b"".join(islice(packed, len(texts))) for key, texts in new.items()})
        yield from ((passage, vectors[key]) for passage, key in batch)


def _earlier_vectors(path: Path, embedder: TextEmbedder) -> dict[bytes, bytes]:
    with suppress(WorkbenchError), IndexFile(path) as earlier:  # there may be none, or a damaged one
        if embedder.made(earlier.header.probe):
            return earlier.vectors_by_digest()
    return {}


def _lasting_ref(typed: str, settings: Settings) -> str:
    """A reference that means the same from any working directory."""
    ref = read_ref(typed, settings)
    if isinstance(ref, RemoteRef):
        if parse_address(ref.url, None).secrets:
            raise WorkbenchError("An index keeps its server's address, so give the key as remote_key and not in it.")
        return ref.url
    return str(ref.path.absolute()) if isinstance(ref, LocalRef) else typed.strip()


def _top_headings(passages: Sequence[Passage]) -> tuple[str, ...]:
    """Each document's title. With only a few documents, their sections come next."""
    headings: list[str] = []
    for depth in (0, 1):
        sizes = Counter(passage.headings[depth] for passage in passages if len(passage.headings) > depth)
        headings += [heading for heading, _ in sizes.most_common(_TOP_HEADINGS)]
    return tuple(dict.fromkeys(headings))[:_TOP_HEADINGS]
