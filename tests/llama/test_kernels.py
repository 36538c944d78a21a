"""Each CPU's kernels against the others', and our choice of them against ggml's own."""

import fcntl
import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from workbench.core.machine import cpu_flags
from workbench.errors import WorkbenchError
from workbench.llama import install_note, kernels
from workbench.llama.kernels import CHOICE_VARIABLE, KERNELS, best_kernels, installed_kernels, uses_amx

RUN = """
import sys, numpy, psutil
from pathlib import Path
from workbench.llama.context import Context, Feed
from workbench.llama.model import Model
model = Model(Path(sys.argv[1]))
ids = model.encode("The capital of France is")
context = Context(model, cells=32, threads=1)
numpy.save(sys.argv[2], context.decode([Feed(0, 0, ids, 1)]))
print(*(Path(part.path).name for part in psutil.Process().memory_maps() if "libggml-cpu" in part.path))
"""


def run_with(name, model, folder):
    variables = os.environ | {CHOICE_VARIABLE: name}
    command = [sys.executable, "-c", RUN, model, folder / f"{name or 'best'}.npy"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.fixture
def our_build():
    if installed_kernels().keys() != KERNELS.get(platform.machine(), {}).keys():
        pytest.skip("this llama.cpp is not the one that `make install` compiles")


def test_the_best_kernels_are_loaded_and_the_oldest_agree_with_them(our_build, small_gguf, tmp_path):
    oldest = next(iter(KERNELS[platform.machine()]))
    assert run_with("", small_gguf, tmp_path).stdout.split() == [f"libggml-cpu-{best_kernels(cpu_flags())}.so"]
    assert run_with(oldest, small_gguf, tmp_path).stdout.split() == [f"libggml-cpu-{oldest}.so"]
    best, old = (np.load(tmp_path / f"{name}.npy")[0] for name in ("best", oldest))
    assert best.argmax() == old.argmax() and np.corrcoef(best, old)[0, 1] > 0.995


def test_kernels_that_are_not_installed_are_named(our_build, small_gguf, tmp_path):
    assert "names kernels that are not installed" in run_with("pentium", small_gguf, tmp_path).stderr


@pytest.mark.parametrize(
    ("machine", "flags", "best"),
    [
        ("aarch64", "fp asimd evtstrm crc32 cpuid", "armv8.0_1"),
        ("aarch64", "fp asimd fphp asimdhp asimdrdm asimddp", "armv8.2_2"),
        ("x86_64", "sse4_2 popcnt aes", "sse42"),
        ("x86_64", "sse4_2 avx f16c fma avx2 bmi2 avx_vnni", "alderlake"),
        ("riscv64", "rv64imafdc", None),
    ],
)
def test_which_kernels_a_cpu_gets(machine, flags, best):
    assert best_kernels(set(flags.split()), machine) == best


def test_amx_is_the_default_only_in_our_own_build(monkeypatch):
    monkeypatch.setenv(CHOICE_VARIABLE, "sapphirerapids")
    monkeypatch.setattr(kernels, "installed_kernels", lambda: {"sapphirerapids": None})
    assert uses_amx(None) and not uses_amx(False)
    monkeypatch.setattr(kernels, "installed_kernels", dict)
    assert not uses_amx(None) and uses_amx(True)


def test_an_install_is_followed_while_it_runs_and_its_failure_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(install_note, "NOTE", path := tmp_path / "note")
    monkeypatch.setattr(install_note, "library_folder", lambda: None)
    with path.open("w") as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        path.write_text(" 42")
        with pytest.raises(WorkbenchError, match=r"still being compiled \(42%\)"):
            install_note.check_install()
        seen = []
        install_note.wait_for_install(lambda progress: (seen.append(progress.fraction), note.close()))
    assert seen == [0.42]
    install_note.check_install()  # it was stopped, which is no failure
    path.write_text("It needs a C++ compiler.")
    with pytest.raises(WorkbenchError, match=r"not installed\. It needs a C\+\+ compiler"):
        install_note.check_install()
