"""The precision and size of a model's weights, for reports on a GGUF and on a checkpoint alike."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from workbench.llama.quantize import GGUF_TYPES
from workbench.models.checkpoint import Checkpoint
from workbench.models.formats.gguf_file import open_gguf

_LABELS = {number: name for name, number in GGUF_TYPES.items()}
_FULL_PRECISION = {"f64", "f32", "f16", "fp64", "fp32", "fp16", "bf16"}


@dataclass(frozen=True)
class Weights:
    type: str
    """A GGUF's own label, or else the type that holds the most parameters."""
    parameters: int
    bits_per_weight: float
    """Over the tensors, with their scales and without the header."""
    size_bytes: int
    """Of the weights' files."""
    quantized: bool


def measure_weights(model: Path | Checkpoint) -> Weights:
    label = None
    if isinstance(model, Path):
        container = open_gguf(model)
        tensors = [(tensor.dtype.lower(), tensor.count, tensor.size) for tensor in container.tensors.values()]
        size = sum(container.file_sizes.values())
        if isinstance(number := container.metadata.get("general.file_type"), int):
            label = _LABELS.get(number)
    else:
        found = model.tensors().values()
        tensors = [(tensor.type, tensor.count, tensor.size) for tensor in found if tensor.is_weight]
        size = sum(path.stat().st_size for path in {part.path for tensor in found for part in tensor.parts} if path)
    counts: Counter[str] = Counter()
    for kind, count, _ in tensors:
        counts[kind] += count
    commonest = max(counts, key=counts.__getitem__, default="f32")
    bits = 8 * sum(tensor_bytes for _, _, tensor_bytes in tensors) / max(1, counts.total())
    return Weights(label or commonest, counts.total(), bits, size, commonest not in _FULL_PRECISION)
