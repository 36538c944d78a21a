"""The Makefile and its scripts, with the commands that they would run recorded instead."""

import subprocess
import sys

import pytest

from scripts import packages, set_up
from tests.support import ROOT


@pytest.fixture
def pip(tmp_path, monkeypatch):
    """Every pip command, on a Linux machine with no GPU, where no optional attempt succeeds but torch's own index."""
    commands = []

    def record(*command):
        commands.append(" ".join(map(str, command)))
        return "--version" in command or packages._TORCH_INDEX in command

    (tmp_path / "python").touch()
    (tmp_path / "pyvenv.cfg").write_text("include-system-site-packages = false\n")
    fakes = {"VENV": tmp_path, "PYTHON": tmp_path / "python", "_RECORD": tmp_path / "installed.json"}
    for name, value in (fakes | {"run": record, "succeeds": record}).items():
        monkeypatch.setattr(packages, name, value)
    monkeypatch.setattr(packages.shutil, "which", lambda name: None)
    monkeypatch.setattr(sys, "platform", "linux")
    return commands


def test_only_what_changed_is_installed(pip, monkeypatch):
    packages.install({"llama"})
    assert pip[-2].endswith("workbench.llama.installing --background") and "--editable" in pip[-1]
    assert not any("torch" in command or "llama-cpp-python" in command or "[llama" in command for command in pip)

    packages.install({"llama", "torch"})
    assert all("+cpu" in command for command in pip if "torch==" in command)
    pip.clear()
    packages.install({"llama"})
    packages.install({"torch"})
    assert not any(" pip " in command for command in pip)
    monkeypatch.setitem(packages.PROJECT, "dependencies", ["something-new"])
    packages.install({"llama"})
    assert "--editable" in pip[-1]


def test_the_tests_wait_for_every_kernel(pip):
    packages.install({"llama"}, for_tests=True)
    assert pip[-1].endswith("workbench.llama.installing --all")


def test_a_named_index_spares_the_compile(pip, monkeypatch):
    monkeypatch.setattr(packages, "_LLAMA_INDEX", packages._TORCH_INDEX)
    packages.install({"llama"})
    assert any("llama-cpp-python==" in command for command in pip)
    assert not any("installing" in command for command in pip)


def test_a_board_builds_nothing_and_sees_its_own_packages(pip, tmp_path):
    packages.install(set())
    assert not any("llama" in command for command in pip)
    assert "= true" in (tmp_path / "pyvenv.cfg").read_text()


def test_an_old_python_is_told_what_to_do(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"PYTHON=python3\.11"):
        patch.setattr(sys, "version_info", (3, 10, 12))
        set_up.main()


def test_make_run_hands_over_the_model_as_one_word(tmp_path):
    python = tmp_path / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\nprintf '%s|' \"$@\"; echo\n")
    python.chmod(0o755)
    command = ["make", "-sf", ROOT / "Makefile", "run", "EXTRAS=", "MODEL=my model's; file", "ARGS=--port 1"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["-m|scripts.set_up|", "-m|workbench|serve|--model|my model's; file|--port|1|"]
