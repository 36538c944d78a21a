"""The llama.cpp back end for a GGUF that makes embeddings."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.core.machine import threads_for
from workbench.engines.worker.embedding import EmbedderCapabilities
from workbench.llama.embedding import EmbeddingContext
from workbench.llama.library import library
from workbench.llama.model import Model
from workbench.models.gguf_layout import TRUNCATION_KEY
from workbench.prompts.tokenizers.wordpiece import rebuild_wordpiece, uses_wordpiece
from workbench.settings import Settings

# Attention spans a whole batch, so its cost grows with the square of the batch. Short texts do best in small ones.
BATCH_TOKENS = 128
# Threads that share a batch wait for each other after every operation, and an encoder's operations are small. So
# several texts are dealt out to lanes: small contexts that run side by side, each with its share of the threads.
_LANE_TOKENS = 256
_MOST_LANES = 4
# Lanes lose their lead when the fullest holds more than this many times the average.
_MOST_UNEVEN = 1.25
_LANE_ROOM = int(_LANE_TOKENS * _MOST_UNEVEN)


class LlamaEmbedder:
    def __init__(self, model: Model, path: Path, settings: Settings) -> None:
        self._model = model
        self._wordpiece = rebuild_wordpiece(model) if uses_wordpiece(model) else None
        context = min(settings.context, model.trained_context or settings.context)
        threads = threads_for(settings.threads)
        make_context = partial(EmbeddingContext, model, flash_attention=settings.flash_attention)
        self._context = make_context(tokens=context, threads=threads)
        # A decoder would need a cache for each lane, and a GPU runs one batch at a time anyway.
        on_gpu = settings.gpu_layers and library().describe()["gpu_offload"]
        lanes = 0 if model.generates_text or on_gpu else _lane_count(threads)
        # With room to spare, since a full batch seldom splits into equal parts.
        self._lanes = [make_context(tokens=_LANE_ROOM, threads=threads // lanes) for _ in range(lanes)]
        self._lane_threads = ThreadPoolExecutor(_MOST_LANES)
        self.capabilities = EmbedderCapabilities(
            engine="llama.cpp",
            context=context,
            truncation=min(context, int(model.metadata(TRUNCATION_KEY) or context)),
            dimensions=self._context.dimensions,
            batch_tokens=min(lanes * _LANE_TOKENS or BATCH_TOKENS, context),
            batch_texts=self._context.max_sequences,
            lanes=[lane.embed for lane in self._lanes],
            tokenizer_path=str(path),
        )
        self.embed([self.encode("a")])  # read the weights in now, so that the first request does not wait for the disk

    def encode(self, text: str) -> list[int]:
        if self._wordpiece:
            return list(self._wordpiece.encode(text).ids)
        return self._model.encode(text, add_special=True)

    def embed(self, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        if not (shares := _deal_evenly([len(text) for text in texts], len(self._lanes))):
            return self._context.embed(texts)
        running = [
            self._lane_threads.submit(lane.embed, [texts[index] for index in share])
            for lane, share in zip(self._lanes, shares, strict=True)
        ]
        wait(running)  # before an error is raised, since the next batch must find every lane free
        rows = np.empty((len(texts), self.capabilities.dimensions), np.float32)
        for share, work in zip(shares, running, strict=True):
            rows[share] = work.result()
        return rows

    def close(self) -> None:
        """All of its memory goes with the process."""


def _lane_count(threads: int) -> int:
    """As many as leave no thread idle, or 0."""
    return max((lanes for lanes in range(2, _MOST_LANES + 1) if threads % lanes == 0), default=0)


def _deal_evenly(lengths: Sequence[int], lanes: int) -> list[list[int]] | None:
    """The indices of each lane's texts, or None where the texts do not keep all the lanes busy."""
    if not 0 < lanes <= len(lengths):
        return None
    shares: list[list[int]] = [[] for _ in range(lanes)]
    loads = [0] * lanes
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(index)
        loads[lightest] += lengths[index]
    return shares if max(loads) <= _MOST_UNEVEN * sum(loads) / lanes else None
