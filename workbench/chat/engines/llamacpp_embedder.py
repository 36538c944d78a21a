"""The llama.cpp back end for a GGUF that makes embeddings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.chat.worker.embedding import EmbedderCapabilities
from workbench.core.machine import usable_threads
from workbench.llama.embedding import EmbeddingContext
from workbench.llama.model import Model
from workbench.settings import Settings
from workbench.tokens.wordpiece import rebuild_wordpiece, uses_wordpiece

# Attention spans a whole batch, so its cost grows with the square of the batch. Short texts do best in small ones.
_BATCH_TOKENS = 128


class LlamaEmbedder:
    def __init__(self, model: Model, path: Path, settings: Settings) -> None:
        self._model = model
        self._wordpiece = rebuild_wordpiece(model) if uses_wordpiece(model) else None
        context = min(settings.context, model.trained_context or settings.context)
        self._context = EmbeddingContext(
            model,
            tokens=context,
            threads=settings.threads or usable_threads(),
            flash_attention=settings.flash_attention,
        )
        self.capabilities = EmbedderCapabilities(
            engine="llama.cpp",
            context=context,
            dimensions=self._context.dimensions,
            batch_tokens=min(_BATCH_TOKENS, context),
            batch_texts=self._context.max_sequences,
            tokenizer_path=str(path),
        )
        self.embed([self.encode("a")])  # read the weights in now, so that the first request does not wait for the disk

    def encode(self, text: str) -> list[int]:
        if self._wordpiece:
            return list(self._wordpiece.encode(text).ids)
        return self._model.encode(text, add_special=True)

    def embed(self, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        return self._context.embed(texts)

    def close(self) -> None:
        """All of its memory goes with the process."""
