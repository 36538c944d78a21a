"""The one word for how a model's weights are stored, such as Q4_K_M or int8. The tensors outrank any label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.models.config import Config
from workbench.models.formats.ggml_types import file_type_name
from workbench.models.schemes import UNKNOWN
from workbench.models.stored import Container
from workbench.models.tensor import Tensor

# What llama-quantize writes in place of a label's own type when the rows are not whole blocks of 256.
_FALLBACKS = {"Q2_K": "Q4_0 IQ4_NL", "Q3_K": "Q4_0 IQ4_NL", "Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


@dataclass(frozen=True)
class GgufPrecision:
    name: str
    """The label, since it alone tells Q4_K_M from Q4_K_S, unless the tensors contradict it."""
    label: str | None
    """What general.file_type says."""
    main_type: str
    """The type that holds the most weights."""
    mislabelled: bool = False
    mostly_fallback: bool = False
    """Whether most weights took another type because their rows do not fit the label's."""


def gguf_precision(container: Container) -> GgufPrecision:
    label, tensors = _file_type(container.metadata), container.tensors.values()
    weights_by_type = Counter[str]()
    for tensor in tensors:
        weights_by_type[tensor.dtype] += tensor.count
    if not weights_by_type.total():
        return GgufPrecision(UNKNOWN, label, UNKNOWN)
    main_type = weights_by_type.most_common(1)[0][0]
    if label is None:
        return GgufPrecision(main_type, None, main_type)

    family = _family(label)
    fallbacks = _FALLBACKS.get(family, "IQ4_NL Q4_0" if label.startswith(("IQ", "TQ")) else "").split()
    fell_back = any(tensor.dtype in fallbacks and tensor.shape and tensor.shape[-1] % 256 for tensor in tensors)
    matrix_types = {tensor.dtype for tensor in tensors if len(tensor.shape) > 1} or set(weights_by_type)
    if not fell_back and not any(name.startswith(family) for name in matrix_types):
        return GgufPrecision(main_type, label, main_type, mislabelled=True)
    return GgufPrecision(label, label, main_type, mostly_fallback=fell_back and not main_type.startswith(family))


def checkpoint_precision(tensors: Sequence[Tensor]) -> str:
    """The type that holds most weights, among the quantized ones if there are any."""
    if any(tensor.scheme == UNKNOWN for tensor in tensors):
        return UNKNOWN
    quantized = [tensor for tensor in tensors if tensor.scheme]
    weights = [tensor for tensor in tensors if tensor.is_weight]
    weights_by_type = Counter[str]()
    for tensor in quantized or weights or tensors:
        weights_by_type[tensor.type] += tensor.count
    return weights_by_type.most_common(1)[0][0] if weights_by_type else UNKNOWN


def _file_type(metadata: Config) -> str | None:
    number = metadata.get("general.file_type")
    return file_type_name(number) if isinstance(number, int) else None


def _family(label: str) -> str:
    """How the names of the label's own tensor types start: Q4_K for Q4_K_M, IQ3 for IQ3_XS."""
    if label.startswith("IQ"):
        return label[:3]
    return label[:4] if "_K" in label else label.removesuffix("_MOE")
