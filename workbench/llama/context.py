"""A llama.cpp context: one pool of KV cache shared by several sequences, and the call that feeds it."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.llama.library import library
from workbench.llama.model import Model


class Feed(NamedTuple):
    """Tokens to append to one sequence."""

    slot: int
    position: int
    """How many tokens the sequence already holds."""
    tokens: Sequence[int]
    outputs: int
    """How many of the last tokens need logits."""


class Context:
    def __init__(
        self,
        model: Model,
        *,
        cells: int,
        threads: int,
        slots: int = 1,
        batch_size: int = 512,
        max_outputs: int | None = None,
        flash_attention: bool = True,
    ) -> None:
        """`max_outputs` bounds the rows of logits in one call, and so the compute buffer, which they dominate."""
        self._api = api = library().api
        self._model = model
        params = api.llama_context_default_params()
        params.n_ctx = cells
        params.n_seq_max = slots
        params.n_batch = params.n_ubatch = batch_size
        params.n_outputs_max = min(max_outputs or batch_size, batch_size)
        params.n_threads = params.n_threads_batch = threads
        params.kv_unified = True
        params.swa_full = True  # sliding-window layers keep every position, so any prefix can be reused
        params.no_perf = True
        params.flash_attn_type = (
            api.LLAMA_FLASH_ATTN_TYPE_AUTO if flash_attention else api.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        library().log.clear()
        self._pointer = api.llama_init_from_model(model.pointer, params)
        if not self._pointer:
            raise WorkbenchError(
                "llama.cpp cannot make a context of {cells:,} tokens: {reason}. Try a smaller context.",
                cells=cells,
                reason=library().first_error(),
            )
        self._memory = api.llama_get_memory(self._pointer)
        self.batch_size: int = api.llama_n_batch(self._pointer)
        self._batch = batch = api.llama_batch_init(self.batch_size, 0, 1)
        self.close = weakref.finalize(self, _free, self._pointer, batch, model)
        self.close.atexit = False

    def decode(self, feeds: Sequence[Feed]) -> NDArray[np.float32]:
        """One row of logits per output asked for, in order. The rows are overwritten by the next call."""
        if sum(len(feed.tokens) for feed in feeds) > self.batch_size:
            raise ValueError("more tokens than the batch holds")
        batch, row = self._batch, 0
        tokens, positions, slot_counts, slots, wanted = (
            batch.token,
            batch.pos,
            batch.n_seq_id,
            batch.seq_id,
            batch.logits,
        )
        for feed in feeds:
            first_output = len(feed.tokens) - feed.outputs
            for offset, token in enumerate(feed.tokens):
                tokens[row] = token
                positions[row] = feed.position + offset
                slot_counts[row] = 1
                slots[row][0] = feed.slot
                wanted[row] = offset >= first_output
                row += 1
        batch.n_tokens = row
        if status := self._api.llama_decode(self._pointer, batch):
            raise WorkbenchError(
                "llama.cpp failed to run the model (status {status}). Try a smaller context or batch size.",
                status=status,
            )
        shape = (sum(feed.outputs for feed in feeds), self._model.vocabulary_size)
        if not shape[0]:
            return np.empty(shape, np.float32)
        return np.ctypeslib.as_array(self._api.llama_get_logits(self._pointer), shape)

    def keep(self, slot: int, count: int) -> int:
        """Drop a sequence's tokens from `count` on. Returns how many remain: 0 if the model cannot drop a part."""
        if count and self._api.llama_memory_seq_rm(self._memory, slot, count, -1):
            return count
        self._api.llama_memory_seq_rm(self._memory, slot, -1, -1)
        return 0


def _free(pointer: object, batch: object, model: Model) -> None:
    """Takes the model so that it outlives its context."""
    library().api.llama_batch_free(batch)
    library().api.llama_free(pointer)
