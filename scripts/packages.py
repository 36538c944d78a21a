"""Makes .venv and installs the project into it, while llama.cpp is compiled."""

import json
import os
import shutil
import sys

from scripts.environment import EXTRAS, LLAMA, PIP, PROJECT, PYTHON, ROOT, VENV, run, say, succeeds

_LLAMA_INDEX = os.environ.get("LLAMA_WHEEL_INDEX")
# What workbench.llama.installing imports, and the one package that only llama-cpp-python needs.
_BEFORE_LLAMA = ("filelock", "msgspec", "psutil", "pyyaml", "diskcache")
_TORCH_INDEX = os.environ.get("TORCH_WHEEL_INDEX", "https://download.pytorch.org/whl/cpu")
_CPU_TORCH = "torch==2.13.0+cpu"
_RECORD = VENV / "installed.json"


def install(extras: set[str], *, for_tests: bool = False) -> None:
    """llama.cpp goes on compiling afterwards, unless it is `for_tests`. Those bundle it, so they need every kernel."""
    if unknown := extras - set(EXTRAS):
        sys.exit(f"error: There is no extra called '{min(unknown)}'. EXTRAS may hold: {', '.join(EXTRAS)}.")
    wanted = {"project": [str(ROOT), PROJECT["scripts"], PROJECT["dependencies"]]}
    wanted |= {name: EXTRAS[name] for name in extras}
    installed = json.loads(_RECORD.read_text()) if _RECORD.is_file() and PYTHON.exists() else {}
    if stale := {name for name in wanted if installed.get(name) != wanted[name]}:
        _create()
    if "llama" in stale:
        run(*PIP, "install", "--quiet", *_BEFORE_LLAMA)
    compiles = "llama" in extras and not (_LLAMA_INDEX and _take_wheel(LLAMA, _LLAMA_INDEX))
    compiling = (PYTHON, "-m", "workbench.llama.installing", *(["--all"] if for_tests else []))
    if compiles:
        run(*compiling, "--background")
    if stale:
        if "torch" in stale:
            _install_cpu_torch()
        say("Installing the workbench and its packages")
        others = ",".join(sorted(extras - {"llama"}))
        run(*PIP, "install", "--quiet", "--editable", f"{ROOT}[{others}]" if others else ROOT)
        _RECORD.write_text(json.dumps(installed | wanted))
    if compiles and for_tests:
        run(*compiling)  # waits for the one in the background, and fails if that did
    if not extras:
        _see_system_packages()


def _create() -> None:
    if PYTHON.exists() and succeeds(*PIP, "--version"):
        return
    say(f"Creating .venv with Python {sys.version.split()[0]}")
    if not succeeds(sys.executable, "-m", "venv", VENV):
        PYTHON.unlink(missing_ok=True)  # or the next run would take it over PYTHON
        sys.exit("error: This Python cannot create .venv here. On Debian or Ubuntu: sudo apt install python3-venv")


def _install_cpu_torch() -> None:
    """On Linux, the ordinary torch brings gigabytes of CUDA with it."""
    if sys.platform != "linux" or shutil.which("nvidia-smi") or succeeds(*PIP, "show", "torch"):
        return
    say("Installing the CPU build of torch")
    if not (_take_wheel(_CPU_TORCH) or _take_wheel(_CPU_TORCH, _TORCH_INDEX)):
        sys.exit(
            "error: No CPU build of torch can be had. Set TORCH_WHEEL_INDEX to an index that has one, or take the "
            "CUDA build (several GB) with '.venv/bin/pip install torch'. Then run make again."
        )


def _take_wheel(requirement: str, index: str | None = None) -> bool:
    """Without `index`, pip looks where it is configured to. What the wheel needs comes later, with the project."""
    briefly = ("--index-url", index, "--retries", "0", "--timeout", "5") if index else ()
    return succeeds(*PIP, "install", "--no-deps", "--only-binary", ":all:", *briefly, requirement)


def _see_system_packages() -> None:
    """With no extra, the engine is an NPU's, and its owner has installed axengine for the machine's Python."""
    config = VENV / "pyvenv.cfg"
    config.write_text(config.read_text().replace("system-site-packages = false", "system-site-packages = true"))
