"""Installs what the tests need beyond Python packages. A test whose tool is missing says so and is skipped."""

import os
import shutil
import subprocess

from scripts.chromium import system_chromium
from scripts.environment import PYTHON, VENV, run, say, succeeds

_DEBIAN_PACKAGES = {"unshare": "util-linux", "ip": "iproute2", "systemd-analyze": "systemd", "curl": "curl"}


def install() -> None:
    search = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    missing = [package for program, package in _DEBIAN_PACKAGES.items() if not shutil.which(program, path=search)]
    if missing and not _apt_install(*missing):
        say(f"Not installed, so some of the kiosk's tests will be skipped: {', '.join(missing)}")
    if not (shutil.which("firefox-esr") or _apt_install("firefox-esr")):
        say("Not installed, so the kiosk's test in Firefox will be skipped: firefox-esr")
    _install_chromium()
    _unpack_llama_source()
    _install_llama_tools()


def _apt_install(*packages: str) -> bool:
    sudo = () if os.geteuid() == 0 else ("sudo", "--non-interactive")
    if not shutil.which("apt-get") or (sudo and not (shutil.which("sudo") and succeeds(*sudo, "true"))):
        return False
    say(f"Installing with apt: {', '.join(packages)}")
    apt = (*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq")
    subprocess.run([*apt, "update"])  # one unreachable source fails this, and need not matter
    return subprocess.run([*apt, "install", "--yes", "--no-install-recommends", *packages]).returncode == 0


def _install_chromium() -> None:
    downloaded = VENV / "playwright-chromium"
    if system_chromium() or (downloaded.exists() and downloaded.stat().st_mtime > _last_install()):
        return
    if not (_apt_install("chromium", "fonts-liberation", "fonts-noto-cjk") and system_chromium()):
        say("Downloading Playwright's Chromium")
        run(PYTHON, "-m", "playwright", "install", "chromium")
        downloaded.touch()


def _last_install() -> float:
    """A newer Playwright wants a newer browser."""
    return (VENV / "bin" / "playwright").stat().st_mtime


def _unpack_llama_source() -> None:
    """Its converter, vocabularies and chat templates are the tests' oracles."""
    run(PYTHON, "-c", "from workbench.llama.source import install_whole_source; install_whole_source()")


def _install_llama_tools() -> None:
    prefix = VENV / "llama-tools"
    if (prefix / "bin" / "llama-server").exists() or shutil.which("llama-server"):
        return
    if shutil.which("micromamba"):
        say("Installing llama.cpp's programs with micromamba")
        if succeeds("micromamba", "create", "--yes", "--prefix", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*"):
            return
        shutil.rmtree(prefix, ignore_errors=True)
    say("Tests against llama.cpp's programs will be skipped: put llama-server on PATH, or install micromamba")
