"""Reading files into a trace: each file's format is told from its content, and the most detailed format is used."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from workbench.core.progress import OnProgress, no_progress
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.settings import LOCAL_LIMITS
from workbench.traces.readers import logs, msprofiler, pytorch, steplog, trtllm, vllm_bench
from workbench.traces.readers.context import Reading
from workbench.traces.recorder import Recorder
from workbench.traces.sources import Source, gather
from workbench.traces.trace import Trace

PathLike = str | os.PathLike[str]

# A file goes to the first reader that recognises its head. msServiceProfiler's files are read together, before these.
READERS = (steplog, pytorch, trtllm, vllm_bench, logs)

_NAMES_SHOWN = 4


def read_trace(
    paths: PathLike | Iterable[PathLike],
    *,
    requests: bool = True,
    max_bytes: int = LOCAL_LIMITS.unpacked_bytes,
    progress: OnProgress = no_progress,
) -> Trace:
    """Read files, folders and archives as one trace. `requests=False` skips a capture's per-request events."""
    given = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    with tempfile.TemporaryDirectory(prefix="workbench-trace-") as scratch:
        try:
            reading = Reading(gather(given, Path(scratch), max_bytes, progress), Path(scratch), requests)
            return _read(reading, [path.name for path in given])
        except OSError as error:
            raise WorkbenchError(
                "Cannot read {name}: {reason}. Check the file and the free disk space.",
                name=Path(error.filename or given[0]).name,
                reason=error.strerror,
            ) from error


def read_bytes(name: str, content: bytes, **options: object) -> Trace:
    """Read what a file called `name` would hold. Takes `read_trace`'s options."""
    with tempfile.TemporaryDirectory(prefix="workbench-trace-") as folder:
        path = Path(folder, "".join(char if char.isalnum() or char in " ._-" else "_" for char in name[:60]).strip("."))
        path = path if path != Path(folder) else path / "trace"
        path.write_bytes(content)
        return read_trace(path, **options)  # type: ignore[arg-type]


def _read(reading: Reading, given: list[str]) -> Trace:
    refusals: list[WorkbenchError] = []
    taken = msprofiler.read(reading, refusals)
    for source in reading.sources:
        reader = None if source in taken else next((one for one in READERS if one.recognises(source.head)), None)
        try:
            if reader:
                reader.read(source, reading)
        except LimitError:
            raise
        except WorkbenchError as error:
            refusals.append(error)
    found = [recorder for recorder in reading.recorders.values() if recorder]
    if not found:
        raise refusals[0] if refusals else _nothing_found(reading, given)
    # Two formats may describe the same batches, so they are never added together.
    best = max(found, key=lambda recorder: (recorder.fidelity == "exact", len(recorder.steps)))
    trace = best.finish()
    cut_off = [source.name for source in reading.sources if source.cut_off and source.name in best.files]
    notes = [*trace.notes, *(error.message for error in refusals), *_left_out(reading, best, found, taken)]
    if reading.first_bad_cell and trace.unreadable_rows:
        notes.append(reading.first_bad_cell)
    if cut_off:
        notes.insert(0, Message("Cut off before its end: {names}. What it holds is shown.", names=_listed(cut_off)))
    return replace(trace, notes=tuple(notes), truncated=bool(cut_off), name=_listed(given))


def _left_out(reading: Reading, best: Recorder, found: list[Recorder], taken: set[Source]) -> Iterable[Message]:
    others = [name for recorder in found if recorder is not best for name in recorder.files if name not in best.files]
    if others:
        yield Message("Left out, being in another format: {names}. Open each on its own.", names=_listed(others))
    used = {name for recorder in found for name in recorder.files}
    if unused := [source.name for source in reading.sources if source.name not in used and source not in taken]:
        yield Message("No batch information was found in: {names}.", names=_listed(unused))


def _nothing_found(reading: Reading, given: list[str]) -> WorkbenchError:
    names = _listed([source.name for source in reading.sources] or given)
    if cell := reading.first_bad_cell:
        return WorkbenchError("No batch information could be read. {cell} Correct it, or export again.", cell=cell)
    if damaged := sum(recorder.unreadable.total() for recorder in reading.recorders.values()):
        return WorkbenchError(
            "No batch information could be read from {names}; unreadable rows: {count:,}. Export or copy it again.",
            names=names,
            count=damaged,
        )
    if any(source.cut_off for source in reading.sources):
        return WorkbenchError(
            "{names} is cut off, with no batch information before the cut. Copy it again once it is written.",
            names=names,
        )
    if any(source.head.startswith((b"\xff\xfe", b"\xfe\xff")) for source in reading.sources):
        return WorkbenchError("{names} is UTF-16 text. Save it as UTF-8.", names=names)
    return WorkbenchError(
        "No batch information was found in {names}. To capture some, start vLLM with "
        "--enable-logging-iteration-details or SGLang with --decode-log-interval 1 and keep the log, profile the "
        "server while it answers requests, or give msServiceProfiler's whole folder with its -wal files.",
        names=names,
    )


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:_NAMES_SHOWN]) + (f" (+{len(names) - _NAMES_SHOWN})" if len(names) > _NAMES_SHOWN else "")
