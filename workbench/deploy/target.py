"""The kind of machine that a bundle's packages are for."""

import platform
import re
import sys
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.llama.kernels import KERNELS

_OTHER_NAMES = {"arm64": "aarch64", "amd64": "x86_64", "x86-64": "x86_64"}
_BOOKWORM_PYTHON = "3.11"
_GLIBC_MINORS = range(17, 36)  # up to Ubuntu 22.04's, which Axera's boards run; Bookworm has 2.36


class Target(NamedTuple):
    system: str = platform.system()
    machine: str = platform.machine()
    python: str = "{}.{}".format(*sys.version_info)

    @property
    def is_here(self) -> bool:
        return self == Target()

    @property
    def markers(self) -> dict[str, str]:
        """What a package's conditional needs are judged by."""
        return {
            "sys_platform": self.system.lower(),
            "platform_system": self.system,
            "platform_machine": self.machine,
            "python_version": self.python,
            "python_full_version": platform.python_version() if self.is_here else f"{self.python}.2",
        }

    @property
    def pip_options(self) -> list[str]:
        platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in reversed(_GLIBC_MINORS))]
        return [f"--python-version={self.python}", *(f"--platform={name}_{self.machine}" for name in platforms)]


def target_of(machine: str | None, python: str | None) -> Target:
    """With neither, it is this machine. A board is taken to have Bookworm's Python."""
    if python and not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", python):
        raise WorkbenchError("--python takes a version from 3.11 on, such as 3.13, not '{given}'.", given=python[:40])
    if not machine:
        return Target(python=python or Target().python)
    name = _OTHER_NAMES.get(machine.lower(), machine.lower())
    if name not in KERNELS:
        raise WorkbenchError(
            "--platform takes {known}, not '{given}'. A Raspberry Pi needs the 64-bit system, which is aarch64.",
            known=" or ".join(sorted(KERNELS)),
            given=machine[:40],
        )
    return Target("Linux", name, python or _BOOKWORM_PYTHON)
