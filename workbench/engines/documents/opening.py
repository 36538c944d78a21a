"""Opening the models that an index uses, from the process that searches.

An embedder or a reranker on the CPU is loaded into that very process, which saves an interpreter for each.
"""

import importlib
import re
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from workbench.core.progress import OnProgress
from workbench.documents.store import Vector, pack
from workbench.engines.contract import Engine
from workbench.engines.documents.parts import Part, Server, wrong_kind
from workbench.engines.llamacpp.reranker import LlamaReranker
from workbench.engines.local_engine import LocalEngine
from workbench.engines.worker.commands import Launch
from workbench.engines.worker.embedding import Embedder, normalized, truncated
from workbench.prompts.request import EmbeddingRequest

_PROBE = "The quick brown fox jumps over the lazy dog."
_SAME_MODEL_COSINE = 0.98  # quantizing a model, or running it on an NPU, moves its vectors less than this


def open_engine(part: Part, stack: ExitStack, progress: OnProgress) -> Engine:
    if isinstance(part, Server):
        engine: Engine = importlib.import_module("workbench.engines.remote").connect(part.url, part.settings)
    else:
        engine = LocalEngine(part, progress)
    stack.callback(engine.close)
    return engine


def open_writer(part: Part, stack: ExitStack, progress: OnProgress) -> Engine:
    engine = open_engine(part, stack, progress)
    if not (engine.info.chats and engine.info.generates_tokens):
        raise wrong_kind("writer", engine.info.model)
    return engine


def open_reranker(part: Part, progress: OnProgress) -> LlamaReranker:
    if isinstance(part, Server) or part.holds_device:
        raise wrong_kind("reranker", _name(part))
    if not isinstance(loaded := _load_here(part, progress), LlamaReranker):
        raise wrong_kind("reranker", part.name)
    return loaded


class TextEmbedder:
    """Texts to vectors of length 1, on the CPU, an NPU or a server. The end of a text that is too long is left out."""

    def __init__(self, part: Part, stack: ExitStack, progress: OnProgress) -> None:
        self._model: Embedder | Engine
        self._is_local = not isinstance(part, Server)  # not every server takes the option to truncate
        if isinstance(part, Server) or part.holds_device:
            self._model = engine = open_engine(part, stack, progress)
            self.name, embeds = engine.info.model, engine.info.embeds
        elif embeds := isinstance(loaded := _load_here(part, progress), Embedder):
            assert isinstance(loaded, Embedder)
            self._model, self.name = loaded, part.name
        if not embeds:
            raise wrong_kind("embedder", _name(part))
        # E5 models were trained with these in front, and search badly without them.
        is_e5 = "e5" in re.split(r"[\W_]+", self.name.lower())
        self._query_prefix, self._passage_prefix = ("query: ", "passage: ") if is_e5 else ("", "")
        (self._probe,) = self.passages([_PROBE])

    @property
    def probe(self) -> bytes:
        return pack(self._probe)

    def made(self, probe: bytes) -> bool:
        """Whether an index with this probe has this model's vectors."""
        other = np.frombuffer(probe, np.int8).astype(np.float32)
        return len(other) == len(self._probe) and other @ self._probe > _SAME_MODEL_COSINE * np.linalg.norm(other)

    def question(self, text: str) -> Vector:
        return np.asarray(self._embed([self._query_prefix + text])[0])

    def passages(self, texts: Sequence[str]) -> Vector:
        return self._embed([self._passage_prefix + text for text in texts])

    def _embed(self, texts: list[str]) -> Vector:
        if not isinstance(self._model, Embedder):
            request = EmbeddingRequest(tuple(texts), truncate=self._is_local)
            return np.array(self._model.submit(request).collect().vectors, np.float32)
        limits = self._model.capabilities
        batches: list[list[list[int]]] = []
        for text in texts:
            kept = truncated(self._model, self._model.encode(text))
            last = batches[-1] if batches else None
            if last and len(last) < limits.batch_texts and sum(map(len, last)) + len(kept) <= limits.batch_tokens:
                last.append(kept)
            else:
                batches.append([kept])
        return normalized(np.concatenate(list(map(self._model.embed, batches))))


def _load_here(launch: Launch, progress: OnProgress) -> object:
    return importlib.import_module(launch.module).load(launch.prepared, launch.settings, progress)


def _name(part: Part) -> str:
    return part.url if isinstance(part, Server) else part.name
