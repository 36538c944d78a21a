"""Arranges tensors for the page: by layer and module for the charts, and filtered and sorted for the table."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from workbench.checkpoints.loss import Difference
from workbench.checkpoints.report import Report
from workbench.models.tensor import Tensor

_LAYER = re.compile(r"(?:^|[._])(?:l)?(\d{1,4})(?:[._]|$)", re.ASCII)
_EXPERT = re.compile(r"(?<=experts\.)\d+")
_NUMBER = re.compile(r"\d+")
_MOST_MODULES = 40
_MOST_LAYERS = 160
_LONGEST_LABEL = 44
OTHER = "…"

Cell = tuple[str, int | None]
"""A module, and its layer; None for embeddings, heads and whatever else is outside the layers."""


@dataclass(frozen=True)
class Grid:
    """The largest modules keep their names, and the rest are gathered as `OTHER`, so that any model can be drawn."""

    cells: dict[Cell, list[Tensor]]

    @classmethod
    def of(cls, tensors: Iterable[Tensor]) -> "Grid":
        split = [(*_split(tensor.name), tensor) for tensor in tensors]
        stacks = {stack for stack, layer, _, _ in split if layer is not None}
        layers = set(sorted({layer for _, layer, _, _ in split if layer is not None})[:_MOST_LAYERS])
        placed, sizes = [], Counter[str]()
        for stack, layer, rest, tensor in split:
            module = f"{stack}.{rest}" if layer is not None and len(stacks) > 1 else rest
            module = module if len(module) <= _LONGEST_LABEL else f"{module[:14]}…{module[-29:]}"
            placed.append((module, layer, tensor) if layer is None or layer in layers else (OTHER, None, tensor))
            sizes[module] += tensor.size
        kept = dict(sizes.most_common(_MOST_MODULES))
        cells = defaultdict(list)
        for module, layer, tensor in placed:
            cells[module if module in kept else OTHER, layer].append(tensor)
        return cls(dict(cells))

    def errors(self, differences: dict[str, Difference]) -> dict[Cell, float]:
        """The relative error of each cell that has one."""
        errors = {}
        for cell, tensors in self.cells.items():
            total = Difference()
            for difference in filter(None, (differences.get(tensor.name) for tensor in tensors)):
                total.add(difference)
            if total.count and total.relative_error is not None:
                errors[cell] = total.relative_error
        return errors

    def bytes_by_type(self) -> dict[str, Counter[int | None]]:
        """For each type, its bytes in each layer."""
        sizes: dict[str, Counter[int | None]] = defaultdict(Counter)
        for (_, layer), tensors in self.cells.items():
            for tensor in tensors:
                sizes[tensor.type][layer] += tensor.size
        return dict(sizes)


def _split(name: str) -> tuple[str, int | None, str]:
    """The stack, the layer and the module: model.layers, 3, mlp.up_proj."""
    name = name.removesuffix(".weight")
    if not (match := _LAYER.search(name)):
        return "", None, name
    stack = name[: match.start()]
    return stack, int(match[1]), _EXPERT.sub("*", name[match.end() :]) or stack


def arrange(report: Report, query: str, column: str, descending: bool) -> list[int]:
    """The positions of the tensors whose name or type holds every word, sorted by a column if one is named."""
    words, tensors = query.lower().split()[:16], report.tensors
    labels = (f"{tensor.name} {tensor.type}".lower() for tensor in tensors)
    found = [index for index, label in enumerate(labels) if all(word in label for word in words)]
    differences = report.loss.tensors if report.loss else {}
    keys: dict[str, Callable[[Tensor], Any]] = {
        "name": lambda tensor: _NUMBER.sub(lambda number: number[0].zfill(6), tensor.name),
        "type": lambda tensor: tensor.type,
        "shape": lambda tensor: tensor.shape or (),
        "parameters": lambda tensor: tensor.count,
        "bytes": lambda tensor: tensor.size,
        "bits": lambda tensor: tensor.bits_per_weight or 0,
        "error": lambda tensor: differences.get(tensor.name, Difference()).relative_error or 0,
    }
    if key := keys.get(column):
        found.sort(key=lambda index: key(tensors[index]), reverse=descending)
    return found
