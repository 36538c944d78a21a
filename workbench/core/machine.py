"""How much of this machine the process may really use."""

import math
import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


def usable_threads(environ: Mapping[str, str] = os.environ, cgroups: Path = _CGROUPS) -> int:
    """The least of the physical cores, the affinity mask, the container's quota and a Space's CPU_CORES.

    llama.cpp's threads spin while they wait for each other, so one too many slows it many times over.
    """
    return min(psutil.cpu_count(logical=False) or os.cpu_count() or 1, _allowed_cpus(environ, cgroups))


def threads_for(wanted: int | None) -> int:
    """A setting's number of threads, lowered to what this machine has. The settings may come from a larger one."""
    return min(wanted, _allowed_cpus(os.environ, _CGROUPS)) if wanted else usable_threads()


def _allowed_cpus(environ: Mapping[str, str], cgroups: Path) -> int:
    counts: list[float] = [psutil.cpu_count(logical=True) or 1]
    if hasattr(os, "sched_getaffinity"):
        counts.append(len(os.sched_getaffinity(0)))
    with suppress(ValueError):
        counts.append(float(environ.get("CPU_CORES", "")))
    counts.extend(_quotas(cgroups))
    return max(1, math.floor(min(counts)))


def _quotas(root: Path) -> list[float]:
    """CPU quotas in cores: of this process's cgroup and those above it (v2), or of the container (v1)."""
    sources = [[group / "cpu.max"] for group in _own_groups(root)]
    sources.append([root / "cpu" / "cpu.cfs_quota_us", root / "cpu" / "cpu.cfs_period_us"])
    quotas = []
    for files in sources:
        with suppress(OSError, ValueError):  # absent, or "max" for no quota
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                quotas.append(quota / period)
    return quotas


def memory_limit(cgroups: Path = _CGROUPS) -> int:
    """The machine's memory, or its container's limit if that is lower."""
    files = [*(group / "memory.max" for group in _own_groups(cgroups)), cgroups / "memory" / "memory.limit_in_bytes"]
    limits = [psutil.virtual_memory().total]
    for file in files:
        with suppress(OSError, ValueError):  # absent, or "max" for no limit
            limits.append(int(file.read_text()))
    return int(min(limits))


def available_memory(cgroups: Path = _CGROUPS) -> int:
    """The bytes that could be taken now without swapping or passing a container's limit. Cached files count as free."""
    sources = [(group, "memory.max", "memory.current", "") for group in _own_groups(cgroups)]
    sources.append((cgroups / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))  # cgroup v1
    amounts = [psutil.virtual_memory().available]
    for group, limit, used, prefix in sources:
        with suppress(OSError, ValueError):  # absent, or "max" for no limit
            unused = int((group / limit).read_text()) - int((group / used).read_text())
            counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            cached = sum(int(counts.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
            amounts.append(unused + cached)
    return int(max(0, min(amounts)))


def _own_groups(root: Path) -> list[Path]:
    """The folders of this process's cgroup (v2) and of those above it."""
    groups = [root]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        groups += [root / group for group in (own, *own.parents)]
    return groups


def cpu_flags(cpuinfo: Path = Path("/proc/cpuinfo")) -> frozenset[str]:
    """The instructions that this CPU has, as Linux names them. Other systems give none."""
    with suppress(OSError):
        if listed := re.search(r"^(?:flags|Features)\s*:(.*)", cpuinfo.read_text(), re.MULTILINE):
            return frozenset(listed[1].split())
    return frozenset()


@cache
def device_name() -> str:
    """The board's name where the firmware gives one, as on a Raspberry Pi; otherwise the processor's."""
    with suppress(OSError):
        return Path("/proc/device-tree/model").read_text().strip("\0\n")
    with suppress(OSError):
        if found := re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()
