"""Measuring the memory that a process has taken, and giving back what it has freed."""

import ctypes
import mmap
import re
from contextlib import suppress
from pathlib import Path

import psutil

from workbench.core.machine import memory_limit
from workbench.settings import Settings

# The server's process, with a visitor in Chat. `python -m benchmarks.inspection fit` checks these.
ROUTES_BYTES, PAGE_BYTES = 58_000_000, 168_000_000
# What the other tabs add to it once they have drawn their charts.
TABS_BYTES = 30_000_000
# What reading a trace or a checkpoint, or a small tokenizer, takes in its own process.
HELPER_BYTES = 100_000_000
_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES = -3, 1 << 19  # the first is as in malloc.h


def server_bytes(settings: Settings) -> int:
    if not settings.page:
        return ROUTES_BYTES
    return PAGE_BYTES + (0 if set(settings.shown_tabs) <= {"chat"} else TABS_BYTES)


def room_for_engines(settings: Settings) -> int:
    return (settings.memory_bytes or memory_limit()) - server_bytes(settings)


def peak_memory(pid: int | None = None) -> int | None:
    """The most bytes that a process (by default this one) has held at once, mapped model files included.

    Only Linux keeps that record. Elsewhere this is the size now, so ask while the work is at its largest.
    None once the process has ended.
    """
    with suppress(OSError):
        if found := re.search(rb"^VmHWM:\s*(\d+) kB", Path(f"/proc/{pid or 'self'}/status").read_bytes(), re.MULTILINE):
            return 1024 * int(found[1])
    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss or None
    return None


def peak_memory_with_children(pid: int) -> int | None:
    """An engine may have started another, as an index does for its writer."""
    with suppress(psutil.Error):
        children = psutil.Process(pid).children(recursive=True)
        return sum(peak_memory(one) or 0 for one in (pid, *(child.pid for child in children))) or None
    return None


def release_freed_memory() -> None:
    """glibc keeps small freed blocks for the process, however many there are. Other C libraries lack the call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def release_large_blocks_at_once() -> None:
    """Once it has freed a large block, glibc keeps those of up to 32 MB for each thread. A fixed limit stops that."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


def release_mapped_files() -> None:
    """Let go of the pages of files that are mapped only for reading. One that is used again comes back by itself.

    Only Linux lists the mappings. No other thread may unmap a file meanwhile.
    """
    with suppress(FileNotFoundError):
        mappings = Path("/proc/self/maps").read_bytes()
        for span in re.findall(rb"^(\w+)-(\w+) r--s (?:\S+ +){3}/(?!dev/)", mappings, re.MULTILINE):
            start, end = (int(address, 16) for address in span)
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
