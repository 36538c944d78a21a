"""BERT in torch, over a GGUF's own tensors. Texts are packed side by side, so no work goes into padding."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from workbench.engines.encoder.words import Reading
from workbench.training.loop import has_fast_bfloat16

FROZEN = ("token_embd.weight", "position_embd.weight")
"""Words that no case has keep their place among those that some have."""
_DROPOUT = 0.1
# Attention spans a whole pack, so its cost grows with the square of this.
_PACK_TOKENS = 320
# torch compiles a bfloat16 product for each shape, so packs come in few lengths.
_LENGTH_STEP = 16


class Network:
    def __init__(self, tensors: Mapping[str, NDArray[np.float32]], metadata: Mapping[str, Any]) -> None:
        self.weights = {
            name: torch.tensor(values, requires_grad=name not in FROZEN) for name, values in tensors.items()
        }
        self._layers, self._heads = metadata["bert.block_count"], metadata["bert.attention.head_count"]
        self._epsilon = metadata["bert.attention.layer_norm_epsilon"]
        self._bfloat16 = has_fast_bfloat16()

    def run(self, readings: Sequence[Reading], *, training: bool = False) -> list[Any]:
        """For each text, a vector for each token."""
        lengths = [len(reading.ids) for reading in readings]
        spare = -sum(lengths) % _LENGTH_STEP
        ids = torch.tensor([token for reading in readings for token in reading.ids] + [0] * spare)
        positions = torch.cat([*map(torch.arange, lengths), torch.zeros(spare, dtype=torch.long)])
        owners = torch.repeat_interleave(torch.tensor([*lengths, spare]))
        capitals = [place in reading.capitals for reading in readings for place in range(len(reading.ids))]
        small, capital = self.weights["token_types.weight"]
        states = self.weights["token_embd.weight"][ids] + self.weights["position_embd.weight"][positions]
        states = states + torch.where(torch.tensor(capitals + [False] * spare)[:, None], capital, small)
        mask = torch.where(owners[:, None] == owners, 0.0, -torch.inf)
        with torch.autocast("cpu", torch.bfloat16, enabled=self._bfloat16):
            states = functional.dropout(self._norm("token_embd_norm", states), _DROPOUT, training)
            for layer in range(self._layers):
                states = self._layer(f"blk.{layer}", states, mask, training)
        return list(states.split([*lengths, spare])[:-1])

    def vectors(self, readings: Sequence[Reading]) -> list[NDArray[np.float32]]:
        with torch.no_grad():
            return [one.numpy() for pack in packs(readings) for one in self.run(readings[pack])]

    def _layer(self, block: str, states: Any, mask: Any, training: bool) -> Any:
        query, key, value = (
            self._linear(f"{block}.attn_{part}", states).view(1, len(states), self._heads, -1).transpose(1, 2)
            for part in "qkv"
        )
        attended = (
            functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).reshape(states.shape)
        )
        change = functional.dropout(self._linear(f"{block}.attn_output", attended), _DROPOUT, training)
        states = self._norm(f"{block}.attn_output_norm", states + change)
        change = self._linear(f"{block}.ffn_down", functional.gelu(self._linear(f"{block}.ffn_up", states)))
        return self._norm(f"{block}.layer_output_norm", states + functional.dropout(change, _DROPOUT, training))

    def _linear(self, name: str, states: Any) -> Any:
        return functional.linear(states, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _norm(self, name: str, states: Any) -> Any:
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.layer_norm(states, scale.shape, scale, shift, self._epsilon)


def packs(readings: Sequence[Reading]) -> Iterator[slice]:
    start = tokens = 0
    for place, reading in enumerate(readings):
        if place > start and tokens + len(reading.ids) > _PACK_TOKENS:
            yield slice(start, place)
            start, tokens = place, 0
        tokens += len(reading.ids)
    if readings:
        yield slice(start, len(readings))
