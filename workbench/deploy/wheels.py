"""The packages that a machine with no network needs, as wheels.

Those that are installed here are packed back into wheels. The kiosk then runs exactly what was tried here, and a
package that is in no index, such as axengine, is carried like any other. For another kind of machine, those that hold
compiled code are downloaded in the same versions. llama.cpp is compiled with the kernels for every CPU.
"""

import base64
import csv
import email
import hashlib
import importlib.metadata
import io
import shutil
import zipfile
from collections.abc import Callable, Collection, Mapping
from importlib.metadata import Distribution
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from workbench.core.commands import PIP, CommandFailed, run_command
from workbench.core.progress import OnProgress, Progress
from workbench.deploy.cpu_features import features_of, llama_build
from workbench.deploy.target import Target
from workbench.errors import WorkbenchError
from workbench.llama.compiling import compile_wheel, has_compiler
from workbench.llama.kernels import KERNELS, has_accelerator, installed_kernels
from workbench.messages import Message

OURS = "edge-llm-workbench"
_LLAMA = "llama-cpp-python"
_PACKAGE = Path(__file__).parents[1]
_FOR_FORMAT = {"gguf": f"{OURS}[llama]", "whisper": f"{OURS}[speech]", "axera": "axengine"}
# An installer writes these itself.
_OF_AN_INSTALL = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json")


def add_wheels(folder: Path, formats: Collection[str], target: Target, cache: Path, progress: OnProgress) -> int:
    """Returns how many. pip is among them, since Debian's Python comes without it."""
    kernels = KERNELS.get(target.machine, {})
    compiles = "gguf" in formats and _must_compile(target)

    def add(wanted: Requirement) -> Distribution:
        name = canonicalize_name(wanted.name)
        progress(Progress(Message("Packing {name}", name=name)))
        if name == _LLAMA and compiles:
            return _opened(Path(shutil.copy(compile_wheel(target.machine, kernels, cache, progress), folder)))
        if not (target.is_here or name == OURS or _runs_on(target, name)):
            return _download(wanted, target, folder, progress)
        write_wheel(package := installed(name), folder)
        return package

    folder.mkdir()
    packages = with_needs(["pip", OURS, *(_FOR_FORMAT[kind] for kind in formats)], add, target)
    if compiles or ("gguf" in formats and _has_every_kernel(target)):
        instructions = sorted(next(iter(kernels.values())))
    else:
        instructions = features_of(llama_build()) if "gguf" in formats else []
    # install.sh compares this line with the machine that it runs on.
    (folder / "PLATFORM").write_text(" ".join([*target, *instructions]) + "\n", encoding="utf-8")
    return len(packages)


def _has_every_kernel(target: Target) -> bool:
    return target.machine in KERNELS and installed_kernels().keys() >= KERNELS[target.machine].keys()


def _must_compile(target: Target) -> bool:
    """A build for a GPU is carried as it is, and so is any build where no other can be made."""
    if (target.system, target.machine) != (Target().system, Target().machine):
        return True
    can_compile = target.system == "Linux" and target.machine in KERNELS and has_compiler()
    return can_compile and not (_has_every_kernel(target) or has_accelerator())


def with_needs(
    requirements: list[str], get: Callable[[Requirement], Distribution], target: Target
) -> list[Distribution]:
    """Those packages, and all that they need on the target. `get` is called once for each."""
    found: dict[str, Distribution] = {}
    seen: set[tuple[str, str]] = set()
    waiting = list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        package = found[name] = found.get(name) or get(wanted)
        # A checkout that was installed before it gained an extra would otherwise pack none of that extra's packages.
        if name == OURS and not wanted.extras <= set(package.metadata.get_all("Provides-Extra") or ()):
            raise _not_installed(str(wanted))
        for extra in ("", *wanted.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs, markers = map(Requirement, package.requires or ()), target.markers | {"extra": extra}
                waiting += [need for need in needs if not need.marker or need.marker.evaluate(markers)]
    return list(found.values())


def _usable_version(target: Target, name: str) -> Distribution | None:
    """The installed package, if the target's Python may have that version."""
    package = next(iter(importlib.metadata.distributions(name=name)), None)
    pythons = SpecifierSet(",".join(package.metadata.get_all("Requires-Python") or ())) if package else ()
    return package if target.markers["python_full_version"] in pythons else None


def _runs_on(target: Target, name: str) -> bool:
    if name == _LLAMA:  # it calls no part of Python from C
        return True
    package = _usable_version(target, name)
    return package is not None and "py3-none-any" in (package.read_text("WHEEL") or "")


def _download(wanted: Requirement, target: Target, folder: Path, progress: OnProgress) -> Distribution:
    here = _usable_version(target, wanted.name)
    requirement = f"{wanted.name}=={here.version}" if here else f"{wanted.name}{wanted.specifier}"
    command = [*PIP, "download", "--no-deps", "--only-binary=:all:", *target.pip_options, "--dest", str(folder)]
    before, stage = set(folder.iterdir()), Progress(Message("Downloading {name}", name=wanted.name))
    try:
        run_command([*command, requirement], lambda _: progress(stage))
    except CommandFailed as error:
        raise WorkbenchError(
            "No wheel of {package} could be had for {machine} and Python {python}: {reason}",
            package=requirement,
            machine=target.machine,
            python=target.python,
            reason=str(error),
        ) from error
    (wheel,) = set(folder.iterdir()) - before
    return _opened(wheel)


def _opened(wheel: Path) -> Distribution:
    about = next(entry for entry in zipfile.Path(wheel).iterdir() if entry.name.endswith(".dist-info"))
    return importlib.metadata.PathDistribution(about)


def write_wheel(package: Distribution, folder: Path) -> None:
    files = _files(package)
    record = next(name for name in files if name.endswith(".dist-info/WHEEL") and name.count("/") == 1)
    record = record.removesuffix("WHEEL") + "RECORD"
    listing = io.StringIO()
    rows = csv.writer(listing, lineterminator="\n")
    with ZipFile(folder / _file_name(package), "w") as wheel:
        for name, path in files.items():
            content = path.read_bytes()
            entry = ZipInfo.from_file(path, name, strict_timestamps=False)
            wheel.writestr(entry, content, ZIP_DEFLATED, compresslevel=1)  # higher levels take minutes on a board
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            rows.writerow([name, f"sha256={digest}", len(content)])
        rows.writerow([record, "", ""])
        wheel.writestr(record, listing.getvalue())


def _not_installed(name: str) -> WorkbenchError:
    return WorkbenchError(
        "--wheels packs the packages that are installed here, and {name} is not. Install it first.", name=name
    )


def installed(name: str) -> Distribution:
    copies = list(importlib.metadata.distributions(name=name))
    if not copies:
        raise _not_installed(name)
    for package in copies:  # a checkout also holds an egg-info folder, which is no install
        if package.read_text("WHEEL") and package.read_text("RECORD") and (name == OURS or not _is_editable(package)):
            return package
    raise WorkbenchError(
        "{name} was not installed from a wheel, so it cannot be packed as one. "
        "Run: pip install --ignore-installed --no-deps {name}",
        name=name,
    )


def _is_editable(package: Distribution) -> bool:
    return '"editable":true' in (package.read_text("direct_url.json") or "").replace(" ", "")


def _files(package: Distribution) -> Mapping[str, Path]:
    """By their names in the wheel. What lies outside site-packages is commands, which pip makes again."""
    files = {file.as_posix(): Path(str(file.locate())) for file in package.files or () if file.parts[0] != ".."}
    if canonicalize_name(package.name) == OURS:  # the code that runs now, which in a checkout is not in the record
        files = {name: path for name, path in files.items() if ".dist-info/" in name}
        files |= {path.relative_to(_PACKAGE.parent).as_posix(): path for path in _PACKAGE.rglob("*") if path.is_file()}
    return {
        name: path
        for name, path in files.items()
        if "__pycache__" not in name.split("/") and name.partition(".dist-info/")[2] not in _OF_AN_INSTALL
    }


def _file_name(package: Distribution) -> str:
    tags = [tag.split("-") for tag in email.message_from_string(package.read_text("WHEEL") or "").get_all("Tag", [])]
    pythons_abis_platforms = (".".join(sorted(set(column))) for column in zip(*tags, strict=True))
    name = canonicalize_name(package.name).replace("-", "_")
    return "-".join([name, package.version.replace("-", "_"), *pythons_abis_platforms]) + ".whl"
