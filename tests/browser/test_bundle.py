"""A bundle, moved to a machine with no network and nothing cached."""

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

UNSHARE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]


@pytest.fixture
def ip():
    found = shutil.which("ip") or shutil.which("ip", path="/usr/sbin")
    if (
        not (found and shutil.which("unshare"))
        or subprocess.run([*UNSHARE, found, "link", "set", "lo", "up"]).returncode
    ):
        pytest.skip("network namespaces are not available")
    return found


def test_every_tab_works_with_only_loopback(ip, small_gguf, tmp_path):
    tokenizer_folder(DEFAULT_PRESET.repo)
    from_cache = os.environ | {"HF_HUB_OFFLINE": "1"}  # the other presets would be hundreds of megabytes
    made = run_workbench("bundle", tmp_path / "made", "--model", SMALL_MODEL, env=from_cache)
    assert made.returncode == 0, made.stderr
    bundle = (tmp_path / "made").rename(tmp_path / "carried here")

    caches = tmp_path / "caches"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": str(caches / "hub"), "WORKBENCH_CACHE_DIR": str(caches / "workbench")}
    command = [*UNSHARE, sys.executable, "-m", "tests.deploy.offline_visit", bundle, ip]
    visit = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)
    assert visit.returncode == 0, visit.stderr

    seen = json.loads(visit.stdout)
    assert "in the kiosk profile" in visit.stderr
    assert "lo" in seen["interfaces"]
    assert not [name for name in seen["interfaces"] if name.startswith(("eth", "en", "wl"))]
    sent = [urlsplit(url) for url in seen["requests"] if not url.startswith(("data:", "blob:"))]
    assert {address.netloc for address in sent} == {"127.0.0.1:7860"}
    assert float(seen["speed"]) > 0
    assert str(tmp_path) not in seen["text"]
    assert run_workbench("bundle", bundle, "--verify").returncode == 0
