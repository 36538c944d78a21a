"""Packing the packages that are installed here back into wheels, for a machine that has no network.

The kiosk then runs exactly what was tried here. Nothing is downloaded or compiled, and a package that is in no
index, such as axengine or a llama.cpp built for this CPU, is carried like any other.
"""

import base64
import csv
import email
import hashlib
import importlib.metadata
import io
import platform
import sys
from collections.abc import Collection, Mapping
from importlib.metadata import Distribution
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from workbench.core.progress import OnProgress, Progress
from workbench.deploy.cpu_features import features_of, llama_build
from workbench.errors import WorkbenchError
from workbench.messages import Message

OURS = "edge-llm-workbench"
_PACKAGE = Path(__file__).parents[1]
_FOR_FORMAT = {"gguf": f"{OURS}[llama]", "whisper": f"{OURS}[speech]", "axera": "axengine"}
# An installer writes these itself.
_OF_AN_INSTALL = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json")


def add_wheels(folder: Path, formats: Collection[str], progress: OnProgress) -> int:
    """Returns how many. pip is among them, since Debian's Python comes without it."""
    packages = installed_with_needs(["pip", OURS, *(_FOR_FORMAT[kind] for kind in formats)])
    folder.mkdir()
    for done, package in enumerate(packages):
        progress(Progress(Message("Packing {name}", name=package.name), done, len(packages)))
        write_wheel(package, folder)
    instructions = features_of(llama_build()) if "gguf" in formats else []
    # install.sh compares this line with the machine that it runs on.
    needs = [platform.system(), platform.machine(), "{}.{}".format(*sys.version_info), *instructions]
    (folder / "PLATFORM").write_text(" ".join(needs) + "\n", encoding="utf-8")
    return len(packages)


def installed_with_needs(requirements: list[str]) -> list[Distribution]:
    """Those packages, and all that they need on this platform."""
    found: dict[str, Distribution] = {}
    seen: set[tuple[str, str]] = set()
    waiting = list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        package = found[name] = found.get(name) or _installed(name)
        # A checkout that was installed before it gained an extra would otherwise pack none of that extra's packages.
        if name == OURS and not wanted.extras <= set(package.metadata.get_all("Provides-Extra") or ()):
            raise WorkbenchError(
                "--wheels packs the packages that are installed here, and {name} is not. Install it first.",
                name=str(wanted),
            )
        for extra in ("", *wanted.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, package.requires or ())
                waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return [found[name] for name in sorted(found)]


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


def _installed(name: str) -> Distribution:
    copies = list(importlib.metadata.distributions(name=name))
    if not copies:
        raise WorkbenchError(
            "--wheels packs the packages that are installed here, and {name} is not. Install it first.", name=name
        )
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
