"""Choosing a type for each tensor so that the file loses the least within a budget."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench.checkpoints.fit import estimate_memory
from workbench.checkpoints.repacking import added_by_repacking
from workbench.convert.calibration.calibrated import CalibratedModel
from workbench.convert.calibration.sensitivity import Losses
from workbench.core.formatting import format_bytes
from workbench.errors import WorkbenchError
from workbench.llama.blocks import block_type
from workbench.llama.kernels import uses_amx
from workbench.llama.quantize import Recipe, quantizable_tensors
from workbench.models.formats.ggml_types import block_of
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.stored import StoredTensor
from workbench.settings import Settings

# The types to choose from, and the file type that labels a file which is mostly of that one.
# They are ordered by size, and within a size the one with the quicker CPU kernels comes first.
TYPES = {
    "IQ2_XXS": "iq2_xxs",
    "IQ2_XS": "iq2_xs",
    "IQ2_S": "iq2_m",
    "Q2_K": "q2_k",
    "IQ3_XXS": "iq3_xxs",
    "Q3_K": "q3_k_m",
    "IQ3_S": "iq3_s",
    "IQ4_XS": "iq4_xs",
    "Q4_0": "q4_0",
    "Q4_K": "q4_k_m",
    "IQ4_NL": "iq4_nl",
    "Q4_1": "q4_1",
    "Q5_0": "q5_0",
    "Q5_K": "q5_k_m",
    "Q5_1": "q5_1",
    "Q6_K": "q6_k",
    "Q8_0": "q8_0",
}
_SAME_LOSS = 1.05
"""Losses closer than this ratio cannot be told apart on the rows that are sampled."""
_BITS_BELOW_USUAL = 1.6
"""Types further below the file's usual one are not tried: they are slow to write, and lose ten times as much."""
_USUAL_BITS = [quarters / 4 for quarters in range(29)]  # up to 7: a file beyond that still mixes 8 bits with 5 and 6
_ADDED_HEADER_BYTES = 256  # the keys that llama.cpp may add, and their padding
_ALIGNMENT = 32  # GGUF's default
_BUDGET_STEPS = 1 << 16


class Budget(NamedTuple):
    bytes: int
    of_memory: bool = False
    """Whether it limits the memory that the chat engine is estimated to take, rather than the file."""

    @property
    def label(self) -> str:
        return format_bytes(self.bytes).replace(" ", "") + ("-memory" if self.of_memory else "")


class Choices:
    """The types that each tensor of a GGUF file can have, and what each takes of a budget. No weights are read."""

    def __init__(self, source: Path, budget: Budget, settings: Settings) -> None:
        container, quantizable = open_gguf(source), quantizable_tensors(source)
        self._budget, self._tensors, self._amx = budget, container.tensors, uses_amx(settings.amx)
        if budget.of_memory:
            whole = estimate_memory(source, settings).total
        else:
            whole = sum(container.file_sizes.values()) + _ADDED_HEADER_BYTES
        self._costs = {name: self._costs_of(tensor) for name, tensor in self._tensors.items() if name in quantizable}
        self._fixed_bytes = whole - sum(costs[self._tensors[name].dtype] for name, costs in self._costs.items())
        if budget.bytes < (smallest := self._total(0)):
            raise _too_small(budget, smallest)

    def worth_trying(self) -> dict[str, list[str]]:
        """For each tensor that has a choice, the types to measure."""
        usual = max(bits for bits in _USUAL_BITS if self._total(bits) <= self._budget.bytes)
        trials = {}
        for name, costs in self._costs.items():
            lowest = min((usual - _BITS_BELOW_USUAL) * self._tensors[name].count / 8, self._cost_near(name, usual))
            if types := [kind for kind, cost in costs.items() if cost >= lowest and kind != self._tensors[name].dtype]:
                trials[name] = types
        return trials

    def best(self, losses: Losses) -> dict[str, str]:
        """The type of each tensor that can be quantized."""
        options = []
        for name, costs in self._costs.items():
            known = losses.get(name, {}) | {self._tensors[name].dtype: 0.0}
            options.append(one_of_each_size({kind: (costs[kind], known[kind]) for kind in costs if kind in known}))
        return dict(zip(self._costs, least_loss(options, self._budget.bytes - self._fixed_bytes), strict=True))

    def _costs_of(self, tensor: StoredTensor) -> dict[str, int]:
        """It may keep its own type or take a smaller one: more bits would bring nothing back."""
        forms = []
        for kind in TYPES:
            values, size = block_of(kind) or (1, 1)
            if tensor.shape[-1] % values == 0 and tensor.count // values * size < tensor.size:
                forms.append(replace(tensor, dtype=kind, size=tensor.count // values * size))
        return {form.dtype: self._cost(form) for form in (*forms, tensor)}

    def _cost(self, tensor: StoredTensor) -> int:
        if not self._budget.of_memory:
            return -(-tensor.size // _ALIGNMENT) * _ALIGNMENT
        only_looked_up = tensor.name == "token_embd.weight" and "output.weight" in self._tensors
        return tensor.size + (0 if only_looked_up else added_by_repacking([tensor], amx=self._amx))

    def _cost_near(self, name: str, bits: float) -> int:
        """Of the largest type that takes at most so many bits per weight, or else of the smallest."""
        costs, most = self._costs[name].values(), bits * self._tensors[name].count / 8
        return max((cost for cost in costs if cost <= most), default=min(costs))

    def _total(self, bits: float) -> int:
        return self._fixed_bytes + sum(self._cost_near(name, bits) for name in self._costs)


def mix_recipe(model: CalibratedModel, types: Mapping[str, str]) -> Recipe:
    parameters: Counter[str] = Counter()
    for name, kind in types.items():
        parameters[TYPES.get(kind, "q8_0")] += model.tensors[name].count
    # Rounding with importance is slower, and wasted on what is rounded again. Only the IQ types cannot do without.
    importance = {
        name: model.importance_of(name)
        for name, kind in types.items()
        if kind.startswith("IQ") or not model.compensates(name, kind)
    }
    numbers = {name: block_type(kind).number for name, kind in types.items()}
    return Recipe(max(parameters, key=parameters.__getitem__, default="q8_0"), importance, numbers)


def least_loss(options: list[dict[str, tuple[int, float]]], budget: int) -> list[str]:
    """One of each item's options, given as (bytes, loss), with the least total loss: a multiple-choice knapsack.

    The budget must hold the smallest options. Bytes beyond those are counted in steps, rounded up.
    """
    floors = [min(size for size, _ in choices.values()) for choices in options]
    spare = budget - sum(floors)
    step = max(1, spare // _BUDGET_STEPS)
    steps = [
        [-(-(size - floor) // step) for size, _ in choices.values()]
        for choices, floor in zip(options, floors, strict=True)
    ]
    room = spare // step
    least, picks = np.zeros(room + 1), []  # the least loss so far, for each number of steps allowed
    for choices, costs in zip(options, steps, strict=True):
        totals = np.full((len(choices), room + 1), np.inf)
        for total, cost, (_, loss) in zip(totals, costs, choices.values(), strict=True):
            total[cost:] = least[: max(0, room + 1 - cost)] + loss
        picks.append(totals.argmin(axis=0).astype(np.uint8))
        least = totals.min(axis=0)
    chosen = []
    for choices, costs, pick in zip(options[::-1], steps[::-1], picks[::-1], strict=True):
        chosen.append(list(choices)[pick[room]])
        room -= costs[pick[room]]
    return chosen[::-1]


def one_of_each_size(options: Mapping[str, tuple[int, float]]) -> dict[str, tuple[int, float]]:
    """Among types of one size, the quickest of those that lose about the least."""
    kept: dict[int, str] = {}
    for kind, (size, loss) in options.items():
        if loss <= _SAME_LOSS * min(other for other_size, other in options.values() if other_size == size):
            kept.setdefault(size, kind)
    return {kind: options[kind] for kind in kept.values()}


def _too_small(budget: Budget, smallest: int) -> WorkbenchError:
    last_digit = max(1, 1000 ** ((len(str(smallest)) - 1) // 3) // 10)  # rounded up, so that typing it works
    sizes = {"size": format_bytes(budget.bytes), "smallest": format_bytes(-(-smallest // last_digit) * last_digit)}
    if budget.of_memory:
        return WorkbenchError(
            "This model cannot run in {size} of memory. Its smallest variant takes {smallest}: "
            "give at least that, shorten the context, or take a smaller model.",
            **sizes,
        )
    return WorkbenchError(
        "This model cannot be made as small as {size}. Its smallest file is {smallest}: "
        "give at least that, or take a smaller model.",
        **sizes,
    )
