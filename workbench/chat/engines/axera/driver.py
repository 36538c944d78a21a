"""Running tokens through the layer files, with the KV cache and the masks on the host.

Everything that a run needs is made once. A step only writes into it, since the board's CPU is slow.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from workbench.chat.engines.axera.runtime import Array, Session
from workbench.chat.engines.axera.shapes import Group, LayerShapes, PostShapes

_CLOSED = np.array(-65536, bfloat16).view(np.uint16)[()]


@dataclass(frozen=True)
class Layer:
    session: Session
    window: int | None


def write_mask(mask: Array, cached: int, position: int, count: int, window: int | None) -> None:
    """Let each of `count` new tokens see what precedes it. They start at column `cached`, not at `position`."""
    rows = mask[0].view(np.uint16)  # filling integers is many times faster than filling bfloat16
    rows.fill(_CLOSED)
    for row in range(count):
        oldest = max(0, position + row + 1 - window) if window else 0
        rows[row, oldest:position] = 0
        rows[row, cached + max(0, oldest - position) : cached + row + 1] = 0


def write_indices(indices: Array, position: int, count: int) -> None:
    indices[..., :count] = np.arange(position, position + count)
    indices[..., count:] = 0


class _Pass:
    """One shape group's trip through all the layers, with its buffers and each layer's ready-made inputs."""

    def __init__(self, group: Group, first: Group, layers: Sequence[Layer], caches: Sequence[Array]) -> None:
        self.group = group
        inputs = group.inputs
        # The runtime looks for group 0's names and then reads this group's, so a renamed input goes in under both.
        names = {role: {tensor.name, first.inputs[role].name} for role, tensor in inputs.items()}
        self._input_names = tuple(names["input"])
        self._embedded = np.zeros(inputs["input"].shape, bfloat16)
        self._indices = np.zeros(inputs["indices"].shape, np.uint32)
        self._masks = {window: np.zeros(inputs["mask"].shape, bfloat16) for window in {one.window for one in layers}}
        self._layers = []
        for layer, cache in zip(layers, caches, strict=True):
            arrays = {"indices": self._indices, "mask": self._masks[layer.window]}
            for role, rows in zip(("K_cache", "V_cache"), cache, strict=True):
                arrays[role] = rows[:, : group.cached] if group.cached else np.zeros(inputs[role].shape, bfloat16)
            feed = {name: array for role, array in arrays.items() for name in names[role]}
            self._layers.append((layer.session.run, feed, cache[0], cache[1]))

    def run(self, embedded: Array, position: int) -> Array:
        """Append tokens to the cache. Returns the last one's hidden state."""
        count, group = len(embedded), self.group
        hidden = self._embedded
        hidden[0, :count] = embedded
        hidden[0, count:].view(np.uint16).fill(0)
        write_indices(self._indices, position, count)
        for window, mask in self._masks.items():
            write_mask(mask, group.cached, position, count, window)
        new_keys, new_values, output = group.outputs
        target, source = np.s_[:, position : position + count], np.s_[:, :count]
        for run, feed, keys, values in self._layers:
            for name in self._input_names:
                feed[name] = hidden
            results = run(None, feed, shape_group=group.index)
            keys[target] = results[new_keys][source]
            values[target] = results[new_values][source]
            hidden = results[output]
        return hidden[0, count - 1]


class Driver:
    """One sequence. Rows past the position that is fed may be stale: the masks hide them."""

    def __init__(
        self, layers: Sequence[Layer], shapes: LayerShapes, post: Session, post_shapes: PostShapes, embeddings: Array
    ) -> None:
        self.shapes = shapes
        self._post, self._post_shapes, self._embeddings = post, post_shapes, embeddings
        groups = sorted((*shapes.prefill, *shapes.decode), key=lambda group: group.index)
        rows = max(group.cached for group in groups)
        # Zeros, because a mask does not hide NaN.
        caches = [np.zeros((2, 1, rows, shapes.cache_width), bfloat16) for _ in layers]
        self._prefill = [_Pass(group, groups[0], layers, caches) for group in shapes.prefill]
        self._decode = [_Pass(group, groups[0], layers, caches) for group in shapes.decode]
        self._tokens = np.zeros(shapes.context, np.intp)
        self._logits = np.zeros((1, post_shapes.vocabulary_size), np.float32)

    def room(self, position: int) -> int:
        """The most tokens that `feed` takes at this position."""
        if position >= self.shapes.prefill_limit:
            return 1
        return min(self._prefill_pass(position).group.tokens, self.shapes.prefill_limit - position)

    def feed(self, position: int, tokens: Sequence[int]) -> Array:
        """One trip through the layers. Returns the last token's hidden state."""
        end = position + len(tokens)
        self._tokens[position:end] = tokens
        if len(tokens) == 1:
            chosen = next(one for one in self._decode if one.group.cached > position)
        else:
            chosen = self._prefill_pass(position)
            # Past the largest group's room, a slice still fits if it starts early and repeats some cached tokens.
            position = min(position, chosen.group.cached)
        return chosen.run(self._embeddings[self._tokens[position:end]], position)

    def logits(self, hidden: Array) -> NDArray[np.float32]:
        """One row, valid until the next call."""
        name, _, shape = self._post_shapes.input
        output = self._post.run(None, {name: hidden.reshape(shape)})[self._post_shapes.output]
        # A bfloat16 is the top half of a float32, and shifting is three times faster than casting.
        np.left_shift(output.reshape(1, -1).view(np.uint16), 16, out=self._logits.view(np.uint32), dtype=np.uint32)
        return self._logits

    def _prefill_pass(self, position: int) -> _Pass:
        return next((one for one in self._prefill if one.group.cached >= position), self._prefill[-1])
