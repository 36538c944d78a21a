"""A GGUF file opened by llama.cpp: its metadata and its vocabulary, with or without the weights."""

import ctypes
import os
import weakref
from functools import cached_property
from pathlib import Path

from workbench.core.memory import release_mapped_files
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import WorkbenchError
from workbench.llama.library import library
from workbench.messages import Message

_RELEASE_EVERY = 0.05  # of the weights
_UNKNOWN, _CONTROL = 1 << 0, 1 << 3  # llama.h's attributes of a token


class Model:
    """For a split model, give the first part. A hostile file can abort the process: open those in a child."""

    def __init__(
        self,
        path: Path,
        *,
        vocabulary_only: bool = False,
        gpu_layers: int = 0,
        amx: bool = False,
        mapped: bool = True,
        progress: OnProgress = no_progress,
    ) -> None:
        self._api = api = library().api
        stage = Message("Loading {name}", name=path.name)
        released_at = -1.0

        def report(fraction: float, _: object) -> bool:
            nonlocal released_at
            # llama.cpp copies some weights into a faster layout, and would keep their originals in memory as well.
            if fraction - released_at >= _RELEASE_EVERY or fraction == 1:
                release_mapped_files()
                released_at = fraction
            progress(Progress(stage, fraction, 1))
            return True

        params = api.llama_model_default_params()
        params.vocab_only = vocabulary_only
        params.n_gpu_layers = gpu_layers
        if not mapped:
            params.load_mode = api.LLAMA_LOAD_MODE_NONE
        params.progress_callback = self._report = api.llama_progress_callback(report)
        library().layouts.offer(amx=amx)
        library().log.clear()
        self.pointer = api.llama_model_load_from_file(os.fsencode(path), params)
        if not self.pointer:
            raise WorkbenchError(
                "llama.cpp cannot load {name}: {reason}. The Inspect tab shows what the file holds.",
                name=path.name,
                reason=library().first_error(),
            )
        self.close = weakref.finalize(self, api.llama_model_free, self.pointer)
        self.close.atexit = False  # a context may still point at the model, and the system frees it anyway
        self._vocabulary = api.llama_model_get_vocab(self.pointer)
        self.vocabulary_size: int = api.llama_vocab_n_tokens(self._vocabulary)
        self.bos_id: int | None = _optional_id(api.llama_vocab_bos(self._vocabulary))
        self.eos_id: int | None = _optional_id(api.llama_vocab_eos(self._vocabulary))
        self.adds_bos: bool = api.llama_vocab_get_add_bos(self._vocabulary)

    def metadata(self, key: str) -> str | None:
        """A scalar value of the header, as text."""
        size = self._api.llama_model_meta_val_str(self.pointer, key.encode(), None, 0)
        if size < 0:
            return None
        buffer = ctypes.create_string_buffer(size + 1)
        self._api.llama_model_meta_val_str(self.pointer, key.encode(), buffer, size + 1)
        return buffer.value.decode(errors="replace")

    @property
    def trained_context(self) -> int:
        """The context that the model was trained for, or 0 when the file does not say."""
        return int(self.metadata(f"{self.metadata('general.architecture')}.context_length") or 0)

    @property
    def chat_template(self) -> str | None:
        return self.metadata("tokenizer.chat_template")

    @property
    def template_markers(self) -> dict[str, str]:
        """The special tokens that chat templates take as variables."""
        markers = {"bos_token": self.bos_id, "eos_token": self.eos_id}
        return {name: self.token_text(token) for name, token in markers.items() if token is not None}

    @property
    def generates_text(self) -> bool:
        """False for embedding, encoder-decoder and diffusion models."""
        causal = self.metadata(f"{self.metadata('general.architecture')}.attention.causal") != "false"
        other = self._api.llama_model_has_encoder(self.pointer) or self._api.llama_model_is_diffusion(self.pointer)
        return causal and not other

    @property
    def keeps_every_position(self) -> bool:
        """False for recurrent and hybrid models, whose state cannot be wound back to an earlier token."""
        return not (self._api.llama_model_is_recurrent(self.pointer) or self._api.llama_model_is_hybrid(self.pointer))

    @property
    def sliding_window(self) -> int:
        """How many tokens its sliding-window layers see, or 0 if it has none."""
        return int(self._api.llama_model_n_swa(self.pointer))

    @cached_property
    def end_ids(self) -> frozenset[int]:
        """Every id that ends generation; chat models often have several."""
        is_end = self._api.llama_vocab_is_eog
        return frozenset(token for token in range(self.vocabulary_size) if is_end(self._vocabulary, token))

    @cached_property
    def markers(self) -> frozenset[str]:
        """The spellings that `encode` reads as tokens only with `parse_special`."""
        kind_of, special = self._api.llama_vocab_get_attr, _CONTROL | _UNKNOWN
        tokens = (token for token in range(self.vocabulary_size) if kind_of(self._vocabulary, token) & special)
        return frozenset(map(self.token_text, tokens))

    def encode(self, text: str, *, add_special: bool = False, parse_special: bool = True) -> list[int]:
        """`add_special` adds the BOS and EOS that the model asks for; `parse_special` reads markers as tokens."""
        data = text.encode(errors="replace")
        capacity = len(data) // 2 + 16
        while True:
            ids = (ctypes.c_int32 * capacity)()
            count = self._api.llama_tokenize(
                self._vocabulary, data, len(data), ids, capacity, add_special, parse_special
            )
            if count >= 0:
                return ids[:count]
            capacity = -count

    def piece(self, token: int, *, special: bool = True) -> bytes:
        """The bytes that a token stands for. With `special` off, control tokens give none."""
        size = 64
        while True:
            buffer = ctypes.create_string_buffer(size)
            count = self._api.llama_token_to_piece(self._vocabulary, token, buffer, size, 0, special)
            if count >= 0:
                return buffer.raw[:count]
            size = -count

    def token_text(self, token: int) -> str:
        """The token as the vocabulary spells it, such as "Ġworld"."""
        return str(self._api.llama_vocab_get_text(self._vocabulary, token).decode(errors="replace"))

    def is_control(self, token: int) -> bool:
        return bool(self._api.llama_vocab_is_control(self._vocabulary, token))


def _optional_id(token: int) -> int | None:
    return token if token >= 0 else None
