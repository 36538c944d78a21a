"""Makes .venv and installs the project into it, with prebuilt CPU wheels where they can be had."""

import json
import os
import shutil
import sys

from scripts.environment import EXTRAS, LLAMA, PIP, PROJECT, PYTHON, ROOT, VENV, run, say, succeeds

_LLAMA_INDEX = os.environ.get("LLAMA_WHEEL_INDEX", "https://abetlen.github.io/llama-cpp-python/whl/cpu")
_TORCH_INDEX = os.environ.get("TORCH_WHEEL_INDEX", "https://download.pytorch.org/whl/cpu")
_CPU_TORCH = "torch==2.13.0+cpu"
_RECORD = VENV / "installed.json"


def install(extras: set[str]) -> None:
    if unknown := extras - set(EXTRAS):
        sys.exit(f"error: There is no extra called '{min(unknown)}'. EXTRAS may hold: {', '.join(EXTRAS)}.")
    wanted = {"project": [str(ROOT), PROJECT["scripts"], PROJECT["dependencies"]]}
    wanted |= {name: EXTRAS[name] for name in extras}
    installed = json.loads(_RECORD.read_text()) if _RECORD.is_file() and PYTHON.exists() else {}
    if stale := {name for name in wanted if installed.get(name) != wanted[name]}:
        _create()
        if "llama" in stale:
            _install_llama()
        if "torch" in stale:
            _install_cpu_torch()
        say("Installing the workbench and its packages")
        run(*PIP, "install", "--quiet", "--editable", f"{ROOT}[{','.join(sorted(extras))}]" if extras else ROOT)
        _RECORD.write_text(json.dumps(installed | wanted))
    if not extras:
        _see_system_packages()


def _create() -> None:
    if PYTHON.exists() and succeeds(*PIP, "--version"):
        return
    say(f"Creating .venv with Python {sys.version.split()[0]}")
    if not succeeds(sys.executable, "-m", "venv", VENV):
        PYTHON.unlink(missing_ok=True)  # or the next run would take it over PYTHON
        sys.exit("error: This Python cannot create .venv here. On Debian or Ubuntu: sudo apt install python3-venv")


def _install_llama() -> None:
    say("Looking for a prebuilt llama-cpp-python")
    if not _take_wheel(LLAMA, _LLAMA_INDEX):
        say("None can be had. Building it takes about 9 minutes on two cores, once: pip keeps the wheel")
        run(*PIP, "install", "--quiet", LLAMA)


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
