"""A bundle, moved to a machine with no network, no packages and nothing cached."""

import json
import os
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.support import ROOT, SMALL_MODEL, run_workbench
from tests.tokens.support import tokenizer_folder
from workbench.tokens.presets import DEFAULT_PRESET

UNSHARE = ["unshare", "--net", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]


@pytest.fixture
def ip():
    found = shutil.which("ip") or shutil.which("ip", path="/usr/sbin")
    if (
        not (found and shutil.which("unshare"))
        or subprocess.run([*UNSHARE, found, "link", "set", "lo", "up"]).returncode
    ):
        pytest.skip("network namespaces are not available")
    return found


def test_one_command_installs_it_and_every_tab_works_with_only_loopback(ip, small_gguf, tmp_path):
    tokenizer_folder(DEFAULT_PRESET.repo)
    from_cache = os.environ | {"HF_HUB_OFFLINE": "1"}  # the other presets would be hundreds of megabytes
    from_cache["WORKBENCH_SYSTEM_PROMPT"] = "You are a patient guide who tells long stories."
    made = run_workbench("bundle", tmp_path / "made", "--model", SMALL_MODEL, "--wheels", env=from_cache)
    assert made.returncode == 0, made.stderr
    bundle = (tmp_path / "made").rename(tmp_path / "carried here")

    (home := tmp_path / "home").mkdir()
    command = [*UNSHARE, sys.executable, "-m", "tests.deploy.offline_visit", bundle, home, ip]
    visit = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert visit.returncode == 0, visit.stderr

    seen = json.loads(visit.stdout)
    assert "in the kiosk profile" in visit.stderr
    assert "lo" in seen["interfaces"]
    assert not [name for name in seen["interfaces"] if name.startswith(("eth", "en", "wl"))]
    sent = [urlsplit(url) for url in seen["requests"] if not url.startswith(("data:", "blob:"))]
    assert {address.netloc for address in sent} == {"127.0.0.1:7860"}
    assert float(seen["speed"]) > 0
    assert str(tmp_path) not in seen["text"]
    assert len(list(home.glob(".cache/edge-llm-workbench/prefixes/*.state"))) == 1  # the system prompt, rebuilt
    assert not list(bundle.glob("wheels/torch*"))
    assert run_workbench("bundle", bundle, "--verify").returncode == 0
    for folder in (bundle, home):  # a gigabyte, which pytest would keep for three runs
        shutil.rmtree(folder)
