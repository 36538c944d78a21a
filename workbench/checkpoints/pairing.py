"""Matches a checkpoint's tensors with a reference's, and says how to bring the two into one order."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from workbench.messages import Message
from workbench.models.gguf_layout import GgufLayout
from workbench.models.tensor import Floats, Tensor, format_shape

_MAX_SLAB = 1 << 25


@dataclass(frozen=True)
class View:
    """A tensor's values, or one expert's among them, in the order of the other side."""

    tensor: Tensor
    shape: tuple[int, ...] | None
    start: int = 0
    transpose: bool = False
    head_rows: NDArray[np.intp] | None = None
    """The order of the rows within each attention head."""
    plus: float = 0.0

    @classmethod
    def of(cls, tensor: Tensor) -> "View":
        return cls(tensor, tensor.shape)

    @property
    def count(self) -> int:
        return self.tensor.count if self.shape is None else math.prod(self.shape)

    @property
    def slab(self) -> int:
        """How many values are rearranged together, and so must be read together."""
        if self.shape and self.transpose:
            return math.prod(self.shape[-2:])
        return len(self.head_rows) * math.prod(self.shape[1:]) if self.shape and self.head_rows is not None else 1

    def values(self, start: int, stop: int) -> Floats:
        values = self.tensor.values(self.start + start, self.start + stop)
        if self.shape and self.transpose:
            values = values.reshape(-1, self.shape[-1], self.shape[-2]).swapaxes(1, 2)
        elif self.shape and self.head_rows is not None:
            values = values.reshape(-1, len(self.head_rows), math.prod(self.shape[1:]))[:, self.head_rows]
        return values.ravel() + np.float32(self.plus) if self.plus else values.ravel()

    def turned(self) -> "View":
        if self.shape is None or len(self.shape) < 2:
            return self
        return replace(self, shape=(*self.shape[:-2], self.shape[-1], self.shape[-2]), transpose=not self.transpose)


Pair = tuple[View, View]


def pair_up(
    own: Sequence[Tensor], own_layout: GgufLayout | None, other: Sequence[Tensor], other_layout: GgufLayout | None
) -> list[Pair]:
    """Each pair has the checkpoint's view first. A layout marks its side as GGUF."""
    if own_layout and not other_layout:
        return list(_across_formats(own, own_layout, other))
    if other_layout and not own_layout:
        return [(source, gguf) for gguf, source in _across_formats(other, other_layout, own)]
    return list(_by_name(own, other))


def why_not_comparable(pair: Pair) -> Message | None:
    """Why the two cannot be compared, if they cannot."""
    own, other = pair
    if own.tensor.decoder is None or other.tensor.decoder is None or max(own.slab, other.slab) > _MAX_SLAB:
        return Message("One of the two cannot be decoded.")
    shapes = [[size for size in view.shape if size != 1] for view in pair if view.shape is not None]
    if own.count != other.count or (len(shapes) == 2 and shapes[0] != shapes[1]):
        here, there = (format_shape((view.count,) if view.shape is None else view.shape) for view in pair)
        return Message("The shape is {shape} here and {other} in the reference.", shape=here, other=there)
    return None


def _by_name(own: Sequence[Tensor], other: Sequence[Tensor]) -> Iterator[Pair]:
    """The same name, or else the same but for a wrapper's prefix (`transformer.`, `bert.`) on one side."""
    named, ours = {tensor.name: tensor for tensor in other}, {tensor.name for tensor in own}
    spare = {name: tensor for name, tensor in named.items() if name not in ours}
    unwrapped: dict[str, list[Tensor]] = defaultdict(list)
    for name, tensor in spare.items():
        unwrapped[name.partition(".")[2]].append(tensor)
    for tensor in own:
        match = named.get(tensor.name) or spare.pop(tensor.name.partition(".")[2], None)
        if match is None and len(unwrapped.get(tensor.name, ())) == 1:
            match = unwrapped[tensor.name][0]
        if match:
            left, right = _in_source_order(tensor, tensor.name), _in_source_order(match, tensor.name)
            yield (left, right) if left.transpose != right.transpose else (View.of(tensor), View.of(match))


def _in_source_order(tensor: Tensor, name: str) -> View:
    """Packed linear layers are [out, in] even where the source, as in GPT-2, is [in, out]."""
    is_gpt2_linear = name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight")) and "h." in name
    is_transposed = tensor.transposed or (is_gpt2_linear and tensor.scheme in ("gptq", "awq"))
    return View.of(tensor).turned() if is_transposed else View.of(tensor)


def _across_formats(gguf: Sequence[Tensor], layout: GgufLayout, sources: Sequence[Tensor]) -> Iterator[Pair]:
    named = {tensor.name: tensor for tensor in gguf}
    for source in sources:
        name, expert = layout.expert_slot(source.name) or (layout.gguf_name(source.name) or source.name, None)
        if (target := named.get(name)) is None or not target.shape:
            continue
        left = View.of(target)
        if expert is not None:
            if expert >= target.shape[0]:
                continue
            left = View(target, target.shape[1:], expert * math.prod(target.shape[1:]))
        right = View(source, source.shape, plus=layout.offset(name))
        if right.shape is None and right.count == left.count and left.shape:
            right = replace(right, shape=left.shape[::-1] if layout.is_transposed(name) else left.shape)
        if layout.is_transposed(name):
            right = right.turned()
        elif right.shape and source.decoder and (order := layout.source_rows(name, right.shape[0])) is not None:
            right = replace(right, head_rows=order[: 2 * order[1]] if len(order) else None)
        yield left, right
