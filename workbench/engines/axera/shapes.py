"""What a build's shape groups mean: every size and limit, read from the model files and checked."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.engines.axera.architecture import LayerKind
from workbench.engines.axera.runtime import Signature, Tensor
from workbench.errors import WorkbenchError

CACHES = ("K_cache", "V_cache")
INPUTS = (*CACHES, "indices", "input", "mask")
PER_LAYER = "per_layer_input"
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
    """Room for earlier tokens. A recurrent layer needs none."""
    inputs: dict[str, Tensor]
    """By role."""
    outputs: tuple[int, ...]
    """Where the keys, the values and the hidden state come in a run's results."""
    new_shapes: tuple[tuple[int, ...], ...]
    """Of the keys and the values that come out."""
    starts_empty: bool
    """It takes a dummy cache, whose shape varies between builds."""


@dataclass(frozen=True)
class LayerShapes:
    """One layer's groups. Both lists are in rising order of room."""

    prefill: tuple[Group, ...]
    decode: tuple[Group, ...]
    hidden_size: int
    cache_width: int

    @property
    def first(self) -> Group:
        return min((*self.prefill, *self.decode), key=lambda group: group.index)

    @property
    def per_layer_width(self) -> int:
        tensor = self.first.inputs.get(PER_LAYER)
        return tensor.shape[-1] if tensor else 0

    @property
    def has_grid_positions(self) -> bool:
        """Whether prefill takes M-RoPE's three positions for each token."""
        return any(math.prod(group.inputs["indices"].shape) == 3 * group.tokens for group in self.prefill)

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


def read_layer(name: str, signatures: Sequence[Signature], kind: LayerKind) -> LayerShapes:
    groups = [_read_group(name, index, signature, kind) for index, signature in enumerate(signatures)]
    ordered = sorted(groups, key=lambda group: (group.cached, group.tokens))
    decode = [group for group in ordered if group.tokens == 1 and (group.cached or kind.recurrent)]
    if not decode:
        raise WorkbenchError("{name} has no decode group, so it cannot generate. Use a chat model's build.", name=name)
    prefill, model = [group for group in ordered if group.tokens > 1], decode[0]
    if kind.recurrent and len(prefill) > 1 and _sizes(prefill[0]) != _sizes(model):
        prefill[0] = replace(prefill[0], starts_empty=True)
    for group in (*decode, *prefill):
        _check_shapes(name, group, signatures[group.index], model, kind)
    hidden, width = (model.inputs[role].shape[-1] for role in ("input", "K_cache"))
    return LayerShapes(tuple(prefill), tuple(decode), hidden, width)


def fits_with(shapes: LayerShapes, kind: LayerKind, attending: LayerShapes) -> bool:
    """Whether a layer can run in step with one that has attention."""
    if (shapes.hidden_size, shapes.per_layer_width) != (attending.hidden_size, attending.per_layer_width):
        return False
    if not kind.recurrent:
        return _rooms(shapes) == _rooms(attending)
    if not (shapes.prefill and attending.prefill):
        return not attending.prefill
    same_slice = len({group.tokens for group in (*shapes.prefill, *attending.prefill)}) == 1
    return same_slice and not (shapes.prefill[0].starts_empty and attending.prefill[0].cached)


def read_post(name: str, signatures: Sequence[Signature], hidden_size: int) -> PostShapes:
    outputs = signatures[0].outputs
    roles = [role(tensor.name) for tensor in outputs]
    if "output" not in roles:
        raise WorkbenchError(
            "{name} gives no full logits, only: {outputs}. Build it without Pulsar2's post_topk option.",
            name=name,
            outputs=", ".join(roles),
        )
    hidden = read_post_input(name, signatures, hidden_size)
    logits = outputs[roles.index("output")]
    if logits.dtype != "bfloat16":
        raise unexpected(name, 0, logits)
    return PostShapes(hidden, roles.index("output"), math.prod(logits.shape))


def read_post_input(name: str, signatures: Sequence[Signature], hidden_size: int) -> Tensor:
    for tensor in signatures[0].inputs:
        if (role(tensor.name), tensor.dtype, math.prod(tensor.shape)) != ("input", "bfloat16", hidden_size):
            raise unexpected(name, 0, tensor)
    return signatures[0].inputs[0]


def _read_group(name: str, index: int, signature: Signature, kind: LayerKind) -> Group:
    inputs = {role(tensor.name): tensor for tensor in signature.inputs}
    outputs = [role(tensor.name) for tensor in signature.outputs]
    expected = {*INPUTS, PER_LAYER} if kind.has_own_input else set(INPUTS)
    if odd := sorted((set(inputs) ^ expected) | (set(OUTPUTS) - set(outputs))):
        raise WorkbenchError(
            "{name} is not a layer that this engine can run: it has or lacks the tensors {tensors}. "
            "Start it with `axllm serve` and give that server's address as the model.",
            name=name,
            tensors=", ".join(odd),
        )
    if len(inputs["input"].shape) != 3:
        raise unexpected(name, index, inputs["input"])
    tokens, places = inputs["input"].shape[1], tuple(map(outputs.index, OUTPUTS))
    cached = 0 if kind.recurrent else inputs["mask"].shape[-1] - tokens
    starts_empty = not (cached or kind.recurrent) and kind.cache_of is None
    new_shapes = tuple(signature.outputs[place].shape for place in places[:2])
    return Group(index, tokens, cached, inputs, places, new_shapes, starts_empty)


def _check_shapes(name: str, group: Group, signature: Signature, model: Group, kind: LayerKind) -> None:
    """`model` is a decode group of the same layer."""
    tokens, cached, inputs = group.tokens, group.cached, group.inputs
    *new, output = (signature.outputs[index] for index in group.outputs)
    hidden, width = (model.inputs[role].shape[-1] for role in ("input", "K_cache"))
    indices, mask = inputs["indices"], inputs["mask"]
    verdicts = [
        (tensor, _is(tensor, 1, tokens, size))
        for tensor, size in ((inputs["input"], hidden), (output, hidden), *_own_input(group, model))
    ]
    has_axes = indices.shape[-1] == tokens and math.prod(indices.shape) in (tokens, 3 * tokens)
    verdicts.append((indices, has_axes and indices.dtype == "uint32"))
    if kind.recurrent:  # its state is opaque, so only what goes out must be able to come back in
        verdicts.append((mask, mask.dtype == "bfloat16" and math.prod(mask.shape) >= tokens))
        for cache, renewed in zip(CACHES, new, strict=True):
            state = _size(model.inputs[cache])
            verdicts += [(inputs[cache], group.starts_empty or _size(inputs[cache]) == state)]
            verdicts += [(renewed, _size(renewed) == state)]
    else:
        verdicts.append((mask, _is(mask, 1, tokens, max(cached, 0) + tokens)))
        # A layer that borrows another's cache is given the new tokens' rows too, and its own are not used.
        borrows = kind.cache_of is not None
        for held in (inputs[cache] for cache in CACHES):
            shape = held.shape if group.starts_empty else (1, cached + borrows * tokens, width)
            verdicts.append((held, _is(held, *shape)))
        verdicts += [(renewed, borrows or _is(renewed, 1, tokens, width)) for renewed in new]
    for tensor, is_right in verdicts:
        if not is_right:
            raise unexpected(name, group.index, tensor)


def _own_input(group: Group, model: Group) -> list[tuple[Tensor, int]]:
    return [(group.inputs[PER_LAYER], model.inputs[PER_LAYER].shape[-1])] if PER_LAYER in group.inputs else []


def _is(tensor: Tensor, *shape: int) -> bool:
    return (tensor.dtype, tensor.shape) == ("bfloat16", shape)


def _size(tensor: Tensor) -> tuple[str, int]:
    return tensor.dtype, math.prod(tensor.shape)


def _sizes(group: Group) -> list[tuple[str, int]]:
    return [_size(group.inputs[cache]) for cache in CACHES]


def _rooms(shapes: LayerShapes) -> list[tuple[int, int]]:
    return [(group.tokens, group.cached) for group in (*shapes.prefill, *shapes.decode)]


def unexpected(name: str, group: int, tensor: Tensor) -> WorkbenchError:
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
