"""The multi-head classifier as a torch module. Importing this imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers.activations import ACT2FN
from transformers.utils import ModelOutput

from workbench.quality.classifiers.heads import Head, Layout


@dataclass
class MultiHeadOutput(ModelOutput):
    """The logits of a head that is not active are None."""

    logits: Any = None
    kind_logits: Any = None
    scope_logits: Any = None
    severity_logits: Any = None


class MultiHeadClassifier(nn.Module):
    def __init__(self, encoder: Any, layout: Layout, weights: Mapping[str, Any]) -> None:
        super().__init__()
        self.encoder, self.config = encoder, encoder.config
        self.heads = nn.ModuleDict({role: self._head(head, weights) for role, head in layout.heads.items()})
        self.pooling, self.assumptions = layout.pooling, layout.assumptions
        self.kind_labels = layout.labels["kind"]
        self.scope_labels = layout.labels["scope"]
        self.severity_labels = layout.labels["severity"]

    @property
    def device(self) -> Any:
        return self.encoder.device

    @property
    def dtype(self) -> Any:
        return self.encoder.dtype

    def forward(self, input_ids: Any, attention_mask: Any = None, **inputs: Any) -> MultiHeadOutput:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask, **inputs).last_hidden_state
        if self.pooling == "cls":
            pooled = states[:, 0]
        else:
            mask = (torch.ones_like(input_ids) if attention_mask is None else attention_mask)[..., None]
            pooled = (states * mask).sum(dim=1) / mask.sum(dim=1)
        logits = {f"{role}_logits": head(pooled) for role, head in self.heads.items()}
        return MultiHeadOutput(logits=logits.pop("binary_logits"), **logits)

    def _head(self, head: Head, weights: Mapping[str, Any]) -> Any:
        def filled(layer: Any, name: str) -> Any:
            for part in ("weight", "bias"):
                stored = weights.get(f"{name}.{part}")
                setattr(layer, part, None if stored is None else nn.Parameter(stored))
            return layer

        def linear(name: str) -> Any:
            outputs, inputs = weights[f"{name}.weight"].shape
            return filled(nn.Linear(inputs, outputs, device="meta"), name)

        if head.transform is None:
            return linear(head.linear)
        epsilon = getattr(self.config, "norm_eps", None) or getattr(self.config, "layer_norm_eps", 1e-5)
        return nn.Sequential(
            linear(f"{head.transform}dense"),
            ACT2FN[getattr(self.config, "classifier_activation", "gelu")],
            filled(nn.LayerNorm(self.config.hidden_size, epsilon, device="meta"), f"{head.transform}norm"),
            linear(head.linear),
        )
