"""A cross-encoder on llama.cpp: it reads a query and a text together, and scores how well the text answers it.

BERT marks the two with different segment embeddings, and llama.cpp gives every token the first. So the tokens'
embeddings are looked up here, and the difference between the two segments is added to the text's.
"""

import os
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.machine import threads_for
from workbench.engines.contract import EngineInfo
from workbench.engines.events import Accepted, Event, Finished, Scores
from workbench.engines.llamacpp.embedder import BATCH_TOKENS
from workbench.errors import WorkbenchError
from workbench.llama.embedding import EmbeddingContext
from workbench.llama.model import Model
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.stored import DTYPES, StoredTensor
from workbench.prompts.request import Request, RerankRequest
from workbench.prompts.tokenizers.wordpiece import rebuild_wordpiece, uses_wordpiece
from workbench.settings import Settings

_MOST_TOKENS = 512
# The end of a longer text could not be among its first tokens, so it is not even tokenized.
_MOST_CHARACTERS = 100 * _MOST_TOKENS


class _Pair(NamedTuple):
    ids: list[int]
    text_start: int


class LlamaReranker:
    def __init__(self, model: Model, path: Path, settings: Settings) -> None:
        self._model = model
        tensors = open_gguf(path).tensors
        if model.metadata("general.architecture") != "bert" or "cls.output.weight" not in tensors:
            raise WorkbenchError(
                "{name} is not a BERT reranker with its whole head, so its scores would be wrong. "
                "Name the model's own checkpoint, such as cross-encoder/ms-marco-MiniLM-L6-v2.",
                name=path.name,
            )
        self._token_table = tensors["token_embd.weight"]
        self._file = path.open("rb")  # as llama.cpp's mapping does, it outlasts the file's removal
        self._wordpiece = rebuild_wordpiece(model) if uses_wordpiece(model) else None
        segments = tensors["token_types.weight"].flat().reshape(-1, self._token_table.shape[1])
        self._second_segment = segments[-1] - segments[0]  # RoBERTa has only one
        self._tokens = min(_MOST_TOKENS, model.trained_context)
        self._context = EmbeddingContext(
            model, tokens=self._tokens, threads=threads_for(settings.threads), flash_attention=settings.flash_attention
        )
        if self._context.dimensions != 1:
            raise WorkbenchError("{name} is not a model that generates text. Pick a chat model.", name=path.name)
        self.info = EngineInfo(
            engine="llama.cpp",
            model=path.name,
            context=self._tokens,
            slots=1,
            chats=False,
            reranks=True,
            path=str(path),
            tokenizer_path=str(path),
        )

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """The model's logit for each text."""
        return [score for batch in self._batches(query, texts) for score in self._run(batch)]

    def answer(self, request: Request) -> Generator[Event, None, None]:
        assert isinstance(request, RerankRequest)
        started, tokens = time.perf_counter(), 0
        yield Accepted()
        for batch in self._batches(request.query, request.texts):
            tokens += sum(len(pair.ids) for pair in batch)
            yield Scores(tuple(self._run(batch)))
        yield Finished(
            finish_reason="stop",
            prompt_tokens=tokens,
            cached_tokens=0,
            completion_tokens=0,
            prefill_seconds=time.perf_counter() - started,
        )

    def close(self) -> None:
        self._file.close()

    def _batches(self, query: str, texts: Sequence[str]) -> Iterator[list[_Pair]]:
        asked, room = self._encode(query), min(BATCH_TOKENS, self._tokens)
        batch: list[_Pair] = []
        for text in texts:
            pair = self._pair(asked, self._encode(text))
            if batch and len(pair.ids) + sum(len(other.ids) for other in batch) > room:
                yield batch
                batch = []
            batch.append(pair)
        if batch:
            yield batch

    def _encode(self, text: str) -> list[int]:
        """With a marker at each end."""
        if self._wordpiece:
            return list(self._wordpiece.encode(text[:_MOST_CHARACTERS]).ids)
        return self._model.encode(text[:_MOST_CHARACTERS], add_special=True)

    def _pair(self, query: list[int], text: list[int]) -> _Pair:
        """Joined and cut to length as transformers does it: the longer of the two gives way first."""
        start, end = query[0], query[-1]
        between = [end] if self._wordpiece else [end, end]
        room = self._tokens - 2 - len(between)
        first, second = query[1:-1], text[1:-1]
        if len(first) <= len(second):
            first = first[: room // 2]
            second = second[: room - len(first)]
        else:
            second = second[: room // 2]
            first = first[: room - len(second)]
        return _Pair([start, *first, *between, *second, end], 1 + len(first) + len(between))

    def _run(self, batch: Sequence[_Pair]) -> list[float]:
        rows = [_look_up(self._file, self._token_table, pair.ids) for pair in batch]
        for pair, own in zip(batch, rows, strict=True):
            own[pair.text_start :] += self._second_segment
        return [float(row[0]) for row in self._context.embed([pair.ids for pair in batch], np.concatenate(rows))]


def _look_up(file: BinaryIO, table: StoredTensor, ids: list[int]) -> NDArray[np.float32]:
    """The rows are read from the file, so that the table, which is half of a small model, takes no memory."""
    size = table.size // table.shape[0]
    data = b"".join(os.pread(file.fileno(), size, table.offset + token * size) for token in ids)
    rows = np.frombuffer(data, np.uint8).reshape(len(ids), size)
    if table.dtype in DTYPES:
        return rows.view(DTYPES[table.dtype]).astype(np.float32)
    import gguf  # only a quantized file needs it

    return gguf.quants.dequantize(rows, gguf.GGMLQuantizationType[table.dtype])
