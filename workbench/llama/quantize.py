"""Rewriting a GGUF file in another type. llama.cpp may abort on a hostile file, so call this in a child process."""

import ctypes
import os
import re
import threading
from pathlib import Path

from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.llama.library import library
from workbench.messages import Message

# Every `llama_ftype` that needs no importance matrix, largest first.
FILE_TYPES = {
    "f32": 0,
    "f16": 1,
    "bf16": 32,
    "q8_0": 7,
    "q6_k": 18,
    "q5_1": 9,
    "q5_k_m": 17,
    "q5_k_s": 16,
    "q5_0": 8,
    "q4_1": 3,
    "q4_k_m": 15,
    "q4_k_s": 14,
    "q4_0": 2,
    "iq4_nl": 25,
    "iq4_xs": 30,
    "mxfp4_moe": 38,
    "q3_k_l": 13,
    "q3_k_m": 12,
    "iq3_m": 27,
    "q3_k_s": 11,
    "iq3_s": 26,
    "q2_k": 10,
    "q2_0": 41,
    "tq2_0": 37,
    "tq1_0": 36,
    "q1_0": 40,
}
_BUFFER_BYTES = 128 << 20  # llama.cpp's default is 8 GiB, more than most boards have
_PLANNED_SIZE = re.compile(r"quant size\s*=\s*([\d.]+) MiB")
_FALLBACKS = re.compile(r"(\d+) of \d+ tensor\(s\) required fallback")


def planned_bytes(source: Path, file_type: str) -> int:
    """The size of the tensors that `quantize_file` would write, to 0.01 MiB. Quick: no weights are read."""
    if _call(source, Path(os.devnull), file_type, threads=1, dry_run=True):
        raise _failure(source, file_type)
    return round(_logged(_PLANNED_SIZE) * (1 << 20))


def quantize_file(source: Path, target: Path, file_type: str, *, threads: int, progress: OnProgress) -> int:
    """Returns how many tensors were given a larger type because their rows are not whole blocks of this one."""
    total, statuses = planned_bytes(source, file_type), []
    stage = Message("Quantizing to {type}", type=file_type.upper())
    # The call reports nothing and cannot be interrupted, so this thread watches the file and stays free for signals.
    worker = threading.Thread(target=lambda: statuses.append(_call(source, target, file_type, threads)), daemon=True)
    worker.start()
    while worker.is_alive():
        progress(Progress(stage, target.stat().st_size if target.exists() else 0, total))
        worker.join(0.1)
    if statuses != [0]:
        raise _failure(source, file_type)
    return round(_logged(_FALLBACKS))


def _call(source: Path, target: Path, file_type: str, threads: int, dry_run: bool = False) -> int:
    api = library().api
    params = api.llama_model_quantize_default_params()
    params.ftype = FILE_TYPES[file_type]
    params.nthread = threads
    params.allow_requantize = True
    params.dry_run = dry_run
    params.max_buf_size = _BUFFER_BYTES
    library().log.clear()
    return int(api.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(params)))


def _logged(pattern: re.Pattern[str]) -> float:
    return next((float(match[1]) for _, text in reversed(library().log) if (match := pattern.search(text))), 0)


def _failure(source: Path, file_type: str) -> WorkbenchError:
    reason = next((text for _, text in reversed(library().log) if "failed to quantize" in text), "unknown error")
    if "iostream" in reason:
        return WorkbenchError("The {type} file could not be written. Check the disk's free space.", type=file_type)
    return WorkbenchError(
        "llama.cpp cannot quantize {name} to {type}: {reason}. Try another type, or a fresh copy of the model.",
        name=source.name,
        type=file_type,
        reason=" ".join(reason.rpartition("failed to quantize:")[2].split()),
    )
