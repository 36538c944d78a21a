"""Inspecting a checkpoint from start to end: open it, scan it, compare it, and size it."""

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from workbench.checkpoints.checksums import verify
from workbench.checkpoints.config_shapes import can_fill_shapes, fill_shapes
from workbench.checkpoints.describe_axera import describe_axera
from workbench.checkpoints.describe_gguf import describe_gguf
from workbench.checkpoints.describe_index import describe_index
from workbench.checkpoints.describe_safetensors import describe_safetensors
from workbench.checkpoints.loss import measure_loss
from workbench.checkpoints.pairing import pair_up
from workbench.checkpoints.report import SHAPES_UNKNOWN, Report
from workbench.checkpoints.scan import scan as scan_values
from workbench.core.archives import unpack
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.core.sizes import parse_size
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.fetch import fetch_files
from workbench.models.file_names import name_some
from workbench.models.files import LocalFile
from workbench.models.findings import error, info, ranked, warning
from workbench.models.formats.bad_files import HEAD_BYTES, is_archive, refuse_impostor
from workbench.models.formats.whisper_file import converted_already
from workbench.models.locate import Located, find_model, read_ref
from workbench.models.refs import HubRef, LocalRef, Ref
from workbench.models.side_files import SideFiles
from workbench.models.store import damage_mark
from workbench.settings import Settings, load_settings

_DESCRIBERS = {"safetensors": describe_safetensors, "gguf": describe_gguf, "axera": describe_axera}


def inspect_checkpoint(
    ref: str | os.PathLike[str],
    *,
    scan: bool = False,
    against: str | os.PathLike[str] | None = None,
    context: int | None = None,
    cache_type: str | None = None,
    memory: int | str | None = None,
    full_window: bool | None = None,
    settings: Settings | None = None,
    progress: OnProgress = no_progress,
) -> Report:
    """Only headers are read, and nothing is downloaded, unless `scan` or `against` is given."""
    settings = settings or load_settings()
    memory_bytes = parse_size(memory) if isinstance(memory, str) else memory
    scratch = tempfile.TemporaryDirectory(prefix="workbench-inspect-")
    try:
        reference = None if against is None else read_ref(against, settings)
        report = Inspection(settings, Path(scratch.name), read_ref(ref, settings), scan, reference).run(progress)
        if report.dimensions or report.index or context is not None or memory is not None:
            if report.dimensions or report.index:
                report.fit = report.estimate_fit(context, cache_type, memory_bytes, full_window=full_window)
            else:
                message = Message("No fit is given: these files do not state the model's layers and attention heads.")
                report.findings.append(info(message))
    except BaseException:
        scratch.cleanup()
        raise
    if any(Path(scratch.name).iterdir()):
        report.scratch = scratch
    else:
        scratch.cleanup()
    return report


@dataclass(frozen=True)
class Inspection:
    """The work, in a form that can be sent to a child process. Archives are unpacked under `scratch`."""

    settings: Settings
    scratch: Path
    ref: Ref
    scan: bool = False
    against: Ref | None = None
    known_shapes: dict[str, tuple[int, ...] | None] | None = None
    """If given, even empty, these stand in for the slow step of building the model from its config."""

    def run(self, progress: OnProgress = no_progress) -> Report:
        found, report = self._open(self.ref, progress, download=self.scan or self.against is not None)
        side = SideFiles(found.files if found.format == "safetensors" else {})
        for tensor in report.tensors:
            if tensor.shape is None and self.known_shapes:
                tensor.shape = self.known_shapes.get(tensor.name)
        if self.against:
            _, reference = self._open(self.against, progress, download=True, prefer_checkpoint=True)
            _compare(report, reference, progress)
        if self.known_shapes is None and can_fill_shapes(report):
            fill_shapes(report, side.model_config(), progress)
        if any(tensor.shape is None and tensor.type == "int4" for tensor in report.tensors):
            report.findings.append(info(SHAPES_UNKNOWN))
        if self.scan:
            scan_values(report, progress)
            verify(found, report, progress)
        self._remember_damage(report)
        # An index may name a file that looks like a model of its own.
        if others := [name for name in found.others if name not in report.files]:
            names = name_some(others)
            report.findings.append(info(Message("Also here: {names}. Name a file to open it.", names=names)))
        report.findings, report.settings = ranked(report.findings), self.settings
        return report

    def _remember_damage(self, report: Report) -> None:
        """A kept upload outlives the visit in which it was scanned, and its headers alone look sound."""
        if not (isinstance(report.source, LocalRef) and (mark := damage_mark(report.source.path, self.settings))):
            return
        if self.scan:
            with suppress(OSError):  # a read-only folder can still be scanned
                mark.touch() if report.has_errors else mark.unlink(missing_ok=True)
        elif mark.exists():
            report.findings.append(error(Message("An earlier scan found it damaged. Scan it again to see where.")))

    def _open(
        self, ref: Ref, progress: OnProgress, *, download: bool, prefer_checkpoint: bool = False
    ) -> tuple[Located, Report]:
        progress(Progress(Message("Reading the headers")))
        unpacked = self._unpack(ref.path, progress) if isinstance(ref, LocalRef) else None
        found = find_model(unpacked or ref, self.settings, prefer_checkpoint=prefer_checkpoint)
        if found.format == "whisper":
            raise converted_already(found.title)
        if found.format == "index":
            return found, describe_index(found, self.settings)
        describe = partial(_DESCRIBERS[found.format], max_header_bytes=self.settings.limits.header_bytes)
        report = describe(found)
        needed = {part.file for tensor in report.tensors if tensor.decoder for part in tensor.parts if not part.path}
        if download and needed and isinstance(ref, HubRef):
            fetch_files(found, sorted(needed), progress=progress)
            report = describe(found)
        return found, report

    def _unpack(self, path: Path, progress: OnProgress) -> LocalRef | None:
        """If the path is an archive, its contents in a folder of the same name."""
        if not path.is_file() or not is_archive(head := LocalFile(path).read(0, HEAD_BYTES)[0]):
            return None
        refuse_impostor(path.name, head)  # torch saves its pickles as zip files
        progress(Progress(Message("Unpacking {name}", name=path.name)))
        folder = Path(tempfile.mkdtemp(dir=self.scratch)) / path.name
        folder.mkdir()
        unpack(path, folder, self.settings.limits.unpacked_bytes)
        return LocalRef(folder)


def _compare(report: Report, reference: Report, progress: OnProgress) -> None:
    if "axera" in (report.format, reference.format):
        raise WorkbenchError("An Axera model's weights cannot be read without the device, so they cannot be compared.")
    pairs = pair_up(report.tensors, report.gguf_layout, reference.tensors, reference.gguf_layout)
    for own, other in pairs:
        if own.tensor.shape is None and own.count == other.count:
            own.tensor.shape = own.turned().shape if own.transpose else own.shape or other.shape
    report.loss = measure_loss(report.tensors, reference.tensors, pairs, reference.name, progress)
    if reference.has_errors:
        problem = next(finding.message for finding in reference.findings if finding.severity == "error")
        report.findings.append(warning(Message("The reference is damaged: {problem}", problem=problem)))
