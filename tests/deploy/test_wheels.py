"""The packages for another kind of machine, with the real pip and an index in a folder."""

import os
import zipfile
from importlib.metadata import version

import pytest

from workbench.core.progress import no_progress
from workbench.deploy import wheels
from workbench.deploy.target import Target, target_of
from workbench.errors import WorkbenchError

ELSEWHERE = "x86_64" if Target().machine == "aarch64" else "aarch64"


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Adds a wheel with nothing but its description."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    (folder := tmp_path / "index").mkdir()
    for name, value in {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": str(folder)}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    monkeypatch.setattr(wheels, "OURS", "pip")  # so that only the format's own packages are added

    def add(name, release, tag, *needs):
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {release}"]
        with zipfile.ZipFile(folder / f"{name}-{release}-{tag}.whl", "w") as wheel:
            about = f"{name}-{release}.dist-info"
            wheel.writestr(f"{about}/METADATA", "\n".join([*lines, *(f"Requires-Dist: {need}" for need in needs)]))
            wheel.writestr(f"{about}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")

    return add


@pytest.mark.slow
def test_compiled_packages_come_for_the_target_in_the_versions_that_are_here(index, tmp_path, monkeypatch):
    monkeypatch.setattr(wheels, "write_wheel", lambda package, folder: (folder / package.name).touch())
    target = Target("Linux", ELSEWHERE, Target().python)
    tag = f"cp{target.python.replace('.', '')}-abi3-manylinux_2_31_{ELSEWHERE}"
    needs = ["msgspec", "packaging", f"helper; platform_machine == '{ELSEWHERE}'", "absent; sys_platform == 'win32'"]
    index("axengine", "1.0", "py3-none-any", *needs)
    index("helper", "2.0", "py3-none-any")
    with pytest.raises(WorkbenchError, match=f"No wheel of msgspec==.* for {ELSEWHERE}"):
        wheels.add_wheels(tmp_path / "first", ["axera"], target, tmp_path, no_progress)
    index("msgspec", version("msgspec"), tag)
    index("msgspec", "999", tag)
    wheels.add_wheels(folder := tmp_path / "second", ["axera"], target, tmp_path, no_progress)
    assert (folder / "PLATFORM").read_text() == f"Linux {ELSEWHERE} {target.python}\n"
    assert {path.name for path in folder.iterdir()} == {
        *("PLATFORM", "pip", "packaging", "axengine-1.0-py3-none-any.whl", "helper-2.0-py3-none-any.whl"),
        f"msgspec-{version('msgspec')}-{tag}.whl",
    }


def test_a_package_that_is_not_installed_is_named():
    with pytest.raises(WorkbenchError, match="no-such-driver is not"):
        wheels.installed("no-such-driver")
    with pytest.raises(WorkbenchError, match=r"\[newer\] is not"):
        wheels.with_needs(["edge-llm-workbench[newer]"], lambda wanted: wheels.installed(wanted.name), Target())


def test_a_target_as_people_name_it():
    assert target_of("ARM64", None) == ("Linux", "aarch64", "3.11")
    assert target_of("aarch64", "3.13").python == "3.13"
    assert target_of(None, None).is_here
    for machine, python, cause in [("armv7l", None, "64-bit"), ("aarch64", "3.9", "from 3.11"), (None, "x", "3.13")]:
        with pytest.raises(WorkbenchError, match=cause):
            target_of(machine, python)
