"""Writing a checkpoint's tensors into a GGUF file, a slice at a time, so that memory does not grow with the model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType, LlamaFileType
from numpy.typing import NDArray

from workbench.convert.architecture import unsupported
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.stored import DTYPES
from workbench.models.tensor import Tensor

_FILE_TYPES = {
    "F32": LlamaFileType.ALL_F32,
    "F16": LlamaFileType.MOSTLY_F16,
    "BF16": LlamaFileType.MOSTLY_BF16,
    "Q8_0": LlamaFileType.MOSTLY_Q8_0,
    "Q5_0": LlamaFileType.MOSTLY_Q5_0,
    "Q4_0": LlamaFileType.MOSTLY_Q4_0,
}
_SLICE_VALUES = 1 << 18
_HEADER_ALLOWANCE = 20_000_000


@dataclass(frozen=True)
class Output:
    """One tensor of the file."""

    name: str
    source: Tensor | NDArray[np.float32]
    shape: tuple[int, ...]
    type: str
    row_order: NDArray[np.intp] | None = None
    """For each row, the source's row that it holds. Rows move only within a group of `row_group`."""
    row_group: int = 1

    @property
    def size(self) -> int:
        block, block_bytes = gguf.GGML_QUANT_SIZES[GGMLQuantizationType[self.type]]
        return math.prod(self.shape) // block * block_bytes


@dataclass(frozen=True)
class GgufPlan:
    architecture: str
    name: str
    type: str
    metadata: Mapping[str, Any]
    outputs: Sequence[Output]
    kind: str = "model"

    @property
    def size(self) -> int:
        """At least what the file will take."""
        return sum(output.size for output in self.outputs) + _HEADER_ALLOWANCE

    def write(self, path: Path, stage: Message, progress: OnProgress) -> None:
        self._write_header(path)
        done, total = 0, sum(output.size for output in self.outputs)
        with path.open("ab") as file:
            for output in self.outputs:
                file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
                progress(Progress(stage, done, total))
                file.writelines(_encode(values, output.type).tobytes() for values in _slices(output))
                done += output.size
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))

    def _write_header(self, path: Path) -> None:
        writer = gguf.GGUFWriter(path, self.architecture)
        writer.add_type(self.kind)
        writer.add_name(header_name(self.name))
        writer.add_file_type(_FILE_TYPES[self.type])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        for key, value in self.metadata.items():
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, gguf.GGUFValueType.ARRAY if isinstance(value, bytes) else kind)
        plain = np.dtype(np.float32)  # tells the writer that shapes count values, not bytes
        for output in self.outputs:
            writer.add_tensor_info(output.name, output.shape, plain, output.size, GGMLQuantizationType[output.type])
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
        finally:
            writer.close()


def header_name(name: str) -> str:
    return name.rpartition("/")[2].encode(errors="replace").decode()


def matrix_type(matrices: Sequence[Tensor], wanted: str | None) -> str:
    """The `wanted` GGUF type, or else the smallest that holds all of them exactly."""
    if wanted:
        return wanted
    stored = {tensor.parts[0].dtype for tensor in matrices}
    return stored.pop() if stored in ({"F16"}, {"BF16"}) else "F32"


def check_tensors(stored: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raises unless the checkpoint has exactly these tensors, stored in a way that can be read as floats."""
    for name, tensor in stored.items():
        if tensor.scheme not in ("", "laya-ad") or not tensor.is_weight:
            raise unsupported(Message("quantized weights ({tensor} is {type})", tensor=name, type=tensor.type))
        if name not in shapes and not name.endswith(".inv_freq"):  # old checkpoints store RoPE's own table
            raise unsupported(Message("a checkpoint with the extra tensor {tensor}", tensor=name))
    for name, shape in shapes.items():
        if name not in stored:
            raise WorkbenchError("The checkpoint lacks the tensor {tensor}. Get a fresh copy.", tensor=name)
        found = stored[name].shape or (stored[name].count,)  # int4 records no shape
        if found != (shape if stored[name].shape else (math.prod(shape),)):
            raise WorkbenchError(
                "{tensor} has the shape {found}, and config.json implies {expected}. Use the model's own config.",
                tensor=name,
                found=list(found),
                expected=list(shape),
            )


def _slices(output: Output) -> Iterator[NDArray[np.float32]]:
    if isinstance(output.source, np.ndarray):
        yield output.source
        return
    rows, width, order = output.shape[0], math.prod(output.shape[1:]), output.row_order
    step = max(1, _SLICE_VALUES // width // output.row_group) * output.row_group
    for start in range(0, rows, step):
        values = output.source.values(start * width, (start + step) * width).reshape(-1, width)
        if not np.isfinite(values).all():
            raise WorkbenchError(
                "{tensor} holds NaN or infinite values, so the checkpoint is damaged. Get a fresh copy.",
                tensor=output.source.name,
            )
        yield values if order is None else values[order[start : start + step] - start]


def _encode(values: NDArray[np.float32], type_name: str) -> NDArray[Any]:
    if type_name not in DTYPES:
        return gguf.quants.quantize(values, GGMLQuantizationType[type_name])
    return values.astype(DTYPES[type_name])
