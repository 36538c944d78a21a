"""Rewriting a GGUF file in another type. llama.cpp may abort on a hostile file, so call this in a child process."""

import ctypes
import os
import re
import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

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
# Those that need one.
CALIBRATED_TYPES = {
    "iq3_xs": 22,
    "iq3_xxs": 23,
    "q2_k_s": 21,
    "iq2_m": 29,
    "iq2_s": 28,
    "iq2_xs": 20,
    "iq2_xxs": 19,
    "iq1_m": 31,
    "iq1_s": 24,
}
GGUF_TYPES = FILE_TYPES | CALIBRATED_TYPES
_BUFFER_BYTES = 128 << 20  # llama.cpp's default is 8 GiB, more than most boards have
_PLANNED_SIZE = re.compile(r"quant size\s*=\s*([\d.]+) MiB")
_FALLBACKS = re.compile(r"(\d+) of \d+ tensor\(s\) required fallback")
_CONVERTED = re.compile(r"^\[ *\d+/ *\d+\] (\S+) .* MiB -> ", re.MULTILINE)


@dataclass(frozen=True)
class Recipe:
    file_type: str
    """A key of `GGUF_TYPES`."""
    importance: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)
    """By tensor: how much an error costs in each column of each of its matrices."""
    tensor_types: Mapping[str, int] = field(default_factory=dict)
    """By tensor: the number of a ggml type to use in place of the file type's choice."""


def planned_bytes(source: Path, file_type: str) -> int:
    """The size of the tensors that `quantize_file` would write, to 0.01 MiB. Quick: no weights are read."""
    _dry_run(source, Recipe(file_type))
    return round(_logged(_PLANNED_SIZE) * (1 << 20))


def quantizable_tensors(source: Path) -> set[str]:
    """llama.cpp keeps the others as they are: norms, routers, small convolutions and so on."""
    usual_log, names = library().log, set()
    library().log = deque()  # the usual one is too short for a line about each tensor
    try:
        for file_type in ("f32", "f16"):  # it names only those that would change, and none has both types
            _dry_run(source, Recipe(file_type))
            names.update(_CONVERTED.findall("".join(text for _, text in library().log)))
    finally:
        library().log = usual_log
    return names


def quantize_file(source: Path, target: Path, recipe: Recipe, *, threads: int, progress: OnProgress) -> int:
    """Returns how many tensors were given a larger type because their rows are not whole blocks of this one."""
    _dry_run(source, recipe)
    total, statuses = _logged(_PLANNED_SIZE) * (1 << 20), []
    stage = Message("Quantizing to {type}", type=recipe.file_type.upper())
    if recipe.tensor_types:
        stage = Message("Quantizing to the chosen types")
    # The call reports nothing and cannot be interrupted, so this thread watches the file and stays free for signals.
    worker = threading.Thread(target=lambda: statuses.append(_call(source, target, recipe, threads)), daemon=True)
    worker.start()
    while worker.is_alive():
        progress(Progress(stage, target.stat().st_size if target.exists() else 0, total))
        worker.join(0.1)
    if statuses != [0]:
        raise _failure(source, recipe.file_type)
    return round(_logged(_FALLBACKS))


def _dry_run(source: Path, recipe: Recipe) -> None:
    if _call(source, Path(os.devnull), recipe, threads=1, dry_run=True):
        raise _failure(source, recipe.file_type)


def _call(source: Path, target: Path, recipe: Recipe, threads: int, dry_run: bool = False) -> int:
    api = library().api
    params = api.llama_model_quantize_default_params()
    params.ftype = GGUF_TYPES[recipe.file_type]
    params.nthread = threads
    params.allow_requantize = True
    params.dry_run = dry_run
    params.max_buf_size = _BUFFER_BYTES
    # Both lists end with an empty entry.
    if recipe.importance:
        entries = [
            (name.encode(), np.ctypeslib.as_ctypes(np.array(values, np.float32).ravel()), values.size)
            for name, values in recipe.importance.items()
        ]
        params.imatrix = (api.llama_model_imatrix_data * (len(entries) + 1))(*entries)
    if recipe.tensor_types:
        patterns = [(f"^{re.escape(name)}$".encode(), number) for name, number in recipe.tensor_types.items()]
        params.tt_overrides = (api.llama_model_tensor_override * (len(patterns) + 1))(*patterns)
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
