"""A llama.cpp context that turns token sequences into one vector each."""

import ctypes
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.core.cores import CoreShare
from workbench.errors import WorkbenchError
from workbench.llama.library import library
from workbench.llama.model import Model

MAX_SEQUENCES = 64
_MEAN, _CLS, _LAST, _RANK = "1", "2", "3", "4"  # llama.cpp's pooling types


def gives_scores(model: Model) -> bool:
    """Whether the model ends in a head, whose outputs take the place of a vector."""
    return _setting(model, "pooling_type") == _RANK


def makes_embeddings(model: Model) -> bool:
    if _setting(model, "pooling_type") in (_MEAN, _CLS, _LAST):
        return True
    return _setting(model, "pooling_type") in (None, "0") and _setting(model, "attention.causal") == "false"


class EmbeddingContext:
    def __init__(
        self, model: Model, *, tokens: int, threads: int, flash_attention: bool = True, each_token: bool = False
    ) -> None:
        """`tokens` is the most that one call takes, over all its sequences. With `each_token`, nothing is pooled."""
        self._api = api = library().api
        self._tokens, self._each_token = tokens, each_token
        count_outputs = api.llama_model_n_cls_out if gives_scores(model) else api.llama_model_n_embd_out
        self.dimensions: int = count_outputs(model.pointer)
        params = api.llama_context_default_params()
        params.embeddings = True
        # Every token of a text attends to every other, so a text cannot be split between batches.
        params.n_ctx = params.n_batch = params.n_ubatch = tokens
        self.max_sequences = params.n_seq_max = min(MAX_SEQUENCES, tokens)
        params.n_threads = params.n_threads_batch = threads
        self._cores = CoreShare(threads)
        params.kv_unified = True
        params.no_perf = True
        params.flash_attn_type = (
            api.LLAMA_FLASH_ATTN_TYPE_AUTO if flash_attention else api.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        if each_token:
            params.pooling_type = api.LLAMA_POOLING_TYPE_NONE
        elif _setting(model, "pooling_type") in (None, "0"):  # older files name none
            params.pooling_type = api.LLAMA_POOLING_TYPE_MEAN
        library().log.clear()
        self._pointer = api.llama_init_from_model(model.pointer, params)
        if not self._pointer:
            raise WorkbenchError(
                "llama.cpp cannot make a context of {cells:,} tokens: {reason}. Try a smaller context.",
                cells=tokens,
                reason=library().first_error(),
            )
        self._batch = api.llama_batch_init(tokens, 0, 1)
        self.close = weakref.finalize(self, _free, self._pointer, self._batch, model)
        self.close.atexit = False

    def embed(
        self, sequences: Sequence[Sequence[int]], inputs: NDArray[np.float32] | None = None
    ) -> NDArray[np.float32]:
        """A row for each sequence, not normalized. `inputs` has a row for each token, in place of the model's own."""
        if sum(map(len, sequences)) > self._tokens or len(sequences) > self.max_sequences:
            raise ValueError("more tokens or sequences than the batch holds")  # llama.cpp would abort
        api, batch, row = self._api, self._batch, 0
        tokens, positions, counts, owners, wanted = batch.token, batch.pos, batch.n_seq_id, batch.seq_id, batch.logits
        for number, sequence in enumerate(sequences):
            for position, token in enumerate(sequence):
                tokens[row], positions[row], counts[row], wanted[row] = token, position, 1, True
                owners[row][0] = number
                row += 1
        batch.n_tokens, threads = row, self._cores.threads()
        api.llama_set_n_threads(self._pointer, threads, threads)
        if inputs is not None:
            batch = api.llama_batch.from_buffer_copy(batch)  # the original is kept as it is, to be freed
            batch.token, batch.embd = None, inputs.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        if memory := api.llama_get_memory(self._pointer):  # only decoders, such as Qwen3-Embedding, have a cache
            api.llama_memory_clear(memory, False)
        if status := api.llama_decode(self._pointer, batch):
            raise WorkbenchError(
                "llama.cpp failed to run the model (status {status}). Try a smaller context or batch size.",
                status=status,
            )
        if self._each_token:
            return np.ctypeslib.as_array(api.llama_get_embeddings(self._pointer), (row, self.dimensions)).copy()
        rows = (api.llama_get_embeddings_seq(self._pointer, number) for number in range(len(sequences)))
        return np.stack([np.ctypeslib.as_array(pointer, (self.dimensions,)) for pointer in rows])


def _setting(model: Model, name: str) -> str | None:
    return model.metadata(f"{model.metadata('general.architecture')}.{name}")


def _free(pointer: object, batch: object, model: Model) -> None:
    """Takes the model so that it outlives its context."""
    library().api.llama_batch_free(batch)
    library().api.llama_free(pointer)
