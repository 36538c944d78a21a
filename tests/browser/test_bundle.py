"""A bundle, moved to a machine with no network, no packages and nothing cached."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from zipfile import ZIP_STORED

import pytest
from psutil import virtual_memory

from tests.support import ROOT, SMALL_MODEL
from workbench.cli.main import run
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


@pytest.fixture
def scratch(tmp_path):
    """In memory where there is room: a disk can take as long to delete the bundle as the rest of the test takes."""
    has_room = Path("/dev/shm").is_dir() and min(shutil.disk_usage("/dev/shm").free, virtual_memory().available) > 4e9
    with TemporaryDirectory(dir="/dev/shm" if has_room else tmp_path) as folder:
        yield Path(folder)


def test_one_command_installs_it_and_every_tab_works_with_only_loopback(ip, small_gguf, scratch, monkeypatch):
    monkeypatch.setattr("workbench.deploy.bundle.PRESETS", [DEFAULT_PRESET])  # the others are hundreds of megabytes
    # Compressing half a gigabyte takes long, and test_install_script.py installs a compressed wheel.
    monkeypatch.setattr("workbench.deploy.wheels.ZIP_DEFLATED", ZIP_STORED)
    monkeypatch.setenv("WORKBENCH_SYSTEM_PROMPT", "You are a patient guide who tells long stories.")
    assert run(["bundle", str(scratch / "made"), "--model", SMALL_MODEL, "--wheels"]) == 0
    bundle = (scratch / "made").rename(scratch / "carried here")

    (home := scratch / "home").mkdir()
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
    assert str(scratch) not in seen["text"]
    assert seen["prefixes"] == 1  # the system prompt, rebuilt
    assert not list(bundle.glob("wheels/torch*"))
    assert run(["bundle", str(bundle), "--verify"]) == 0
