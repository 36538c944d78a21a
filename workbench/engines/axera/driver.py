"""Running tokens through the layer files, with the caches and the masks on the host.

Everything that a run needs is made once. A step only writes into it, since the board's CPU is slow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from workbench.engines.axera.architecture import LayerKind
from workbench.engines.axera.inputs import Inputs, PictureRows, Rows
from workbench.engines.axera.runtime import Array, Session
from workbench.engines.axera.shapes import CACHES, PER_LAYER, Group, LayerShapes, PostShapes

_CLOSED = np.array(-65536, bfloat16).view(np.uint16)[()]
# Where a layer's new keys and values go. See `_Pass.run`.
_APPENDED, _LENT, _REPLACED, _DROPPED = range(4)

Cache = tuple[Array, ...]
"""A layer's keys and values, or the two parts of its running state."""


@dataclass(frozen=True)
class Layer:
    session: Session
    kind: LayerKind
    shapes: LayerShapes


def write_mask(mask: Array, cached: int, position: int, count: int, window: int | None) -> None:
    """Let each of `count` new tokens see what precedes it. They start at column `cached`, not at `position`."""
    rows = mask[0].view(np.uint16)  # filling integers is many times faster than filling bfloat16
    rows.fill(_CLOSED)
    for row in range(count):
        oldest = max(0, position + row + 1 - window) if window else 0
        rows[row, oldest:position] = 0
        rows[row, cached + max(0, oldest - position) : cached + row + 1] = 0


def write_padding_mask(mask: Array, count: int) -> None:
    """A recurrent layer's mask: 1 for a token, and 0 for padding, which must leave the state alone."""
    values = mask.reshape(-1)
    values[:count], values[count:] = 1, 0


def write_indices(indices: Array, position: int, count: int) -> None:
    indices[..., :count] = np.arange(position, position + count)
    indices[..., count:] = 0


class _Call(NamedTuple):
    """One layer's part in a pass."""

    run: Callable[..., list[Array]]
    group: int
    feed: dict[str, Array]
    input_names: tuple[str, ...]
    outputs: tuple[int, ...]
    place: int
    keys: Array
    values: Array


class _Pass:
    """One trip through all the layers, with its buffers and each layer's ready-made inputs."""

    def __init__(self, groups: Sequence[Group], layers: Sequence[Layer], caches: Sequence[Cache]) -> None:
        """`groups` has the shape group to use in each layer."""
        self.tokens, self.cached = groups[0].tokens, max(group.cached for group in groups)
        first = groups[0].inputs
        self._embedded = np.zeros(first["input"].shape, bfloat16)
        self._per_layer = np.zeros((len(layers), *first[PER_LAYER].shape) if PER_LAYER in first else 0, bfloat16)
        self._indices: dict[tuple[int, ...], Array] = {}
        self._masks: dict[int | None, Array] = {}
        self._padding_masks: list[Array] = []
        lenders = {layer.kind.cache_of for layer in layers}
        self._lent = [rows for number, cache in enumerate(caches) if number in lenders for rows in cache]
        self._layers: list[_Call] = []
        for number, (layer, group, cache) in enumerate(zip(layers, groups, caches, strict=True)):
            # The runtime looks for group 0's names and then reads this group's, so a renamed input goes in under both.
            names = {role: {one.name, layer.shapes.first.inputs[role].name} for role, one in group.inputs.items()}
            arrays = self._arrays(number, layer.kind, group, cache)
            feed = {name: array for role, array in arrays.items() for name in names[role]}
            place = _LENT if number in lenders else _APPENDED if layer.kind.cache_of is None else _DROPPED
            if layer.kind.recurrent:
                place = _REPLACED
                cache = tuple(part.reshape(shape) for part, shape in zip(cache, group.new_shapes, strict=True))
            run = layer.session.run
            self._layers.append(_Call(run, group.index, feed, tuple(names["input"]), group.outputs, place, *cache))

    def _arrays(self, number: int, kind: LayerKind, group: Group, cache: Cache) -> dict[str, Array]:
        """Every input of a layer but the hidden state."""
        inputs = group.inputs
        shape, mask = inputs["indices"].shape, np.zeros(inputs["mask"].shape, bfloat16)
        arrays = {"indices": self._indices.setdefault(shape, np.zeros(shape, np.uint32)), "mask": mask}
        if not kind.recurrent:
            arrays["mask"] = self._masks.setdefault(kind.window, mask)
        elif group.tokens > 1:
            self._padding_masks.append(mask)
        else:
            mask[...] = 1
        if PER_LAYER in inputs:
            arrays[PER_LAYER] = self._per_layer[number]
        for role, held in zip(CACHES, cache, strict=True):
            wanted = inputs[role]
            if group.starts_empty:
                arrays[role] = np.zeros(wanted.shape, wanted.dtype)
            else:
                arrays[role] = held.reshape(wanted.shape) if kind.recurrent else held[:, : wanted.shape[1]]
        return arrays

    def run(self, rows: Rows, position: int) -> Array:
        """Append tokens to the cache. Returns the last one's hidden state."""
        count = len(rows.embedded)
        hidden = self._write(rows, position, count)
        new, own = np.s_[:, :count], np.s_[:, position : position + count]
        # Layers that borrow a cache look for the new tokens where the mask has them, so they go there first.
        lent = np.s_[:, self.cached : self.cached + count]
        places = ((own, new), (lent, new), (..., ...))
        additions = list(rows.deepstack)
        for run, group, feed, input_names, (new_keys, new_values, output), place, keys, values in self._layers:
            for name in input_names:
                feed[name] = hidden
            results = run(None, feed, shape_group=group)
            if place != _DROPPED:
                target, source = places[place]
                keys[target] = results[new_keys][source]
                values[target] = results[new_values][source]
            hidden = results[output]
            if additions:
                hidden = hidden.copy()
                hidden[0, :count] = hidden[0, :count].astype(np.float32) + additions.pop(0)
        for held in self._lent:
            held[own] = held[lent]
        return hidden[0, count - 1]

    def _write(self, rows: Rows, position: int, count: int) -> Array:
        hidden = self._embedded
        hidden[0, :count] = rows.embedded
        hidden[0, count:].view(np.uint16).fill(0)
        for indices in self._indices.values():
            write_indices(indices, position, count)
            if rows.positions is not None:
                axes = indices.reshape(-1, self.tokens)
                axes[:, :count] = rows.positions[: len(axes)]
        for window, mask in self._masks.items():
            write_mask(mask, self.cached, position, count, window)
        for mask in self._padding_masks:
            write_padding_mask(mask, count)
        if rows.per_layer is not None:
            self._per_layer[:, 0, :count] = rows.per_layer
            self._per_layer[:, 0, count:] = 0
        return hidden


class Driver:
    """One sequence. Rows past the position that is fed may be stale: the masks hide them."""

    def __init__(self, layers: Sequence[Layer], post: Session, post_shapes: PostShapes, inputs: Inputs) -> None:
        self.shapes = shapes = next(layer.shapes for layer in layers if not layer.kind.recurrent)
        self.vocabulary_size = post_shapes.vocabulary_size
        self.post, self._post_shapes, self._inputs = post, post_shapes, inputs
        caches = _make_caches(layers)
        self._states = [
            part.reshape(-1).view(np.uint8)
            for layer, cache in zip(layers, caches, strict=True)
            if layer.kind.recurrent
            for part in cache
        ]

        def passes(groups: Sequence[Sequence[Group]], count: int) -> list[_Pass]:
            """A recurrent layer may have fewer groups than the others, and then its last one serves for the rest."""
            return [_Pass([own[min(rank, len(own) - 1)] for own in groups], layers, caches) for rank in range(count)]

        self._prefill = passes([layer.shapes.prefill for layer in layers], len(shapes.prefill))
        self._decode = passes([layer.shapes.decode for layer in layers], len(shapes.decode))
        self._logits = np.zeros((1, post_shapes.vocabulary_size), np.float32)

    @property
    def is_recurrent(self) -> bool:
        """If so, feeding can go on only from the end, from 0, or from a state that was put back."""
        return bool(self._states)

    @property
    def picture_limit(self) -> int | None:
        """Where pictures must end, if their rows have three positions: decode takes only one."""
        if not self._inputs.grid_positions:
            return None
        if self.is_recurrent:  # past this, a checkpoint in mid-slice would leave the rest to decode
            return min(self._prefill[-1].cached, self.shapes.prefill_limit)
        return self.shapes.prefill_limit

    def room(self, position: int) -> int:
        """The most tokens that `feed` takes at this position."""
        limit = self.shapes.prefill_limit
        if position >= limit:
            return 1
        if self.is_recurrent:  # it cannot repeat tokens, so the last slice must start just where the room ends
            last_start = self._prefill[-1].cached
            if position > last_start:
                return 1
            if position < last_start:
                limit = min(limit, last_start)
        return min(self._prefill_pass(position).tokens, limit - position)

    def feed(self, position: int, tokens: Sequence[int], pictures: Sequence[tuple[int, PictureRows]] = ()) -> Array:
        """One trip through the layers. Returns the last token's hidden state.

        `pictures` are those that start among the tokens, each with its position.
        """
        end = position + len(tokens)
        self._inputs.write(position, tokens, pictures)
        if position == 0:
            for state in self._states:
                state.fill(0)
        if len(tokens) == 1 and (tokens[0] >= 0 or not self._inputs.grid_positions):
            chosen = next(one for one in self._decode if one.cached > position)
        else:
            chosen = self._prefill_pass(position)
            # Past the largest group's room, a slice still fits if it starts early and repeats some cached tokens.
            position = min(position, chosen.cached)
        return chosen.run(self._inputs.rows(position, end), position)

    def logits(self, hidden: Array) -> NDArray[np.float32]:
        """One row, valid until the next call."""
        name, _, shape = self._post_shapes.input
        output = self.post.run(None, {name: hidden.reshape(shape)})[self._post_shapes.output]
        # A bfloat16 is the top half of a float32, and shifting is three times faster than casting.
        np.left_shift(output.reshape(1, -1).view(np.uint16), 16, out=self._logits.view(np.uint32), dtype=np.uint32)
        return self._logits

    def save_state(self) -> bytes:
        return b"".join(state.data for state in self._states)

    def load_state(self, saved: bytes | bytearray) -> None:
        offset = 0
        for state in self._states:
            state[:] = np.frombuffer(saved, np.uint8, len(state), offset)
            offset += len(state)

    def _prefill_pass(self, position: int) -> _Pass:
        return next((one for one in self._prefill if one.cached >= position), self._prefill[-1])


def _make_caches(layers: Sequence[Layer]) -> list[Cache]:
    """Zeros, because a mask does not hide NaN."""
    caches: list[Cache] = []
    for layer in layers:
        shapes = layer.shapes
        if layer.kind.cache_of is not None:
            caches.append(caches[layer.kind.cache_of])
        elif layer.kind.recurrent:
            tensors = (shapes.decode[0].inputs[role] for role in CACHES)
            caches.append(tuple(np.zeros(tensor.shape, tensor.dtype) for tensor in tensors))
        else:
            rows = max(group.cached + group.tokens for group in (*shapes.prefill, *shapes.decode))
            caches.append(tuple(np.zeros((2, 1, rows, shapes.cache_width), bfloat16)))
    return caches
