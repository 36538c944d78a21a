"""The instructions that set llama.cpp's speed: which of them this CPU has, and which its build uses."""

import re
from pathlib import Path

from workbench.core.jobs import Job
from workbench.core.machine import cpu_flags
from workbench.core.progress import OnProgress

Build = dict[str, str | bool]

# The kernel's name for each, and the build's. AMX is not here, since a build runs without it.
_FEATURES = {
    "avx": "AVX",
    "avx2": "AVX2",
    "fma": "FMA",
    "f16c": "F16C",
    "bmi2": "BMI2",
    "avx_vnni": "AVX_VNNI",
    "avx512f": "AVX512",
    "avx512vbmi": "AVX512_VBMI",
    "avx512_vnni": "AVX512_VNNI",
    "avx512_bf16": "AVX512_BF16",
    "asimd": "NEON",
    "asimdhp": "FP16_VA",
    "asimddp": "DOTPROD",
    "i8mm": "MATMUL_INT8",
    "sve": "SVE",
}


def cpu_features(cpuinfo: Path = Path("/proc/cpuinfo")) -> list[str]:
    flags = cpu_flags(cpuinfo)
    return [feature for feature in _FEATURES if feature in flags]


def llama_build() -> Build:
    """The library is loaded in a job, where a crash on an unsupported CPU is an error and not our end."""
    return Job(_describe_llama).result()


def switches_of(build: Build) -> list[str]:
    """All that the build was compiled with, by its own names."""
    return re.findall(r"(\w+) = 1\b", str(build["features"]))


def features_of(build: Build) -> list[str]:
    """The instructions that it uses, by the kernel's names."""
    return [feature for feature, switch in _FEATURES.items() if switch in switches_of(build)]


def _describe_llama(progress: OnProgress) -> Build:
    from workbench.llama.library import library

    return library().describe()
