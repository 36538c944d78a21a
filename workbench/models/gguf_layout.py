"""How a Hugging Face checkpoint's tensors are named and rearranged in GGUF. Converting and comparing both use it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Our own entry in the metadata: the tokens after which sentence-transformers cuts a text.
TRUNCATION_KEY = "sentence_transformers.max_seq_length"
# llama.cpp rotates neighbouring rows of a head in these, where transformers pairs each row with one half a head on.
_INTERLEAVED_HEADS = frozenset({"llama", "granite", "olmo", "minicpm", "smollm3"})
# These multiply by (1 + weight) in transformers, and GGUF stores the sum.
_NORMS_PLUS_ONE = frozenset({"gemma", "gemma2", "gemma3"})
_CONV1D = (".attn_qkv.weight", ".attn_output.weight", ".ffn_up.weight", ".ffn_down.weight")
_EXPERT = re.compile(r"(?P<before>.+\.experts)\.(?P<index>\d+)(?P<after>\..+)")
# Multimodal checkpoints nest the language model.
_WRAPPER = re.compile(r"^language_model\.|(?<=^model\.)(language_model|text_model)\.")
_MIXTRAL_BLOCK = re.compile(r"^model\.(layers\.\d+)\.block_sparse_moe\.")
_MOST_LAYERS = 4096


@dataclass(frozen=True)
class GgufLayout:
    """Shapes are numpy's, outermost first. Every method but the two look-ups takes the tensor's GGUF name."""

    architecture: str
    layers: int
    heads: int = 0
    kv_heads: int = 0

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> "GgufLayout":
        architecture = str(metadata.get("general.architecture", ""))

        def count(key: str) -> int:
            value = metadata.get(f"{architecture}.{key}")
            return value if isinstance(value, int) else 0

        heads = count("attention.head_count")
        return cls(architecture, count("block_count"), heads, count("attention.head_count_kv") or heads)

    def gguf_name(self, source_name: str) -> str | None:
        """None for a tensor that GGUF has no name for, and for one expert of many: see `expert_slot`."""
        if self._names is None:
            return None
        return self._names.get_name(_WRAPPER.sub("", source_name), try_suffixes=(".weight", ".bias"))

    def expert_slot(self, source_name: str) -> tuple[str, int] | None:
        """For one expert's matrix: the 3-D tensor that stacks all experts, and this one's index in it."""
        if not (match := _EXPERT.fullmatch(source_name)):
            return None
        stacked = self.gguf_name(_MIXTRAL_BLOCK.sub(r"\1.feed_forward.", match["before"] + match["after"]))
        return (stacked, int(match["index"])) if stacked else None

    def source_rows(self, name: str, rows: int) -> NDArray[np.intp] | None:
        """For each GGUF row, the checkpoint's row that it holds. None when the order is the same."""
        if self.architecture not in _INTERLEAVED_HEADS:
            return None
        heads = {"attn_q": self.heads, "attn_k": self.kv_heads}.get(name.rpartition(".")[0].rpartition(".")[2])
        if not heads or rows % (2 * heads):
            return None
        return np.arange(rows).reshape(heads, 2, -1).swapaxes(1, 2).ravel()

    def offset(self, name: str) -> float:
        """What GGUF adds to every value."""
        return 1.0 if self.architecture in _NORMS_PLUS_ONE and name.endswith("norm.weight") else 0.0

    def is_transposed(self, name: str) -> bool:
        return self.architecture == "gpt2" and name.endswith(_CONV1D)

    def to_gguf(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        """A whole tensor of the checkpoint, as GGUF holds it."""
        if values.ndim and (order := self.source_rows(name, len(values))) is not None:
            values = values[order]
        if offset := self.offset(name):
            values = values.astype(np.float32) + offset
        return values.T if self.is_transposed(name) else values

    @cached_property
    def _names(self) -> Any:
        import gguf  # slow to import, and only needed for names

        known = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
        architecture = known.get(self.architecture)
        if architecture not in gguf.MODEL_TENSORS:
            return None
        return gguf.get_tensor_name_map(architecture, min(self.layers, _MOST_LAYERS))
