"""What a tensor's name says about the values that it may rightly hold."""

import re

from workbench.models.tensor import Tensor

_SCALE = re.compile(r"scale|absmax|SCB")
# The scales of quantization that can stand apart from a weight. A model's own learned scales may be zero.
_LONE_SCALE = re.compile(
    r"(^|[._])(input|output|weight|activation|pre_quant|proj|prob|[qkv]|kv)(_global)?_scale(_2|_inv)?$"
    r"|^blk\.\d+\.\w+\.scale$"
)
# Masks and limits hold the largest number there is, and Gemma 4's rope_freqs switch a rotation off with 1e30.
_UNBOUNDED = re.compile(r"mask|rope_freqs|(input|output)_(min|max)$")
# Not weights, but variances, exponentials and frequencies.
_WIDE_RANGE = re.compile(r"running_var|ssm_a|freq|scale")


def is_scale(name: str) -> bool:
    """For a companion of a quantized weight."""
    return bool(_SCALE.search(name.rpartition(".")[2]))


def is_lone_scale(name: str) -> bool:
    """Such as the KV cache's k_scale, or the input_scale beside a GGUF weight."""
    return bool(_LONE_SCALE.search(name))


def is_unbounded(name: str) -> bool:
    return bool(_UNBOUNDED.search(name.lower()))


def has_wide_range(name: str) -> bool:
    return bool(_WIDE_RANGE.search(name.lower()))


def is_matrix(tensor: Tensor) -> bool:
    """A table of learned weights, unlike a norm or a bias, whose values may all be alike."""
    return bool(tensor.scheme) or sum(size > 1 for size in tensor.shape or ()) > 1


def may_be_zero(tensor: Tensor, architecture: str) -> bool:
    name = tensor.name.lower()
    offset_norm = "norm" in name and architecture.lower().startswith(("gemma", "qwen3next", "qwen3_5"))
    return offset_norm or tensor.count == 1 or any(word in name for word in ("bias", "mask", "running_mean"))
