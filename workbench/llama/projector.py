"""A vision projector opened by libmtmd: it cuts a picture into chunks, and turns each into rows for the model."""

import ctypes
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.llama.context import Context
from workbench.llama.library import library
from workbench.llama.model import Model

_TEXT_CHUNK = 0
# About one transformer layer.
_OPERATIONS_BETWEEN_PAUSES = 16


class ImageChunk:
    """A picture, or one tile of it, resized and ready for the encoder."""

    def __init__(self, api: Any, borrowed: object) -> None:
        self.pointer = api.mtmd_input_chunk_copy(borrowed)
        weakref.finalize(self, api.mtmd_input_chunk_free, self.pointer).atexit = False
        self.tokens: int = api.mtmd_input_chunk_get_n_tokens(self.pointer)
        self.positions: int = api.mtmd_input_chunk_get_n_pos(self.pointer)
        """Fewer than its tokens where positions have rows and columns (M-RoPE)."""


class Projector:
    def __init__(
        self, path: Path, model: Model, *, threads: int, use_gpu: bool, most_tokens: int, batch_size: int
    ) -> None:
        """`most_tokens` is libmtmd's own budget for one picture. Families of one fixed size ignore it."""
        self._api = api = library().vision_api()
        self._model, self._batch_size = model, batch_size
        self._pause: Callable[[], bool] = lambda: True
        self._operations = 0
        params = api.mtmd_context_params_default()
        params.n_threads, params.use_gpu, params.image_max_tokens = threads, use_gpu, most_tokens
        params.warmup = params.print_timings = False
        params.cb_eval = self._callback = library().api.ggml_backend_sched_eval_callback(self._after_operation)
        library().log.clear()
        self._pointer = api.mtmd_init_from_file(os.fsencode(path), model.pointer, params)
        if not self._pointer:
            raise WorkbenchError(
                "llama.cpp cannot load the projector {name}: {reason}. Use the one that was made for this model.",
                name=path.name,
                reason=library().first_error(),
            )
        self.sees: bool = api.mtmd_support_vision(self._pointer)

    def split(self, width: int, height: int, rgb: bytes) -> list[list[int] | ImageChunk]:
        """What stands for a picture in a prompt: its family's markers as token ids, and its chunks. Thread-safe."""
        api, marker = self._api, self._api.mtmd_default_marker()
        bitmap = api.mtmd_bitmap_init(width, height, ctypes.cast(ctypes.c_char_p(rgb), ctypes.POINTER(ctypes.c_uint8)))
        chunks = api.mtmd_input_chunks_init()
        try:
            text = api.mtmd_input_text(marker, len(marker), False, True)
            if api.mtmd_tokenize(self._pointer, chunks, ctypes.byref(text), (ctypes.c_void_p * 1)(bitmap), 1):
                raise WorkbenchError(
                    "This model cannot take a picture of {width} x {height} pixels. Crop or resize it.",
                    width=width,
                    height=height,
                )
            count = api.mtmd_input_chunks_size(chunks)
            return [self._read(api.mtmd_input_chunks_get(chunks, index)) for index in range(count)]
        finally:
            api.mtmd_input_chunks_free(chunks)
            api.mtmd_bitmap_free(bitmap)

    def _read(self, chunk: object) -> list[int] | ImageChunk:
        if self._api.mtmd_input_chunk_get_type(chunk) != _TEXT_CHUNK:
            return ImageChunk(self._api, chunk)
        count = ctypes.c_size_t()
        tokens = self._api.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
        return list(tokens[: count.value])

    def must_go_in_whole(self, chunk: ImageChunk) -> bool:
        """In some families, such as Gemma 3, each of a picture's tokens attends to all the others."""
        return bool(self._api.mtmd_decode_use_non_causal(self._pointer, chunk.pointer))

    def encode(self, chunk: ImageChunk, pause: Callable[[], bool]) -> NDArray[np.float32]:
        """One at a time. `pause` is called between layers; once it returns False, the rows are meaningless."""
        self._pause = pause
        if self._api.mtmd_encode_chunk(self._pointer, chunk.pointer):
            raise WorkbenchError("llama.cpp failed to encode a picture. The machine may be out of memory.")
        width = library().api.llama_model_n_embd_inp(self._model.pointer)
        return np.ctypeslib.as_array(self._api.mtmd_get_output_embd(self._pointer), (chunk.tokens, width)).copy()

    def _after_operation(self, tensor: object, asking: bool, _: object) -> bool:
        """ggml first asks whether to stop after this operation. If so, it calls again, and False ends the graph."""
        if asking:
            self._operations += 1
            return self._operations % _OPERATIONS_BETWEEN_PAUSES == 0
        return self._pause()

    def feed(self, context: Context, slot: int, position: int, chunk: ImageChunk, rows: NDArray[np.float32]) -> None:
        api = self._api
        status = api.mtmd_helper_decode_image_chunk(
            self._pointer,
            context.pointer,
            chunk.pointer,
            rows.ctypes.data_as(ctypes.POINTER(ctypes.c_float)),
            position,
            slot,
            self._batch_size,
            ctypes.byref(ctypes.c_int32()),
            api.mtmd_helper_post_decode_callback(),
            None,
        )
        context.check(status)
