"""The double's device memory. As on a chip, an allocation stays until it is freed, even after its process has gone.

Each one is a file in the folder AXENGINE_DOUBLE_MEMORY, and `mem_cmm_info` there says what is left, as the driver does.
What a real driver would fail on, or crash on, is written to `misuse`.
"""

import atexit
import os
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

TOTAL_BLOCKS, BLOCK_KB = 1000, 1024
_addresses = count(1)
_state = SimpleNamespace(running=True)
atexit.register(setattr, _state, "running", False)  # the real one shuts its runtime down at this point


def _folder():
    return Path(folder) if (folder := os.environ.get("AXENGINE_DOUBLE_MEMORY")) else None


def write_info(folder):
    used = len(list(folder.glob("*.block"))) * BLOCK_KB
    total = TOTAL_BLOCKS * BLOCK_KB
    (folder / "mem_cmm_info").write_text(
        f"---CMM_USE_INFO:\n total size={total}KB({total // 1024}MB),used={used}KB({used // 1024}MB + 0KB),"
        f"remain={total - used}KB({(total - used) // 1024}MB + 0KB),partition_number=1,block_number=0\n"
    )


def _allocate():
    """An address, or 0 when the memory is full."""
    address = next(_addresses)
    if folder := _folder():
        if len(list(folder.glob("*.block"))) >= int(os.environ.get("AXENGINE_DOUBLE_BLOCKS", TOTAL_BLOCKS)):
            return 0
        (folder / f"{os.getpid()}-{address}.block").touch()
        write_info(folder)
        _wait_while(folder / "slow load")
    return address


def _free(address, *_):
    if folder := _folder():
        _wait_while(folder / "slow unload")
        block = folder / f"{os.getpid()}-{address}.block"
        if not (_state.running and block.exists()):
            (folder / "misuse").write_text(f"{address} was freed twice, or after the runtime had shut down")
            return -1
        block.unlink()
        write_info(folder)
    return 0


def _wait_while(switch):
    while switch.exists():
        switch.with_suffix(".reached").touch()
        time.sleep(0.02)


sys_lib = SimpleNamespace(AX_SYS_MemFree=_free)


class ChipSession:
    """What `InferenceSession._sess` holds: the model, and a buffer for each input and output."""

    def __init__(self, inputs, outputs):
        self._handle = _allocate()
        if not self._handle:
            raise RuntimeError("Failed to load model.")
        self._io_inputs_pool = []
        self._fill(self._io_inputs_pool, inputs)
        self._io_outputs_pool = []
        self._fill(self._io_outputs_pool, outputs)

    def _fill(self, pool, size):
        for _ in range(size):
            address = _allocate()
            pool.append(([address], [address]))
            if not address:
                raise RuntimeError("Failed to allocate memory for input.")

    def _unload(self):
        if self._io_inputs_pool and (folder := _folder()):
            (folder / "misuse").write_text("a model was unloaded before its buffers were freed")
        _free(self._handle)
