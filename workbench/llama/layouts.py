"""The layouts that llama.cpp may copy weights into at load, so that this CPU multiplies them faster.

One of them is for AMX, the matrix unit of recent Xeons, and can be left out. GCC 12 optimizes away the settings that
llama.cpp gives the unit, so a build without our flags dies of an illegal instruction at its first prompt.
llama.cpp's own switch, `use_extra_bufts`, would turn off the other layouts too.
"""

from ctypes import CDLL, CFUNCTYPE, POINTER, c_char_p, c_int, c_void_p
from itertools import count, takewhile

_CPU = 0  # as in ggml-backend.h


class Layouts:
    def __init__(self, ggml: CDLL) -> None:
        device_of_type = CFUNCTYPE(c_void_p, c_int)(("ggml_backend_dev_by_type", ggml))
        backend_of = CFUNCTYPE(c_void_p, c_void_p)(("ggml_backend_dev_backend_reg", ggml))
        function_of = CFUNCTYPE(c_void_p, c_void_p, c_char_p)(("ggml_backend_reg_get_proc_address", ggml))
        name_of = CFUNCTYPE(c_char_p, c_void_p)(("ggml_backend_buft_name", ggml))
        cpu = device_of_type(_CPU)
        address = function_of(backend_of(cpu), b"ggml_backend_dev_get_extra_bufts")
        # llama.cpp's own array, which it reads at each load. A null pointer ends it.
        self._offered = CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(cpu)
        self._all = list(takewhile(bool, (self._offered[index] for index in count())))
        self._without_amx = [layout for layout in self._all if name_of(layout) != b"AMX"]

    def offer(self, *, amx: bool) -> None:
        """To the models that are loaded from now on."""
        for index, layout in enumerate([*(self._all if amx else self._without_amx), None]):
            self._offered[index] = layout
