"""What the steps of the set-up share: where .venv is, what pyproject.toml asks for, and running a command."""

import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
PIP = (PYTHON, "-m", "pip", "--disable-pip-version-check")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS: dict[str, list[str]] = PROJECT["optional-dependencies"]
[LLAMA] = EXTRAS["llama"]


def say(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def run(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True)


def succeeds(*command: object) -> bool:
    """For an attempt that has a fallback, whose complaints would only alarm."""
    return subprocess.run([str(word) for word in command], capture_output=True).returncode == 0
