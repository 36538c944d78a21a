"""whisper.cpp's encoder and decoder, one step at a time. Its ggml cannot share a process with llama.cpp's.

pywhispercpp supplies the built library. Its own bindings give no logits, so the C functions are called directly.
"""

import ctypes
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_void_p
from pathlib import Path

import numpy as np

from workbench.core.cores import CoreShare, short_spinning
from workbench.errors import WorkbenchError, import_extra
from workbench.speech.sound import Samples

WINDOW_STEP = 256
"""whisper.cpp pads a window to a multiple of this, and attends to the padding as if it were sound."""
_TOKENS_AT_ONCE = 16  # each takes 0.4 MB for logits
_ERROR = 4  # as in ggml.h
_Log = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)


class _ContextOptions(ctypes.Structure):
    """The start of whisper_context_params. The rest keeps its defaults."""

    _fields_ = (("use_gpu", c_bool), ("flash_attn", c_bool), ("rest", c_void_p * 16))


class _RunOptions(ctypes.Structure):
    """The start of whisper_full_params. The rest keeps its defaults."""

    _fields_ = (
        ("strategy", c_int),
        ("n_threads", c_int),
        ("n_max_text_ctx", c_int),
        ("offset_ms", c_int),
        ("duration_ms", c_int),
        ("switches", c_bool * 9),
        ("timestamp_options", c_int * 5),
        ("debug_mode", c_bool),
        ("audio_ctx", c_int),
        ("rest", c_void_p * 64),
    )


# Each function's result, and then its arguments. Those not listed take the context and give an int.
_SIGNATURES: dict[str, tuple[type | None, ...]] = {
    "whisper_log_set": (None, _Log, c_void_p),
    "whisper_context_default_params": (_ContextOptions,),
    "whisper_init_from_file_with_params_no_state": (c_void_p, c_char_p, _ContextOptions),
    "whisper_init_state": (c_void_p, c_void_p),
    "whisper_free_state": (None, c_void_p),
    "whisper_free": (None, c_void_p),
    "whisper_full_default_params": (_RunOptions, c_int),
    "whisper_full_with_state": (c_int, c_void_p, c_void_p, _RunOptions, c_void_p, c_int),
    "whisper_encode_with_state": (c_int, c_void_p, c_void_p, c_int, c_int),
    "whisper_decode_with_state": (c_int, c_void_p, c_void_p, c_void_p, c_int, c_int, c_int),
    "whisper_get_logits_from_state": (POINTER(c_float), c_void_p),
    "whisper_tokenize": (c_int, c_void_p, c_char_p, c_void_p, c_int),
    "whisper_token_to_str": (c_char_p, c_void_p, c_int),
    "whisper_lang_str": (c_char_p, c_int),
}


def library() -> ctypes.CDLL:
    with short_spinning():
        module = import_extra("_pywhispercpp", "speech")

    api = ctypes.CDLL(module.__file__)  # a symbol is also looked for in the libraries that the module links to
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(api, name)
        function.restype, function.argtypes = result, arguments
    return api


class Whisper:
    def __init__(self, path: Path, threads: int) -> None:
        self._api = api = library()
        self._cores = CoreShare(threads)
        self._errors: deque[str] = deque(maxlen=8)
        self._log = _Log(self._remember)  # C holds only a pointer to it
        api.whisper_log_set(self._log, None)
        options = api.whisper_context_default_params()
        options.use_gpu, options.flash_attn = False, True
        self._state: int | None = None
        self._context = c_void_p(api.whisper_init_from_file_with_params_no_state(os.fsencode(path), options))
        if not self._context:
            raise WorkbenchError(
                "{name} could not be loaded ({reason}). Copy or download it again.",
                name=path.name,
                reason=self._errors[0] if self._errors else "?",
            )
        self.vocabulary_size, self.window = self._number("n_vocab"), self._number("n_audio_ctx")
        self.text_context = self._number("n_text_ctx")
        self.start, self.end = self._number("token_sot"), self._number("token_eot")
        self.earlier_text, self.no_speech = self._number("token_prev"), self._number("token_nosp")
        self.transcribe, self.no_timestamps = self._number("token_transcribe"), self._number("token_not")
        tokens = range(self.start + 1, self._number("token_translate")) if self._number("is_multilingual") else ()
        self.languages = {api.whisper_lang_str(number).decode(): token for number, token in enumerate(tokens)}
        """Each language's code and token. A model for English alone has none."""

    @contextmanager
    def listening(self, samples: Samples, positions: int) -> Iterator[None]:
        """Inside, `decode` hears the first `positions` fiftieths of a second of the samples and of silence after them.

        Afterwards nothing of them is left, and the working memory is free.
        """
        api, samples = self._api, np.ascontiguousarray(samples, np.float32)
        self._state = state = api.whisper_init_state(self._context)
        self._check(0 if state else -1)
        try:
            # Only whisper_full can shorten the window. Asked for 100 ms, it does that and the spectrogram, and no more.
            options = api.whisper_full_default_params(0)
            options.n_threads, options.duration_ms, options.audio_ctx = 1, 100, positions
            self._check(api.whisper_full_with_state(self._context, state, options, samples.ctypes.data, len(samples)))
            self._check(api.whisper_encode_with_state(self._context, state, 0, self._cores.threads()))
            yield
        finally:
            self._state = None
            api.whisper_free_state(state)

    def decode(self, tokens: Sequence[int], kept: int) -> Samples:
        """The logits that follow `tokens`, which come after the first `kept` of those decoded before."""
        assert self._state
        for start in range(0, len(tokens), _TOKENS_AT_ONCE):
            part = tokens[start : start + _TOKENS_AT_ONCE]
            ids, threads = (c_int * len(part))(*part), self._cores.threads()
            self._check(
                self._api.whisper_decode_with_state(self._context, self._state, ids, len(ids), kept + start, threads)
            )
        logits = self._api.whisper_get_logits_from_state(self._state)
        return np.ctypeslib.as_array(logits, (len(part), self.vocabulary_size))[-1].copy()

    def tokenize(self, text: str) -> list[int]:
        spelled = text.replace("\0", " ").encode()
        ids = (c_int * len(spelled))()
        return ids[: self._api.whisper_tokenize(self._context, spelled, ids, len(ids))]

    def spell(self, tokens: Sequence[int]) -> str:
        return b"".join(self._api.whisper_token_to_str(self._context, token) for token in tokens).decode(
            errors="ignore"
        )

    def close(self) -> None:
        self._api.whisper_free(self._context)
        self._api.whisper_log_set(_Log(), None)

    def _number(self, name: str) -> int:
        return int(getattr(self._api, f"whisper_{name}")(self._context))

    def _remember(self, level: int, text: bytes, _: object) -> None:
        if level == _ERROR:
            self._errors.append(text.decode(errors="replace").split(": ", 1)[-1].strip())

    def _check(self, status: int) -> None:
        if status:
            raise WorkbenchError("whisper.cpp failed ({status}). The machine may be out of memory.", status=status)
