"""Giving the NPU's memory back, and reading how much of it is free.

The on-chip driver keeps what a process allocated until the board restarts, and axengine has no call that frees it.
This is the only module that reaches into axengine's private attributes, and it does so for that reason.
"""

import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

MEMORY_INFO = Path("/proc/ax_proc/mem_cmm_info")
_BUFFER_POOLS = ("_io_inputs_pool", "_io_outputs_pool")


class ChipMemory(NamedTuple):
    free: int
    total: int


def chip_memory() -> ChipMemory | None:
    """In bytes. None where there is no on-chip NPU, or its driver does not say."""
    with suppress(OSError):
        if sizes := re.search(r"total size=(\d+)KB.*remain=(\d+)KB", MEMORY_INFO.read_text(errors="replace")):
            return ChipMemory(free=int(sizes[2]) * 1024, total=int(sizes[1]) * 1024)
    return None


def release(session: object) -> None:
    """Free an `InferenceSession`, which must not be run afterwards."""
    if (native := getattr(session, "_sess", None)) is not None:
        _release_native(native)


def release_half_open(error: BaseException) -> None:
    """A constructor that fails keeps the buffers that it had allocated. Only its traceback still leads to them."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if hasattr(native := frame.f_locals.get("self"), _BUFFER_POOLS[0]):
            _release_native(native)
            return


def _release_native(native: Any) -> None:
    """Buffers first, then the model. A card's session has no pools: its `_unload` frees its buffers too."""
    for name in _BUFFER_POOLS:
        pool = getattr(native, name, [])
        while pool:
            physical, virtual = pool.pop()
            if physical[0]:  # 0 is an allocation that failed
                sys.modules[type(native).__module__].sys_lib.AX_SYS_MemFree(physical[0], virtual[0])
    native._unload()
    native._unload = lambda: None  # its destructor would call it again, after the runtime has shut down
