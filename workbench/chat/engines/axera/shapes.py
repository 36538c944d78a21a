"""What a build's shape groups mean: every size and limit, read from the model files and checked."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.chat.engines.axera.runtime import Signature, Tensor
from workbench.errors import WorkbenchError

INPUTS = ("K_cache", "V_cache", "indices", "input", "mask")
OUTPUTS = ("K_cache_out", "V_cache_out", "output")


def role(name: str) -> str:
    """A tensor's name without the group number that some builds append."""
    return re.sub(r"_\d+$", "", name)


@dataclass(frozen=True)
class Group:
    index: int
    tokens: int
    """New tokens in one run; 1 is decode."""
    cached: int
    """Room for earlier tokens."""
    inputs: dict[str, Tensor]
    """By role."""
    outputs: tuple[int, ...]
    """Where the keys, the values and the hidden state come in a run's results."""


@dataclass(frozen=True)
class LayerShapes:
    """The groups, which all layers share. Both lists are in rising order of room."""

    prefill: tuple[Group, ...]
    decode: tuple[Group, ...]
    hidden_size: int
    cache_width: int

    @property
    def context(self) -> int:
        return self.decode[-1].cached

    @property
    def prefill_limit(self) -> int:
        """Tokens past this position can go in only by decode."""
        last = self.prefill[-1] if self.prefill else None
        return min(self.context, last.cached + last.tokens) if last else 0


@dataclass(frozen=True)
class PostShapes:
    input: Tensor
    output: int
    vocabulary_size: int


def read_layer(name: str, signatures: Sequence[Signature]) -> LayerShapes:
    groups = [_read_group(name, index, signature) for index, signature in enumerate(signatures)]
    ordered = sorted(groups, key=lambda group: (group.cached, group.tokens))
    decode = tuple(group for group in ordered if group.tokens == 1 and group.cached)
    if not decode:
        raise WorkbenchError("{name} has no decode group, so it cannot generate. Use a chat model's build.", name=name)
    hidden = decode[0].inputs["input"].shape[-1]
    width = signatures[decode[0].index].outputs[decode[0].outputs[0]].shape[-1]
    for group in groups:
        _check_shapes(name, group, signatures[group.index], hidden, width)
    return LayerShapes(tuple(group for group in ordered if group.tokens > 1), decode, hidden, width)


def read_post(name: str, signatures: Sequence[Signature], hidden_size: int) -> PostShapes:
    inputs, outputs = signatures[0]
    roles = [role(tensor.name) for tensor in outputs]
    if "output" not in roles:
        raise WorkbenchError(
            "{name} gives no full logits, only: {outputs}. Build the model without --post_topk.",
            name=name,
            outputs=", ".join(roles),
        )
    for tensor in inputs:
        if (role(tensor.name), tensor.dtype, math.prod(tensor.shape)) != ("input", "bfloat16", hidden_size):
            raise _unexpected(name, 0, tensor)
    logits = outputs[roles.index("output")]
    if logits.dtype != "bfloat16":
        raise _unexpected(name, 0, logits)
    return PostShapes(inputs[0], roles.index("output"), math.prod(logits.shape))


def _read_group(name: str, index: int, signature: Signature) -> Group:
    inputs = {role(tensor.name): tensor for tensor in signature.inputs}
    outputs = [role(tensor.name) for tensor in signature.outputs]
    if odd := sorted((set(inputs) ^ set(INPUTS)) | (set(OUTPUTS) - set(outputs))):
        raise WorkbenchError(
            "{name} is not a layer that this engine can run: it has or lacks the tensors {tensors}. "
            "Use a Llama, Qwen2, Qwen3 or Gemma 3 build.",
            name=name,
            tensors=", ".join(odd),
        )
    if len(inputs["input"].shape) != 3:
        raise _unexpected(name, index, inputs["input"])
    tokens = inputs["input"].shape[1]
    return Group(index, tokens, inputs["mask"].shape[-1] - tokens, inputs, tuple(map(outputs.index, OUTPUTS)))


def _check_shapes(name: str, group: Group, signature: Signature, hidden: int, width: int) -> None:
    tokens, cached, inputs = group.tokens, group.cached, group.inputs
    keys, values, output = (signature.outputs[index] for index in group.outputs)
    expected = [
        (inputs["input"], (1, tokens, hidden)),
        (inputs["mask"], (1, tokens, max(cached, 0) + tokens)),
        (inputs["indices"], (*inputs["indices"].shape[:-1], tokens)),
        # A group with no room for earlier tokens takes a dummy cache, whose shape varies between builds.
        *((inputs[cache], (1, cached, width) if cached else inputs[cache].shape) for cache in ("K_cache", "V_cache")),
        (keys, (1, tokens, width)),
        (values, (1, tokens, width)),
        (output, (1, tokens, hidden)),
    ]
    for tensor, shape in expected:
        if tensor.shape != shape or tensor.dtype != ("uint32" if tensor is inputs["indices"] else "bfloat16"):
            raise _unexpected(name, group.index, tensor)


def _unexpected(name: str, group: int, tensor: Tensor) -> WorkbenchError:
    return WorkbenchError(
        "In group {group} of {name}, {tensor} is {dtype} {shape}, which does not fit the rest of the model. "
        "Check that all files are from one build; if so, report what the doctor command says of this model.",
        flags="workbench doctor --model",
        name=name,
        group=group,
        tensor=tensor.name,
        dtype=tensor.dtype,
        shape=list(tensor.shape),
    )
