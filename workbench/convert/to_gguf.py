"""Writing a checkpoint as GGUF, a slice of a tensor at a time, without torch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType, LlamaFileType
from numpy.typing import NDArray

from workbench.convert.architecture import Decoder, read_decoder, unsupported
from workbench.convert.vocabulary import read_vocabulary
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.stored import DTYPES
from workbench.models.tensor import Tensor

_FILE_TYPES = {
    "F32": LlamaFileType.ALL_F32,
    "F16": LlamaFileType.MOSTLY_F16,
    "BF16": LlamaFileType.MOSTLY_BF16,
    "Q8_0": LlamaFileType.MOSTLY_Q8_0,
}
_SLICE_VALUES = 1 << 18
_HEADER_ALLOWANCE = 20_000_000


@dataclass(frozen=True)
class _Output:
    name: str
    source: Tensor
    shape: tuple[int, ...]
    type: str

    @property
    def size(self) -> int:
        block, block_bytes = gguf.GGML_QUANT_SIZES[GGMLQuantizationType[self.type]]
        return self.source.count // block * block_bytes


class Conversion:
    """Making one checks the whole checkpoint, so that a refusal comes before anything is written."""

    def __init__(self, checkpoint: Checkpoint, *, lossless: bool) -> None:
        """Matrices become Q8_0, or with `lossless` keep the checkpoint's own precision."""
        self._name = checkpoint.name
        self._decoder = decoder = read_decoder(checkpoint.read("config.json"))
        tensors = _checked_tensors(checkpoint.tensors(), decoder)
        self._vocabulary = read_vocabulary(checkpoint, decoder.config.vocab_size)
        stored = {tensor.parts[0].dtype for tensor, shape in tensors if len(shape) > 1}
        self.type = "Q8_0" if not lossless else stored.pop() if stored in ({"F16"}, {"BF16"}) else "F32"
        self._outputs = [
            _Output(decoder.layout.gguf_name(tensor.name) or "", tensor, shape, self._type_of(shape))
            for tensor, shape in tensors
        ]
        self.size = sum(output.size for output in self._outputs) + _HEADER_ALLOWANCE

    def write(self, path: Path, progress: OnProgress) -> None:
        divisors = self._decoder.rope_divisors()
        self._write_header(path, divisors)
        stage = Message("Converting {name} to {type} GGUF", name=self._name, type=self.type)
        done, total = 0, sum(output.source.count for output in self._outputs)
        with path.open("ab") as file:
            for output in self._outputs:
                file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
                progress(Progress(stage, done, total))
                file.writelines(_encode(values, output).tobytes() for values in self._slices(output))
                done += output.source.count
            if divisors is not None:
                file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT) + divisors.tobytes())
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))

    def _type_of(self, shape: tuple[int, ...]) -> str:
        if len(shape) == 1:
            return "F32"
        return "F16" if self.type == "Q8_0" and shape[-1] % 32 else self.type

    def _write_header(self, path: Path, divisors: NDArray[np.float32] | None) -> None:
        writer = gguf.GGUFWriter(path, self._decoder.layout.architecture)
        writer.add_type("model")
        writer.add_name(self._name.rpartition("/")[2].encode(errors="replace").decode())
        writer.add_file_type(_FILE_TYPES[self.type])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        for key, value in (self._decoder.metadata() | self._vocabulary).items():
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
        plain = np.dtype(np.float32)  # tells the writer that shapes count values, not bytes
        for output in self._outputs:
            writer.add_tensor_info(output.name, output.shape, plain, output.size, GGMLQuantizationType[output.type])
        if divisors is not None:
            writer.add_tensor_info("rope_freqs.weight", divisors.shape, plain, divisors.nbytes)
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
        finally:
            writer.close()

    def _slices(self, output: _Output) -> Iterator[NDArray[np.float32]]:
        """Whole heads at a time, since rows are reordered only within a head."""
        rows, width, head = output.shape[0], math.prod(output.shape[1:]), self._decoder.head_size
        order = self._decoder.layout.source_rows(output.name, rows)
        step = max(1, _SLICE_VALUES // width // head) * head
        for start in range(0, rows, step):
            values = output.source.values(start * width, (start + step) * width).reshape(-1, width)
            yield values if order is None else values[order[start : start + step] - start]


def _encode(values: NDArray[np.float32], output: _Output) -> NDArray[Any]:
    if not np.isfinite(values).all():
        raise WorkbenchError(
            "{tensor} holds NaN or infinite values, so the checkpoint is damaged. Get a fresh copy.",
            tensor=output.source.name,
        )
    if output.type == "Q8_0":
        return gguf.quants.quantize(values, GGMLQuantizationType.Q8_0)
    return values.astype(DTYPES[output.type])


def _checked_tensors(stored: Mapping[str, Tensor], decoder: Decoder) -> list[tuple[Tensor, tuple[int, ...]]]:
    shapes = decoder.shapes()
    if decoder.config.tie_word_embeddings and "lm_head.weight" not in stored:
        del shapes["lm_head.weight"]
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
    return [(stored[name], shape) for name, shape in shapes.items()]
