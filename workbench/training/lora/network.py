"""A frozen chat model with a LoRA adapter on each matrix of its layers, and its loss on answers.

Three things make it quick on a CPU. The frozen weights are in bf16 where the CPU computes in it. Logits are made only
for the answers' tokens. And examples share a row, which starts with their common prefix: each attends to that prefix
and to itself, so nothing is padded, the prefix is computed once, and the gradients are those of separate rows.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn import functional

from workbench.convert.adapters import Change
from workbench.core.formatting import format_bytes
from workbench.errors import WorkbenchError
from workbench.models.checkpoint import Checkpoint
from workbench.quality.classifiers.classifier import quiet_loading
from workbench.training.checks import check_memory
from workbench.training.loop import has_fast_bfloat16
from workbench.training.lora.examples import Example

RANK, SCALE = 16, 2.0
# Attention's cost grows with the square of a row's length, while shorter rows read the weights more often.
_ROW_TOKENS = 272
# Up to this length, plain matrix products are quicker than torch's fused attention, which saves memory.
_MOST_PLAIN_TOKENS = 384
# Past this length, a layer's activations are computed again for the gradients, in place of being kept.
_MOST_KEPT_TOKENS = 768
# oneDNN keeps a compiled kernel for each shape that it meets, so rows come in only a few lengths.
_LENGTH_STEP = 16


class Score(NamedTuple):
    loss: float
    """The mean over the answers' tokens."""
    chance: float
    """The mean probability of a whole answer."""


class Adapted(torch.nn.Module):
    def __init__(self, base: Any, generator: Any) -> None:
        super().__init__()
        self.base, bound = base, 1 / math.sqrt(base.in_features)
        down = torch.empty(RANK, base.in_features).uniform_(-bound, bound, generator=generator)
        self.down = torch.nn.Parameter(down)
        self.up = torch.nn.Parameter(torch.zeros(base.out_features, RANK))

    def forward(self, inputs: Any) -> Any:
        flat = inputs.reshape(-1, inputs.shape[-1])
        narrow = functional.linear(flat, self.down.to(flat.dtype))
        outputs = self.base(flat).addmm_(narrow, self.up.to(flat.dtype).T, alpha=SCALE)
        return outputs.view(*inputs.shape[:-1], -1)


def best_hardware() -> tuple[Any, Any]:
    """The device, and the type of the frozen weights."""
    if torch.cuda.is_available():
        return torch.device("cuda"), torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32
    return torch.device("cpu"), torch.bfloat16 if has_fast_bfloat16() else torch.float32


def check_room(base: Checkpoint, longest: int) -> None:
    """From the shapes alone, before any weights are read."""
    device, dtype = best_hardware()
    tensors = base.tensors().values()
    matrices = [one.shape for one in tensors if one.shape and len(one.shape) == 2]
    in_layers = [one.shape for one in tensors if one.shape and len(one.shape) == 2 and ".layers." in one.name]
    widths = sum(map(sum, in_layers))
    kept = min(longest + _ROW_TOKENS, _MOST_KEPT_TOKENS)
    needed = (
        dtype.itemsize * sum(one.count for one in tensors)
        + 20 * RANK * widths  # the adapter, its gradients, the optimizer's two moments, and the best so far
        + (dtype.itemsize + 1) * kept * widths
        + 10 * _ROW_TOKENS * max(map(max, matrices), default=0)  # logits, their softmax and their gradients
    )
    if device.type == "cpu":
        check_memory(needed)
    elif needed > (free := torch.cuda.mem_get_info()[0]):
        raise WorkbenchError(
            "Training {name} needs about {needed} of the GPU's memory, and {free} is free. Choose a smaller base.",
            name=base.name,
            needed=format_bytes(needed),
            free=format_bytes(free),
        )


class Network:
    def __init__(self, base: Checkpoint, seed: int, *, attention_only: bool, dtype: Any = None) -> None:
        """`attention_only` is false for a model with recurrent or convolution layers, which no mask can separate."""
        self._device, usual = best_hardware()
        with quiet_loading(transformers, base.name):
            options = {"trust_remote_code": False, "local_files_only": True}
            config = transformers.AutoConfig.from_pretrained(base.folder, **options)
            config._attn_implementation = None  # a config may name a kernel to download
            self._model = model = transformers.AutoModelForCausalLM.from_pretrained(
                base.folder, config=config, dtype=dtype or usual, use_safetensors=True, **options
            )
        self._fused_attention = model.config._attn_implementation
        model.requires_grad_(False)
        self.adapters = _adapt(model, torch.Generator().manual_seed(seed))
        if not self.adapters:
            raise WorkbenchError("{name} has no layers that LoRA can adapt. Choose another base.", name=base.name)
        model.to(self._device)
        # A mask of our own takes the place of a sliding window, so it is right only for what fits in that window.
        window = getattr(model.config.get_text_config(), "sliding_window", None) or _MOST_KEPT_TOKENS
        self._longest_packed = window if attention_only and model._supports_attention_backend else 0

    def parameters(self) -> list[Any]:
        return [part for adapter in self.adapters.values() for part in (adapter.down, adapter.up)]

    def changes(self) -> dict[str, Change]:
        return {
            f"{name}.weight": Change(one.down.detach().cpu().numpy(), one.up.detach().cpu().numpy(), SCALE)
            for name, one in self.adapters.items()
        }

    def add_gradients(self, examples: Sequence[Example]) -> float:
        """Returns the loss."""
        count, total = sum(len(example.answer) for example in examples), 0.0
        for shared, row in self._rows(examples):
            self._recompute_activations(shared + sum(one.length - shared for one in row) > _MOST_KEPT_TOKENS)
            loss = functional.cross_entropy(*self._logits(shared, row), reduction="sum") / count
            loss.backward()
            total += loss.item()
        return total

    def score(self, examples: Sequence[Example]) -> Score:
        losses: list[float] = []
        with torch.no_grad():
            for shared, row in self._rows(examples):
                each = functional.cross_entropy(*self._logits(shared, row), reduction="none")
                losses += [part.sum().item() for part in each.split([len(example.answer) for example in row])]
        tokens = sum(len(example.answer) for example in examples)
        return Score(sum(losses) / tokens, sum(math.exp(-loss) for loss in losses) / len(losses))

    def _recompute_activations(self, wanted: bool) -> None:
        if wanted and not self._model.training:
            self._model.gradient_checkpointing_enable({"use_reentrant": False})
        self._model.train(wanted)

    def _rows(self, examples: Sequence[Example]) -> Iterator[tuple[int, list[Example]]]:
        """Each with the length of its shared prefix. An example keeps its prompt's last token, whose logits count."""
        packed = [example for example in examples if example.length <= self._longest_packed]
        yield from ((0, [example]) for example in examples if example.length > self._longest_packed)
        if not packed:
            return
        columns = zip(*(example.prompt[:-1] for example in packed), strict=False)
        shared = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
        row: list[Example] = []
        for example in packed:
            if row and sum(one.length - 1 - shared for one in (*row, example)) > _ROW_TOKENS:
                yield shared, row
                row = []
            row.append(example)
        yield shared, row

    def _logits(self, shared: int, row: Sequence[Example]) -> tuple[Any, Any]:
        """For each token of the answers, with those tokens."""
        ids, positions, owners = list(row[0].prompt[:shared]), list(range(shared)), [0] * shared
        places: list[int] = []
        for owner, example in enumerate(row, 1):
            own = (*example.prompt, *example.answer[:-1])[shared:]
            ids += own
            positions += range(shared, shared + len(own))
            owners += [owner] * len(own)
            places += range(len(ids) - len(example.answer), len(ids))
        padding = -len(ids) % _LENGTH_STEP  # it comes last, so nothing attends to it
        attention = "eager" if len(ids) <= _MOST_PLAIN_TOKENS else self._fused_attention
        self._model.config._attn_implementation = attention
        inputs = {"input_ids": self._tensor([ids + [0] * padding])}
        if len(row) > 1:
            whose = self._tensor(owners + [0] * padding)
            visible = ((whose[:, None] == whose) | (whose == 0)).tril()
            mask = torch.zeros(visible.shape, dtype=self._model.dtype, device=self._device)
            inputs["attention_mask"] = mask.masked_fill(~visible, torch.finfo(mask.dtype).min)[None, None]
            inputs["position_ids"] = self._tensor([positions + [0] * padding])
        kept = self._tensor(places + [0] * (-len(places) % _LENGTH_STEP))
        logits = self._model(**inputs, logits_to_keep=kept, use_cache=False).logits[0, : len(places)]
        return logits.float(), self._tensor([token for example in row for token in example.answer])

    def _tensor(self, values: Sequence[Any]) -> Any:
        return torch.tensor(values, device=self._device)


def _adapt(model: Any, generator: Any) -> dict[str, Adapted]:
    layers = set(model.get_decoder().modules())
    adapters = {}
    for name, module in list(model.named_modules()):
        if type(module) is torch.nn.Linear and module in layers and ".layers." in name:
            adapters[name] = Adapted(module, generator)
            model.set_submodule(name, adapters[name])
    return adapters
