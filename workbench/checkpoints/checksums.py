"""Verifies a model's files against the SHA-256 that the hub, or a release's VERIFICATION.txt, gives for them."""

import hashlib
import posixpath

from workbench.checkpoints.report import Report
from workbench.core.progress import OnProgress, Progress
from workbench.messages import Message
from workbench.models.files import File, HubFile, LocalFile
from workbench.models.findings import error, info, warning
from workbench.models.hub import recorded_sha256
from workbench.models.locate import Located
from workbench.models.side_files import VERIFICATION, SideFiles

_BLOCK = 1 << 22


def verify(found: Located, report: Report, progress: OnProgress) -> None:
    """Adds a finding for each mismatch, and lists the files whose checksums were compared."""
    for file in (found.listing[name] for name in found.weights if name in found.listing):
        if file.path is None:
            continue
        expected = file.hub.sha256(file.ref, file.name) if isinstance(file, HubFile) else recorded_sha256(file.path)
        if expected is None:
            continue
        report.hashed.append(file.name)
        if sha256_of(file, progress) != expected:
            message = Message(
                "The SHA-256 of {name} is not the one that the hub gave for it, so the file is damaged or was changed. "
                "Remove it (from the Hugging Face cache, if it is there) and download it again.",
                name=file.name,
            )
            report.findings.append(error(message))
    side = SideFiles(found.files)
    if found.format == "safetensors" and side.has(VERIFICATION):
        _verify_release(found, side.checksums(), report, progress)


def _verify_release(found: Located, checksums: dict[str, str], report: Report, progress: OnProgress) -> None:
    files, matched = {name.lower(): file for name, file in found.files.items()}, 0
    for name, expected in checksums.items():
        if (file := files.get(name.lower())) is None:
            message = Message("VERIFICATION.txt lists {name}, which is missing. Get the whole release.", name=name)
            report.findings.append(error(message) if name.lower().endswith(".safetensors") else warning(message))
            continue
        if file.name not in report.hashed:
            report.hashed.append(file.name)
        if sha256_of(file, progress) == expected:
            matched += 1
        else:
            message = Message("The SHA-256 of {name} is not the one in VERIFICATION.txt. Download it again.", name=name)
            report.findings.append(error(message))
    if not checksums:
        message = Message("VERIFICATION.txt lists no SHA-256 checksums, so nothing was verified.")
        report.findings.append(warning(message))
    elif matched == len(checksums):
        report.findings.append(info(Message("Every checksum in VERIFICATION.txt matches ({count}).", count=matched)))


def sha256_of(file: File, progress: OnProgress) -> str:
    stage = Message("Verifying {name}", name=posixpath.basename(file.name))
    source = LocalFile(file.path, file.name) if file.path else file  # a hub file looks for its copy at every read
    digest, done = hashlib.sha256(), 0
    while True:
        block, size = source.read(done, _BLOCK)
        digest.update(block)
        done += len(block)
        progress(Progress(stage, done, size))
        if not block or done >= size:
            return digest.hexdigest()
