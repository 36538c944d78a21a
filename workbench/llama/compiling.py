"""Compiling llama-cpp-python into a wheel that picks its kernels at start-up, for this machine or for another kind.

The source and the compiler's output stay in the cache. So a compile that was stopped goes on where it was, and adding
the kernels of other CPUs compiles only those.
"""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from workbench.core.commands import PIP, CommandFailed, run_command
from workbench.core.machine import available_memory, usable_threads
from workbench.core.progress import OnProgress, Progress
from workbench.core.staging import naming_cache_failures, staged
from workbench.errors import WorkbenchError
from workbench.llama.install_note import COMPILING
from workbench.llama.source import VENDORED, VERSION, fetch_source

_RECIPE = Path(__file__).with_name("CMakeLists.txt")
_SOURCES = ("CMakeLists.txt", "LICENSE", "cmake/", "ggml/", "include/", "licenses/", "src/", "tools/mtmd/", "vendor/")
_FILES = ("pyproject.toml", "README.md", "LICENSE.md", "llama_cpp/", *(VENDORED + name for name in _SOURCES))
_TOOLS = ("scikit-build-core", "cmake", "ninja")
_COMPILER_VARIABLES = ("CMAKE_ARGS", "CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS")
_BUILD_WHEEL = "import sys, scikit_build_core.build as backend; backend.build_wheel(sys.argv[1])"
_BYTES_PER_COMPILER = 600_000_000
# Each is a file of llama.cpp's, a text in it, and what takes that text's place.
_PATCHES = (
    # It compiles either one CPU's kernels or all that it knows, some of which GCC 12 cannot. This adds a choice.
    (
        "ggml/src/CMakeLists.txt",
        "    set(GGML_CPU_TAG_NAME ${tag_name})",
        "    if (NOT tag_name IN_LIST KERNELS)\n        return()\n    endif()\n    set(GGML_CPU_TAG_NAME ${tag_name})",
    ),
    # It looks for kernels beside Python and in the current folder. Ours are beside the library, for any program.
    (
        "ggml/src/ggml-backend-reg.cpp",
        "    ggml_backend_load_all_from_path(nullptr);",
        "    Dl_info own;\n    dladdr((void *) &get_reg, &own);\n"
        "    ggml_backend_load_all_from_path(fs::path(own.dli_fname).parent_path().c_str());",
    ),
    # It pads an encoder's keys to 256 tokens, as a GPU needs. On a CPU that is a sixth of a short query's time.
    (
        "src/llama-graph.cpp",
        "n_kv = GGML_PAD(n_tokens, 256);",
        "n_kv = GGML_PAD(n_tokens, ggml_backend_dev_count() > 1 ? 256 : 16);",
    ),
)
# Raspberry Pi OS Bookworm's. What a newer compiler makes asks for newer system libraries.
_BOARD_GCC, _BOARD_GLIBC = 12, 36


def has_compiler() -> bool:
    return bool(os.environ.get("CXX") or shutil.which("c++"))


def compile_wheel(machine: str, kernels: Collection[str], cache: Path, progress: OnProgress) -> Path:
    settings = [_RECIPE.read_text(), _PATCHES, *(os.environ.get(name, "") for name in _COMPILER_VARIABLES)]
    digest = hashlib.sha256(repr(settings).encode()).hexdigest()[:12]
    folder = cache.absolute() / "llama.cpp" / f"{VERSION}-{digest}"
    wheels = folder / "wheels" / "-".join([machine, *sorted(kernels)])
    if not wheels.is_dir():
        variables = {} if machine == platform.machine() else _cross_variables(machine)
        if not (variables or has_compiler()):
            raise WorkbenchError("Compiling llama.cpp needs a C++ compiler. On Debian or Ubuntu: sudo apt install g++")
        with _lock(folder, progress):
            if not wheels.is_dir():  # else it was made while we waited
                _compile(folder, machine, kernels, variables, wheels, cache, progress)
    return next(wheels.glob("*.whl"))


def _lock(folder: Path, progress: OnProgress) -> AbstractContextManager[object]:
    with naming_cache_failures():
        folder.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            return FileLock(folder / "lock").acquire(timeout=0.25)
        except Timeout:
            progress(Progress(COMPILING))


def _compile(
    folder: Path,
    machine: str,
    kernels: Collection[str],
    variables: dict[str, str],
    wheels: Path,
    cache: Path,
    progress: OnProgress,
) -> None:
    def watch(output: str) -> None:
        steps = re.findall(r"^\[(\d+)/(\d+)\] (?:Building|Linking)", output, re.MULTILINE) or [(0, 0)]
        progress(Progress(COMPILING, *map(int, steps[-1])))

    source, tools = folder / "source", folder / "tools"
    jobs = max(1, min(usable_threads(), available_memory() // _BYTES_PER_COMPILER))
    variables = variables | {
        "PYTHONPATH": str(tools),
        "PATH": os.pathsep.join([str(tools / "bin"), *os.get_exec_path()]),
        "SKBUILD_BUILD_DIR": str(folder / f"build-{machine}"),
        "SKBUILD_CMAKE_VERBOSE": "false",
        "SKBUILD_CMAKE_ARGS": "-GNinja",
        "KERNELS": ";".join(kernels),
        "CMAKE_BUILD_PARALLEL_LEVEL": os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(jobs)),
    }
    if not source.is_dir():
        with staged(source, cache) as draft:
            _prepare_source(draft, cache, progress)
    try:
        if not tools.is_dir():
            with staged(tools, cache) as draft:
                run_command([*PIP, "install", "--no-compile", "--target", draft, *_TOOLS], watch)
        with staged(wheels, cache) as draft:
            draft.mkdir()
            run_command([sys.executable, "-P", "-c", _BUILD_WHEEL, draft], watch, folder=source, variables=variables)
    except CommandFailed as error:
        raise WorkbenchError(
            "llama.cpp could not be compiled: {reason}. Mend that, and start again.", reason=str(error)
        ) from error


def _prepare_source(folder: Path, cache: Path, progress: OnProgress) -> None:
    fetch_source(folder, cache, "", _FILES, progress)
    shutil.copy(_RECIPE, folder)
    for name, old, new in _PATCHES:
        text = (file := folder / VENDORED / name).read_text(encoding="utf-8")
        assert old in text, name
        file.write_text(text.replace(old, new), encoding="utf-8")


def _cross_variables(machine: str) -> dict[str, str]:
    c, cpp = (f"{machine}-linux-gnu-{name}" for name in ("gcc", "g++"))
    if not shutil.which(cpp):
        raise WorkbenchError(
            "Compiling llama.cpp for {machine} needs {compiler}. On Debian 12 or Ubuntu 22.04: sudo apt install {name}",
            machine=machine,
            compiler=cpp,
            name=f"g++-{machine.replace('_', '-')}-linux-gnu",
        )
    asked = "#include <features.h>\n__GNUC__ __GLIBC_MINOR__\n"
    answer = subprocess.run([cpp, "-E", "-P", "-x", "c", "-"], input=asked, capture_output=True, text=True, check=True)
    gcc, glibc = map(int, answer.stdout.split()[-2:])
    if gcc > _BOARD_GCC or glibc > _BOARD_GLIBC:
        raise WorkbenchError(
            "What {compiler} makes here (GCC {gcc}, glibc 2.{glibc}) would not load on Raspberry Pi OS Bookworm. "
            "Bundle on Debian 12 or Ubuntu 22.04; a container will do.",
            compiler=cpp,
            gcc=gcc,
            glibc=glibc,
        )
    return {
        "CC": c,
        "CXX": cpp,
        "CMAKE_ARGS": f"-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR={machine}",
        "_PYTHON_HOST_PLATFORM": f"linux-{machine}",  # for the wheel's name
    }
