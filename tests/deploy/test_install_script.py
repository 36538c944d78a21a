"""install.sh on a bundle whose only package is pip. tests/browser/test_bundle.py runs it on a whole one."""

import os
import platform
import shlex
import shutil
import subprocess
import sys

import pytest

from workbench.deploy.bundle import START_UP_FILES
from workbench.deploy.checksums import write_checksums
from workbench.deploy.wheels import installed, write_wheel

pytestmark = pytest.mark.slow
HERE = f"Linux {platform.machine()} {sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def bundle(tmp_path):
    folder = tmp_path / "my kiosk"
    (folder / "wheels").mkdir(parents=True)
    write_wheel(installed("pip"), folder / "wheels")
    (folder / "wheels" / "PLATFORM").write_text(f"{HERE}\n")
    write_checksums(folder)
    (folder / "workbench.yaml").write_text("require_key: true\n")
    return shutil.copytree(START_UP_FILES, folder, dirs_exist_ok=True)


def install(bundle, *flags, **variables):
    """All that it writes goes under the test's folder, where a stand-in for systemctl keeps its arguments."""
    outside = bundle.parent
    (outside / "systemctl").write_text('#!/bin/sh\necho "$@" >>"$0.log"\n')
    (outside / "systemctl").chmod(0o755)
    places = {"HOME": outside / "home", "DESTDIR": outside / "root", "PATH": f"{outside}:{os.environ['PATH']}"}
    environment = {"PYTHON": sys.executable, **places, **variables}
    return subprocess.run(["sh", bundle / "install.sh", *flags], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("made_for", "cause"),
    [
        ("Linux s390x 3.11", "s390x"),
        (f"{HERE} warp9", "uses warp9"),
        (f"{HERE}99", "Python 3."),
        (f"{HERE} ", "changed"),
    ],
)
def test_another_machines_or_a_damaged_bundle_is_refused_before_anything_is_written(bundle, made_for, cause):
    (bundle / "wheels" / "PLATFORM").write_text(f"{made_for}\n")
    refused = install(bundle)
    assert refused.returncode == 2 and cause in refused.stderr.splitlines()[-1]
    assert not (bundle.parent / "home").exists()


def test_installing_for_boot_and_again_over_it(bundle):
    root, key = bundle.parent / "root", 'a "long\\" key'
    assert "requires a key" in install(bundle, "--boot").stderr and not root.exists()
    done = install(bundle, "--boot", WORKBENCH_API_KEY=key)
    assert done.returncode == 0, done.stderr
    subprocess.run([root / "opt/workbench/venv/bin/pip", "--version"], check=True)
    assert (bundle.parent / "systemctl.log").read_text() == "daemon-reload\nenable workbench\nrestart workbench\n"
    assert "EnvironmentFile=-/etc/workbench/key" in (root / "etc/systemd/system/workbench.service").read_text()
    assert shlex.split((root / "etc/workbench/key").read_text()) == [f"WORKBENCH_API_KEY={key}"]
    assert (root / "etc/workbench/key").stat().st_mode & 0o077 == 0

    (root / "opt/workbench/bundle/workbench.yaml").write_text("title: Edited there\n")
    again = install(bundle, "--boot")
    assert again.returncode == 0 and "Installing" not in again.stderr
    assert (root / "opt/workbench/bundle/workbench.yaml").read_text() == "require_key: true\n"
    assert (root / "opt/workbench/workbench.yaml.previous").read_text() == "title: Edited there\n"
