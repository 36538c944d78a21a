"""Keeps llama.cpp off AMX, the matrix unit of recent Xeons.

GCC 12 optimizes away the settings that llama.cpp gives the unit, so a build from source dies of an illegal instruction
at its first prompt. Nothing in a finished build says whether it has that fault. AMX also takes a second copy of the
weights, which a small machine would not, so memory measured with it would mislead.
"""

from ctypes import CDLL, CFUNCTYPE, POINTER, c_char_p, c_int, c_void_p
from itertools import count, takewhile

_CPU = 0  # as in ggml-backend.h


def leave_out_amx(ggml: CDLL) -> None:
    """Takes AMX off the list of layouts that llama.cpp may copy weights into. Call it before any model is loaded.

    llama.cpp's own switch, `use_extra_bufts`, would turn off the other layouts too, which make 4-bit models faster.
    """
    device_of_type = CFUNCTYPE(c_void_p, c_int)(("ggml_backend_dev_by_type", ggml))
    backend_of = CFUNCTYPE(c_void_p, c_void_p)(("ggml_backend_dev_backend_reg", ggml))
    function_of = CFUNCTYPE(c_void_p, c_void_p, c_char_p)(("ggml_backend_reg_get_proc_address", ggml))
    name_of = CFUNCTYPE(c_char_p, c_void_p)(("ggml_backend_buft_name", ggml))
    if not (cpu := device_of_type(_CPU)):
        return  # llama.cpp says so itself when a model is loaded
    layouts_of = CFUNCTYPE(POINTER(c_void_p), c_void_p)(
        function_of(backend_of(cpu), b"ggml_backend_dev_get_extra_bufts")
    )
    layouts = layouts_of(cpu)  # llama.cpp's own array, which ends with a null pointer
    kept = [layout for layout in takewhile(bool, (layouts[index] for index in count())) if name_of(layout) != b"AMX"]
    for index, layout in enumerate([*kept, None]):
        layouts[index] = layout
