"""Choosing a type for each tensor so that the file loses the least within a budget, at about a stock file's speed."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench.checkpoints.fit import estimate_memory
from workbench.convert.calibration.calibrated import CalibratedModel
from workbench.convert.calibration.sensitivity import Losses
from workbench.core.formatting import format_bytes
from workbench.errors import WorkbenchError
from workbench.llama.blocks import block_type
from workbench.llama.kernels import uses_amx
from workbench.llama.quantize import Recipe, quantizable_tensors
from workbench.models.formats.ggml_types import block_of
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.repacking import added_by_repacking
from workbench.models.stored import StoredTensor
from workbench.settings import Settings


class _Type(NamedTuple):
    label: str
    """The file type of a file that is mostly of this one."""
    time: float
    """To read a prompt, as a multiple of Q8_0's. It is the mean of AVX2 and AVX-512 in `benchmarks.type_speeds`."""


TYPES = {
    "IQ2_XXS": _Type("iq2_xxs", 0.63),
    "IQ2_XS": _Type("iq2_xs", 0.62),
    "IQ2_S": _Type("iq2_m", 0.61),
    "Q2_K": _Type("q2_k", 0.75),
    "IQ3_XXS": _Type("iq3_xxs", 0.59),
    "Q3_K": _Type("q3_k_m", 0.61),
    "IQ3_S": _Type("iq3_s", 0.60),
    "IQ4_XS": _Type("iq4_xs", 0.59),
    "Q4_0": _Type("q4_0", 0.69),
    "Q4_K": _Type("q4_k_m", 0.75),
    "IQ4_NL": _Type("iq4_nl", 0.70),
    "Q4_1": _Type("q4_1", 1.87),
    "Q5_0": _Type("q5_0", 1.34),
    "Q5_K": _Type("q5_k_m", 0.58),
    "Q5_1": _Type("q5_1", 2.22),
    "Q6_K": _Type("q6_k", 0.61),
    "Q8_0": _Type("q8_0", 1.0),
}
# llama.cpp's stock files, roughly and by size: each one's type, and the type of rows that are no multiple of 256 wide.
_STOCK = (("Q2_K", "IQ4_NL"), ("IQ4_NL", "IQ4_NL"), ("Q4_K", "Q5_0"), ("Q6_K", "Q8_0"), ("Q8_0", "Q8_0"))
_STOCK_OUTPUT = ("Q6_K", "Q8_0")
_TIME_ALLOWED = 0.97
"""Of the time of a stock file of the same size. It is under 1, since on any one CPU the table is a little off."""
_MOST_LOSS_FOR_SPEED = 1.3
_LOWEST_PRICE, _HIGHEST_PRICE, _PRICES_TRIED = 0.03, 30.0, 8
"""What all of the time is worth, in multiples of the least loss. The lowest only settles ties."""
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


class Option(NamedTuple):
    bytes: int
    loss: float
    time: float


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
            usable = [kind for kind in costs if kind in known]
            options.append({kind: Option(costs[kind], known[kind], self._time(name, kind)) for kind in usable})
        chosen = quick_enough(options, self._budget.bytes - self._fixed_bytes, _TIME_ALLOWED * self._stock_time())
        return dict(zip(self._costs, chosen, strict=True))

    def _time(self, name: str, kind: str) -> float:
        """Only a layer's plain matrices count.

        A prompt's tokens are just looked up in the token table, and only the last meets the output matrix. Experts
        each see a few of the tokens, through other kernels, whose speeds have not been measured.
        """
        tensor = self._tensors[name]
        return tensor.count * _type(kind).time if name.startswith("blk.") and len(tensor.shape) == 2 else 0

    def _stock_time(self) -> float:
        """Of a stock file of the budget's size, or between the two nearest."""
        output = "output.weight" if "output.weight" in self._tensors else "token_embd.weight"
        files = []
        for usual in _STOCK:
            size, time = self._fixed_bytes, 0.0
            for name, costs in self._costs.items():
                wanted = _STOCK_OUTPUT if name == output else usual
                kind = next((kind for kind in wanted if kind in costs), self._tensors[name].dtype)
                size, time = size + costs[kind], time + self._time(name, kind)
            files.append((size, time))
        sizes, times = zip(*sorted(files), strict=True)
        return float(np.interp(self._budget.bytes, sizes, times))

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


def _type(kind: str) -> _Type:
    """A tensor may keep a type that is none of the choices, such as BF16, for which few CPUs have instructions."""
    return TYPES.get(kind, _Type("q8_0", 2.0))


def mix_recipe(model: CalibratedModel, types: Mapping[str, str]) -> Recipe:
    parameters: Counter[str] = Counter()
    for name, kind in types.items():
        parameters[_type(kind).label] += model.tensors[name].count
    # Rounding with importance is slower, and wasted on what is rounded again. Only the IQ types cannot do without.
    importance = {
        name: model.importance_of(name)
        for name, kind in types.items()
        if kind.startswith("IQ") or not model.compensates(name, kind)
    }
    numbers = {name: block_type(kind).number for name, kind in types.items()}
    return Recipe(max(parameters, key=parameters.__getitem__, default="q8_0"), importance, numbers)


def quick_enough(options: list[dict[str, Option]], budget: int, time: float) -> list[str]:
    """`least_loss` with a price on time: the lowest that keeps within `time`, unless that would lose too much more."""

    def choose(price: float) -> tuple[list[str], float, float]:
        priced = [{kind: (one.bytes, one.loss + price * one.time) for kind, one in item.items()} for item in options]
        kinds = least_loss(priced, budget)
        chosen = [item[kind] for item, kind in zip(options, kinds, strict=True)]
        return kinds, sum(one.loss for one in chosen), sum(one.time for one in chosen)

    best, least, longest = choose(0)
    low, high, is_quick = _LOWEST_PRICE, _HIGHEST_PRICE, False
    for _ in range(_PRICES_TRIED if longest else 0):
        price = math.sqrt(low * high)
        kinds, loss, taken = choose(price * least / longest)
        if loss > _MOST_LOSS_FOR_SPEED * least:
            high = price
        elif taken <= time:
            best, high, is_quick = kinds, price, True
        else:
            best, low = best if is_quick else kinds, price
    return best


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
