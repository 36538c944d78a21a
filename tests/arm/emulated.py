"""`make test-arm`: a bundle that is made here installs on emulated boards, and answers there as it does here.

It needs root, and Debian's qemu-user-static, debootstrap and g++-aarch64-linux-gnu. Its name keeps it out of the
ordinary tests.
"""

import json
import shutil
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest

from tests.arm.boards import BOARDS, QEMU, unpack_system
from tests.arm.visit import CHAT, EMBEDDER, INDEX, TRAINED
from tests.support import ROOT
from workbench.cli.main import run
from workbench.convert.resolve import runnable_gguf
from workbench.models.locate import find_model
from workbench.settings import Settings

REPACKED = "chat-q4_0.gguf"


@pytest.fixture(scope="module")
def system(request):
    if not (root := request.config.cache.mkdir("arm") / "root").exists():
        unpack_system(root)
    return root


@pytest.fixture(scope="module")
def bundle(small_gguf, tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("laptop"), Settings()
    shutil.copy(small_gguf, folder / CHAT)
    embedder = find_model("sentence-transformers/all-MiniLM-L6-v2", settings)
    shutil.copy(runnable_gguf(embedder, settings), folder / EMBEDDER)
    (folder / "kiosk.yaml").write_text("tabs: chat\ncontext: 512\n")
    models = [f"--model={folder / name}" for name in (CHAT, REPACKED, EMBEDDER, TRAINED, INDEX)]
    for command in (
        ["quantize", small_gguf, "--to", "q4_0", "--output", folder / REPACKED],
        ["train", "--cases", "example", "--output", folder / TRAINED],
        ["index", files("workbench.documents") / "data" / "museum", "--output", folder / INDEX],
        ["bundle", folder / "kiosk", *models, "--config", folder / "kiosk.yaml", "--wheels", "--platform", "aarch64"],
    ):
        assert run(list(map(str, command))) == 0
    return folder / "kiosk"


def visit(bundle, home, *board):
    command = ["unshare", "--net", "--mount", sys.executable, "-m", "tests.arm.visit", bundle, home, *board]
    seen = json.loads(subprocess.check_output(command, cwd=ROOT))
    return seen | {f"{path.stem} logits": np.load(path) for path in home.glob("*.npy")}


@pytest.fixture(scope="module")
def here(bundle, tmp_path_factory):
    seen = visit(bundle, tmp_path_factory.mktemp("here"))
    assert "Paris" in seen[CHAT][0]["text"] and json.loads(seen[TRAINED][0]["text"])["room"] == 612
    assert "assistance dogs" in seen[INDEX][0]["text"] and seen[INDEX][1]["declined"]
    return seen


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    """One home for all the boards, like a memory card that is moved between them. The first installs the bundle."""
    return tmp_path_factory.mktemp("card")


def divergence(ours, theirs):
    """The mean KL over the positions."""
    logs = [rows - np.logaddexp.reduce(rows.astype(float), axis=1, keepdims=True) for rows in (ours, theirs)]
    return (np.exp(logs[0]) * (logs[0] - logs[1])).sum(axis=1).mean()


@pytest.mark.parametrize("board", BOARDS)
def test_a_board_answers_as_this_machine_does(board, system, bundle, here, card):
    if BOARDS[board].cpu not in subprocess.run([QEMU, "-cpu", "help"], capture_output=True, text=True).stdout:
        pytest.skip("this core needs qemu 8 or newer, which Debian 12 has in its backports")
    for earlier in card.glob("*.npy"):
        earlier.unlink()
    there = visit(bundle, card, system, board)
    assert "NEON = 1" in there["features"]
    assert ("DOTPROD = 1" in there["features"]) == ("asimddp" in BOARDS[board].features)
    for model in (CHAT, TRAINED, INDEX):
        assert there[model] == here[model]
    cosine = np.dot(there[EMBEDDER], here[EMBEDDER])
    gaps = [divergence(here[name], there[name]) for name in ("chat logits", "chat-q4_0 logits")]
    quantizing = divergence(here["chat logits"], here["chat-q4_0 logits"])
    print(f"\n{board}: cosine {cosine:.5f}; KL from x86 {gaps[0]:.4f} for Q8_0, {gaps[1]:.4f} for Q4_0", end="")
    print(f"; Q4_0 is {quantizing:.3f} from Q8_0; {there['features']}")
    assert cosine > 0.999
    assert max(gaps) < 0.01
