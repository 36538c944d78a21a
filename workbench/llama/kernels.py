"""The kinds of CPU that llama.cpp's kernels are compiled for, and which of them are installed here."""

import os
import platform
from collections.abc import Set
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from workbench.core.machine import cpu_flags

_AVX2 = {"avx", "f16c", "fma", "avx2", "bmi2"}
_AVX512 = {*_AVX2, "avx512f", "avx512_vnni", "avx512vbmi"}
# By llama.cpp's names, each with the instructions that it needs, as Linux names them. Later ones are faster.
KERNELS: dict[str, dict[str, set[str]]] = {
    "x86_64": {
        "sse42": {"sse4_2"},
        "ivybridge": {"avx", "f16c"},
        "haswell": _AVX2,
        "alderlake": {*_AVX2, "avx_vnni"},
        "skylakex": {*_AVX2, "avx512f"},
        "cascadelake": {*_AVX2, "avx512f", "avx512_vnni"},
        "icelake": _AVX512,
        "zen4": {*_AVX512, "avx512_bf16"},
        "sapphirerapids": {*_AVX512, "avx512_bf16", "amx_int8"},
    },
    "aarch64": {
        "armv8.0_1": set(),  # Raspberry Pi 3 and 4
        "armv8.2_2": {"asimddp", "asimdhp"},  # Raspberry Pi 5, RK3588, AX650
        "armv8.6_1": {"asimddp", "asimdhp", "sve", "i8mm"},
    },
}
CHOICE_VARIABLE = "LLAMA_CPU_KERNELS"
_WITH_AMX = "sapphirerapids"
_NO_ACCELERATOR = ("libggml-base", "libggml-cpu")


def best_kernels(flags: Set[str], machine: str = platform.machine()) -> str | None:
    return next((name for name, needs in reversed(KERNELS.get(machine, {}).items()) if needs <= flags), None)


def library_folder() -> Path | None:
    """Found without loading anything."""
    package = find_spec("llama_cpp")
    return Path(package.origin).with_name("lib") if package and package.origin else None


def installed_kernels() -> dict[str, Path]:
    """None at all in a build that is not ours, whose one set of kernels is linked in."""
    files = folder.glob("libggml-cpu-*.so") if (folder := library_folder()) else ()
    return {file.stem.removeprefix("libggml-cpu-"): file for file in files}


def has_accelerator() -> bool:
    """Whether the installed build has a back end for a GPU or the like, which ours would lack."""
    files = folder.glob("libggml-*") if (folder := library_folder()) else ()
    return any(not file.name.startswith(_NO_ACCELERATOR) for file in files)


def chosen_kernels() -> str | None:
    """Those that the user wants in place of the best, to see how a lesser CPU would do."""
    return os.environ.get(CHOICE_VARIABLE) or None


def uses_amx(setting: bool | None) -> bool:
    """Unset, AMX is used where the build is ours. Another may crash on it: see layouts.py."""
    if setting is None:
        return (chosen_kernels() or _best_here()) == _WITH_AMX and _WITH_AMX in installed_kernels()
    return setting


@cache  # a mix asks about every tensor
def _best_here() -> str | None:
    return best_kernels(cpu_flags())
