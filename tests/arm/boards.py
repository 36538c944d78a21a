"""ARM boards under qemu-user, each with Debian 12's arm64 Python, as Raspberry Pi OS Bookworm has it."""

import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple


class Board(NamedTuple):
    cpu: str
    features: str
    """As its /proc/cpuinfo lists them. qemu shows the host's file."""


QEMU = "qemu-aarch64-static"
_V8 = "fp asimd evtstrm crc32 cpuid"
_V8_2 = f"{_V8} aes pmull sha1 sha2 atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"
BOARDS = {"pi4": Board("cortex-a72", _V8), "pi5": Board("cortex-a76", _V8_2), "ax650": Board("cortex-a55", _V8_2)}


def unpack_system(root: Path) -> None:
    """Only what docs/kiosk.md asks of a kiosk, and so no compiler. Nothing of it is run to set it up."""
    download = root.with_name("packages")
    options = ["--download-only", "--arch=arm64", "--variant=minbase", "--include=python3,libgomp1"]
    subprocess.run(["debootstrap", *options, "bookworm", download], check=True, stdout=subprocess.DEVNULL)
    for package in download.glob("var/cache/apt/archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, unpacked := download / "unpacked"], check=True)
    # qemu looks for every path here first, so an empty /proc or /tmp would hide the real one.
    (draft := download / "root").mkdir()
    for name in ("lib", "usr"):
        (unpacked / name).rename(draft / name)
    (draft / "usr/bin/python3.11").rename(draft / "usr/bin/python.arm64")
    # A script in Python's place lets it start child processes without a handler for ARM programs in the kernel.
    command = f'{QEMU} -L {shlex.quote(str(root))} -0 "$0" {shlex.quote(str(root / "usr/bin/python.arm64"))}'
    (draft / "commands").mkdir()
    scripts = {"usr/bin/python3.11": f'exec {command} "$@"', "commands/uname": "echo Linux aarch64"}
    for name, line in scripts.items():
        (draft / name).write_text(f"#!/bin/sh\n{line}\n")
        (draft / name).chmod(0o755)
    (draft / "commands/python3.11").symlink_to(root / "usr/bin/python3.11")
    draft.rename(root)
    shutil.rmtree(download)
