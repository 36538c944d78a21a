"""What is declared, what is imported, and what a wheel holds."""

import ast
import shutil
import subprocess
import sys
import tomllib
import zipfile
from functools import cache
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
# axengine is not on PyPI; its users install it.
NOT_DECLARED = {"workbench", "tests", "benchmarks", "scripts", "axengine", *sys.stdlib_module_names}
owners = cache(packages_distributions)


def names(*lists):
    return {canonicalize_name(Requirement(line).name) for lines in lists for line in lines}


def imported_by(paths):
    """The distributions that these files import from."""
    modules = set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "import_extra":
            modules.add(node.args[0].value)
    tops = {module.partition(".")[0] for module in modules} - NOT_DECLARED
    return {canonicalize_name(owners().get(top, [top])[0]) for top in tops}


def test_requirements_are_the_dependencies_and_llama():
    lines = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    assert lines == PROJECT["dependencies"] + EXTRAS["llama"]


def test_the_package_declares_just_what_it_imports():
    declared = names(PROJECT["dependencies"], EXTRAS["llama"], EXTRAS["speech"], EXTRAS["torch"])
    for_transformers = {"protobuf", "sentencepiece"}  # it needs them for a tokenizer.model, and does not say so
    assert imported_by((ROOT / "workbench").rglob("*.py")) == declared - for_transformers


def test_tests_and_benchmarks_import_only_what_is_declared():
    paths = [path for folder in ("tests", "benchmarks", "scripts") for path in (ROOT / folder).rglob("*.py")]
    # The scripts that made the fixtures need each format's own library, and are not run by the tests.
    used = imported_by(path for path in paths if path.parent.name != "fixtures")
    used -= {canonicalize_name(path.stem) for path in paths if path.parent.name == "double"}  # imported by name
    assert used - names(PROJECT["dependencies"], *EXTRAS.values()) == set()


@pytest.mark.slow
def test_a_wheel_holds_every_file_of_the_package(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "workbench", source / "workbench")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copyfile(ROOT / name, source / name)
    files = (path for path in (source / "workbench").rglob("*") if path.is_file() and path.suffix != ".pyc")
    expected = {path.relative_to(source).as_posix() for path in files if not path.name.startswith(".")}

    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source], check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
