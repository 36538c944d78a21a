"""Writing laya-ad's safetensors variants, a slice at a time, so that memory does not grow with the model."""

import json
import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.file_names import SIDE_FILES
from workbench.models.schemes.laya import GROUP, PAD, SCALE
from workbench.models.stored import DTYPES
from workbench.models.tensor import Floats, Tensor

# Each variant, and the type of the tensors that it only casts.
VARIANTS = {"fp16": "F16", "bf16": "BF16", "fp8": "F8_E4M3", "int8": "F16", "int4": "F16"}
_LARGEST = {"F16": 65504.0, "F8_E4M3": 448.0}
_SLICE = 1 << 18  # values; a multiple of GROUP

_Pieces = Iterator[tuple[str, NDArray[Any]]]
"""The next values of a stored tensor, with its name."""


@dataclass(frozen=True)
class _Plan:
    source: Tensor
    outputs: dict[str, tuple[str, tuple[int, ...]]]
    """The type and shape of each tensor that the source becomes."""
    encode: Callable[[Tensor], _Pieces]


class VariantWriter:
    """Making one checks the checkpoint and lays the file out."""

    def __init__(self, checkpoint: Checkpoint, variant: str) -> None:
        self._variant = variant
        tensors = checkpoint.tensors().values()
        config = checkpoint.configs.json("config.json")
        for tensor in tensors:
            # Another scheme's config could not be copied unchanged, and int4 has lost its shapes.
            if tensor.scheme not in ("", "laya-ad") or tensor.shape is None or config.get("quantization_config"):
                raise WorkbenchError(
                    "{name} is already quantized in a way that cannot be rewritten. Start from the full model.",
                    name=checkpoint.name,
                )
        self._plans = [self._plan(tensor, tensor.shape or ()) for tensor in tensors]
        self._side_files = [path for name in SIDE_FILES if (path := checkpoint.folder / name).is_file()]
        self._header, self._offsets, weights_size = _lay_out(self._plans)
        self.size = weights_size + sum(path.stat().st_size for path in self._side_files)
        self._out_of_range: dict[str, None] = {}

    def write(self, folder: Path, progress: OnProgress) -> list[Message]:
        """Make the folder, and return warnings."""
        folder.mkdir()
        with (folder / "model.safetensors").open("wb") as file:
            file.write(self._header)
            self._write_tensors(file, progress)
        for path in self._side_files:
            shutil.copyfile(path, folder / path.name)
        (folder / "PRECISION.txt").write_text(f"{self._variant}\n")
        return list(self._warnings(folder))

    def _write_tensors(self, file: BinaryIO, progress: OnProgress) -> None:
        stage = Message("Quantizing to {type}", type=self._variant)
        positions, done = dict(self._offsets), 0
        for plan in self._plans:
            for name, values in plan.encode(plan.source):
                file.seek(positions[name])
                positions[name] += (written := file.write(values.tobytes()))
                done += written
                progress(Progress(stage, done, self.size))

    def _plan(self, tensor: Tensor, shape: tuple[int, ...]) -> _Plan:
        name, scale = tensor.name, f"{tensor.name}.{SCALE}"
        if not tensor.is_weight:
            return _Plan(tensor, {name: (tensor.parts[0].dtype, shape)}, _copy)
        if not self._variant.startswith("int") or len(shape) < 2 or not tensor.count:
            return _Plan(tensor, {name: (VARIANTS[self._variant], shape)}, self._cast)
        if self._variant == "int8":
            return _Plan(tensor, {name: ("I8", shape), scale: ("F16", shape[:1])}, _int8)
        groups = math.ceil(tensor.count / GROUP)
        pad: dict[str, tuple[str, tuple[int, ...]]] = {f"{name}.{PAD}": ("I32", ())} if tensor.count % GROUP else {}
        return _Plan(tensor, {name: ("U8", (groups * GROUP // 2,)), scale: ("F16", (groups,)), **pad}, _int4)

    def _cast(self, tensor: Tensor) -> _Pieces:
        dtype = VARIANTS[self._variant]
        largest = _LARGEST.get(dtype, math.inf)
        for values in _slices(tensor, 0, tensor.count):
            if (np.abs(values) > largest).any():
                self._out_of_range[tensor.name] = None
                if dtype == "F8_E4M3":  # torch saturates, where ml_dtypes would give NaN
                    values = values.clip(-largest, largest)
            with np.errstate(all="ignore"):
                cast = values.astype(DTYPES[dtype])
            yield tensor.name, cast

    def _warnings(self, folder: Path) -> Iterator[Message]:
        if self._out_of_range:
            yield Message(
                "Values too large for {type} were lost in {count:,} of the tensors, first {tensor}. bf16 keeps them.",
                type=self._variant,
                count=len(self._out_of_range),
                tensor=next(iter(self._out_of_range)),
            )
        if not (folder / "config.json").exists():
            yield Message("The source has no config.json beside it, so the variant holds only weights.")


def _lay_out(plans: list[_Plan]) -> tuple[bytes, dict[str, int], int]:
    """The header, where each tensor starts, and the file's size. Wider types come first, so that all are aligned."""
    outputs = {name: output for plan in plans for name, output in plan.outputs.items()}
    entries: dict[str, Any] = {}
    end = 0
    for name, (dtype, shape) in sorted(outputs.items(), key=lambda item: -DTYPES[item[1][0]].itemsize):
        start, end = end, end + math.prod(shape) * DTYPES[dtype].itemsize
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": (start, end)}
    text = json.dumps({"__metadata__": {"format": "pt"}, **entries}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    header = len(text).to_bytes(8, "little") + text
    return header, {name: len(header) + entry["data_offsets"][0] for name, entry in entries.items()}, len(header) + end


def _slices(tensor: Tensor, start: int, stop: int) -> Iterator[Floats]:
    return (tensor.values(first, min(first + _SLICE, stop)) for first in range(start, stop, _SLICE))


def _copy(tensor: Tensor) -> _Pieces:
    stored = tensor.parts[0]
    return ((tensor.name, stored.raw(start, start + _SLICE)) for start in range(0, stored.size, _SLICE))


def _int8(tensor: Tensor) -> _Pieces:
    assert tensor.shape
    width = tensor.count // tensor.shape[0]
    step = max(1, _SLICE // width) * width
    for start in range(0, tensor.count, step):
        stop = min(start + step, tensor.count)
        rows = (stop - start) // width
        # Two passes, because one row of a 3-D tensor may be larger than a slice.
        peaks = [np.abs(values.reshape(rows, -1)).max(axis=1) for values in _slices(tensor, start, stop)]
        scales = _scales(tensor, np.max(peaks, axis=0), 127)
        yield f"{tensor.name}.{SCALE}", scales.astype(np.float16)
        for values in _slices(tensor, start, stop):
            yield tensor.name, _codes(values.reshape(rows, -1), scales, 127)


def _int4(tensor: Tensor) -> _Pieces:
    for values in _slices(tensor, 0, tensor.count):
        groups = np.pad(values, (0, -len(values) % GROUP)).reshape(-1, GROUP)
        scales = _scales(tensor, np.abs(groups).max(axis=1), 7)
        nibbles = (_codes(groups, scales, 7) + 8).astype(np.uint8)
        yield f"{tensor.name}.{SCALE}", scales.astype(np.float16)
        yield tensor.name, nibbles[:, 0::2] << 4 | nibbles[:, 1::2]
    if padding := -tensor.count % GROUP:
        yield f"{tensor.name}.{PAD}", np.array(padding, np.int32)


def _scales(tensor: Tensor, peaks: Floats, top_code: int) -> Floats:
    scales = peaks / np.float32(top_code)
    if not (scales <= _LARGEST["F16"]).all():
        raise WorkbenchError(
            "{tensor} holds NaN, infinite or huge values, which integers cannot stand for. Check the source.",
            tensor=tensor.name,
        )
    return np.where(scales == 0, np.float32(1), scales)


def _codes(rows: Floats, scales: Floats, top_code: int) -> NDArray[np.int8]:
    return np.rint(rows / scales[:, None]).clip(-top_code, top_code).astype(np.int8)
