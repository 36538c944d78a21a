"""Loading the bindings, and keeping llama.cpp's log off the terminal while remembering why it failed."""

import ctypes
import importlib
import os
from collections import deque
from functools import cache
from typing import Any

from workbench.core.cores import short_spinning
from workbench.errors import WorkbenchError, import_extra
from workbench.llama.install_note import check_install
from workbench.llama.kernels import CHOICE_VARIABLE, chosen_kernels, installed_kernels
from workbench.llama.layouts import Layouts

_WARNING, _ERROR = 3, 4  # as in ggml.h; the bindings list older numbers


class Library:
    """The process's one copy of llama.cpp, whose log callback is process-wide."""

    def __init__(self) -> None:
        check_install()
        importlib.invalidate_caches()  # it may have been installed since this process started
        with short_spinning():
            self.api: Any = import_extra("llama_cpp", "llama")
            self.log: deque[tuple[int, str]] = deque(maxlen=2000)
            self._callback = self.api.llama_log_callback(self._remember)  # C holds only a pointer to it
            self.api.llama_log_set(self._callback, ctypes.c_void_p(0))
            self._load_kernels()
        self.api.llama_backend_init()
        self.layouts = Layouts(self.ggml)

    def _load_kernels(self) -> None:
        if not (files := installed_kernels()):
            return
        if not (name := chosen_kernels()):
            self.ggml.ggml_backend_load_all_from_path(os.fsencode(next(iter(files.values())).parent))
        elif name in files:
            self.ggml.ggml_backend_load(os.fsencode(files[name]))
        if self.ggml.ggml_backend_dev_count():
            return
        if name:
            raise WorkbenchError(
                "{variable} names kernels that are not installed, or that this CPU cannot run. Installed: {names}.",
                variable=CHOICE_VARIABLE,
                names=", ".join(sorted(files)),
            )
        raise WorkbenchError(
            "llama.cpp was compiled for another CPU, or the system lacks libgomp1. "
            "To compile it again, run: python -m workbench.llama.installing"
        )

    def _remember(self, level: int, text: bytes, _: object) -> None:
        self.log.append((level, text.decode(errors="replace")))

    def vision_api(self) -> Any:
        """libmtmd, which keeps a log of its own."""
        from llama_cpp import mtmd_cpp

        mtmd_cpp.mtmd_helper_log_set(self._callback, ctypes.c_void_p(0))
        return mtmd_cpp

    @property
    def ggml(self) -> ctypes.CDLL:
        """The tensor library under llama.cpp, for the few functions that the bindings leave out."""
        from llama_cpp import _ggml

        return _ggml.libggml

    def first_error(self) -> str:
        """The first error since the log was last cleared; later ones only repeat that something failed."""
        for wanted in (_ERROR, _WARNING):
            for level, text in self.log:
                if level == wanted:
                    return " ".join(text.split(": ", 1)[-1].split())
        return "unknown error"

    def describe(self) -> dict[str, str | bool]:
        return {
            "version": self.api.__version__,
            "features": self.api.llama_print_system_info().decode().strip(" |"),
            "gpu_offload": bool(self.api.llama_supports_gpu_offload()),
        }


@cache
def library() -> Library:
    return Library()
