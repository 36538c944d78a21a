"""A llama.cpp context: one pool of KV cache shared by several sequences, and the call that feeds it."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.cores import CoreShare
from workbench.errors import CancelledError, WorkbenchError
from workbench.llama.library import library
from workbench.llama.model import Model

# As in ggml.h.
_CACHE_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "bf16": 30}
_ABORTED = 2
# Past this many tokens, llama.cpp splits a lone token's attention among the threads, whose number then sets the
# rounding.
_SPLIT_ATTENTION_FROM = 256


class Feed(NamedTuple):
    """Tokens to append to one sequence."""

    slot: int
    position: int
    """How many tokens the sequence already holds."""
    tokens: Sequence[int]
    outputs: int
    """How many of the last tokens need logits."""
    must_repeat: bool = False
    """Its logits must not depend on how many cores are free just now."""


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
        prefill_threads: int | None = None,
        cache_type: str = "f16",
        full_window: bool = True,
        undoable_tokens: int = 0,
        on_node: Callable[[int, bool], bool] | None = None,
    ) -> None:
        """`max_outputs` bounds the rows of logits in one call, and so the compute buffer, which they dominate.

        With `full_window`, sliding-window layers keep every position. A recurrent layer keeps a copy of its state
        for each of the `undoable_tokens`. `on_node` is ggml's callback for the nodes of the graph: see `tap.py`.
        """
        self._api = api = library().api
        self._model = model
        params = api.llama_context_default_params()
        params.n_ctx = cells
        params.n_seq_max = slots
        params.n_batch = params.n_ubatch = batch_size
        params.n_outputs_max = min(max_outputs or batch_size, batch_size)
        params.n_threads, params.n_threads_batch = self._most_threads = threads, prefill_threads or threads
        self._cores = CoreShare(max(self._most_threads))
        params.n_rs_seq = undoable_tokens
        params.type_k = params.type_v = _CACHE_TYPES[cache_type]
        params.kv_unified = True
        params.swa_full = full_window
        params.no_perf = True
        params.flash_attn_type = (
            api.LLAMA_FLASH_ATTN_TYPE_AUTO if flash_attention else api.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        if on_node:
            params.op_offload = False  # it reads the nodes' data, which must not be on a GPU
            callback = api.ggml_backend_sched_eval_callback(lambda node, asking, _: on_node(node, asking))
            params.cb_eval = self._on_node = callback  # C holds only a pointer to it
        library().log.clear()
        self.pointer = api.llama_init_from_model(model.pointer, params)
        if not self.pointer:
            raise WorkbenchError(
                "llama.cpp cannot make a context of {cells:,} tokens: {reason}. Try a smaller context.",
                cells=cells,
                reason=library().first_error(),
            )
        self.undoable_tokens: int = api.llama_n_rs_seq(self.pointer)  # 0 where the architecture cannot
        # llama.cpp asks after every operation whether to stop. A Python callback would slow each step, so C's
        # strlen answers: it is 1 once this text is not empty.
        self._stop_text = ctypes.create_string_buffer(2)
        asks = ctypes.cast(ctypes.CDLL(None).strlen, api.ggml_abort_callback)
        api.llama_set_abort_callback(self.pointer, asks, ctypes.addressof(self._stop_text))
        self._memory = api.llama_get_memory(self.pointer)
        self.batch_size: int = api.llama_n_batch(self.pointer)
        self._batch = batch = api.llama_batch_init(self.batch_size, 0, 1)
        self.close = weakref.finalize(self, _free, self.pointer, batch, model)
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
        keeps_threads = row == 1 and feeds[0].must_repeat and feeds[0].position >= _SPLIT_ATTENTION_FROM
        free = max(self._most_threads) if keeps_threads else self._cores.threads()
        self._api.llama_set_n_threads(self.pointer, *(min(most, free) for most in self._most_threads))
        self.check(self._api.llama_decode(self.pointer, batch))
        shape = (sum(feed.outputs for feed in feeds), self._model.vocabulary_size)
        if not shape[0]:
            return np.empty(shape, np.float32)
        return np.ctypeslib.as_array(self._api.llama_get_logits(self.pointer), shape)

    def check(self, status: int) -> None:
        """Raise for what a call of `llama_decode` returned, unless it worked."""
        self._stop_text.value = b""
        if status == _ABORTED:
            raise CancelledError("Cancelled.")
        if status:
            raise WorkbenchError(
                "llama.cpp failed to run the model (status {status}). Try a smaller context or batch size.",
                status=status,
            )

    def keep(self, slot: int, count: int) -> int:
        """Drop a sequence's tokens from `count` on. Returns how many remain: 0 if the model cannot drop a part."""
        if count and self._api.llama_memory_seq_rm(self._memory, slot, count, -1):
            return count
        self._api.llama_memory_seq_rm(self._memory, slot, -1, -1)
        return 0

    def first_position(self, slot: int) -> int:
        """The earliest that every layer still holds, or -1. Sliding-window layers overwrite older ones."""
        return int(self._api.llama_memory_seq_pos_min(self._memory, slot))

    def interrupt(self) -> None:
        """From any thread: make the `decode` under way, or else the next one, raise CancelledError."""
        self._stop_text.value = b"x"

    def share(self, source: int, target: int) -> None:
        self._api.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def state_size(self, slot: int, *, partial: bool = False) -> int:
        """`partial` is only the recurrent state and the sliding window, without the other layers' cache."""
        return int(self._api.llama_state_seq_get_size_ext(self.pointer, slot, self._state_flags(partial)))

    def save_state(self, slot: int, *, partial: bool = False, spare: bytearray | None = None) -> bytearray:
        """`spare` is overwritten. Getting fresh pages from the system can take fifty times as long as the copy."""
        size = self.state_size(slot, partial=partial)
        state = spare or bytearray(size)
        state[size:] = bytes(max(0, size - len(state)))
        self._api.llama_state_seq_get_data_ext(
            self.pointer, _address(state), len(state), slot, self._state_flags(partial)
        )
        return state

    def load_state(self, slot: int, state: bytes | bytearray | memoryview, *, partial: bool = False) -> bool:
        flags = self._state_flags(partial)
        return bool(self._api.llama_state_seq_set_data_ext(self.pointer, _address(state), len(state), slot, flags))

    def _state_flags(self, partial: bool) -> int:
        return int(self._api.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY) if partial else 0


def _address(data: bytes | bytearray | memoryview) -> object:
    return np.frombuffer(data, np.uint8).ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))


def _free(pointer: object, batch: object, model: Model) -> None:
    """Takes the model so that it outlives its context."""
    library().api.llama_batch_free(batch)
    library().api.llama_free(pointer)
