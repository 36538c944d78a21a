"""What each type would cost in each tensor, as KL divergence from the source's predictions.

One tensor at a time is given the error of a reference type, and the model reads a short passage. That measures how much
the tensor matters. Another type's cost follows from the size of its error on a few rows, as KL grows with the square.
"""

import math
import statistics
from collections.abc import Collection, Mapping

import numpy as np

from workbench.convert.calibration.calibrated import CalibratedModel
from workbench.convert.calibration.rounding import Rounder
from workbench.convert.calibration.sample import spread
from workbench.core.progress import OnProgress, Progress
from workbench.llama.blocks import block_type
from workbench.llama.tap import Lookup, Product, Tap
from workbench.messages import Message
from workbench.models.tensor import Floats

Losses = dict[str, dict[str, float]]
"""By tensor and type."""

_REFERENCE = "Q4_0"  # fits any rows that can be quantized at all
_PASSAGE_TOKENS = 64
_SAMPLE_ROWS = 48
# A small tensor's effect would be lost in the noise of the model's own arithmetic, so its error is magnified.
_MOST_MAGNIFICATION = 4.0


def measure_losses(model: CalibratedModel, types: Mapping[str, Collection[str]], progress: OnProgress) -> Losses:
    """`types` holds the block types to try for each tensor."""
    passage = model.sample.windows[0][:_PASSAGE_TOKENS]
    parameters = sum(tensor.count for tensor in model.tensors.values())
    divergences, ratios = {}, {}
    with model.running(len(passage)) as tap:
        expected = _log_probabilities(tap.record(passage, {name for name in types if name.startswith("blk.")}))
        for done, (name, candidates) in enumerate(types.items()):
            progress(Progress(Message("Measuring how much each tensor matters"), done, len(types)))
            rounder = model.rounder(name)
            ratios[name] = _error_ratios(model, name, rounder, candidates)
            magnification = min(_MOST_MAGNIFICATION, max(1.0, math.sqrt(parameters / model.tensors[name].count) / 4))
            probe = _Probe(model, name, rounder, magnification)
            if (divergence := probe.divergence(tap, expected)) is not None:
                divergences[name] = divergence
    # A tensor that the passage did not reach is taken to be an ordinary one, rather than one that does not matter.
    per_weight = statistics.median([value / model.tensors[name].count for name, value in divergences.items()] or [1])
    for name in ratios:
        divergences.setdefault(name, per_weight * model.tensors[name].count)
    return {name: {kind: ratio * divergences[name] for kind, ratio in ratios[name].items()} for name in ratios}


class _Probe:
    """Adds to a tensor's outputs what rounding it would add."""

    def __init__(self, model: CalibratedModel, name: str, rounder: Rounder, magnification: float) -> None:
        self._model, self._name, self._rounder, self._magnification = model, name, rounder, magnification
        self._was_used = False

    def divergence(self, tap: Tap, expected: Floats) -> float | None:
        found = _log_probabilities(tap.replay(self._name, self._change))
        total = float(np.einsum("tv,tv->", np.exp(expected), expected - found))
        if not self._was_used or not math.isfinite(total):
            return None
        return max(total, 1e-9) / len(expected) / self._magnification**2

    def _change(self, use: Product | Lookup) -> None:
        self._was_used = True
        if isinstance(use, Lookup):
            use.outputs[:] -= self._magnification * self._rounder.round(use.outputs, block_type(_REFERENCE)).error
            return
        for matrix in [0] if use.matrices is None else np.unique(use.matrices).tolist():
            met = slice(None) if use.matrices is None else use.matrices == matrix
            inputs = self._magnification * use.inputs[met]
            for rows, rounded in self._model.rounded(self._name, self._rounder, _REFERENCE, matrix):
                use.outputs[met, rows] -= inputs @ rounded.error.T


def _error_ratios(model: CalibratedModel, name: str, rounder: Rounder, types: Collection[str]) -> dict[str, float]:
    """Each type's squared error in the outputs over the reference type's, on rows from all over the first matrix."""
    chosen = spread(range(model.tensors[name].shape[-2]), _SAMPLE_ROWS)
    rows = np.concatenate([model.rows(name, row, row + 1) for row in chosen])
    costs = {kind: rounder.cost(rounder.round(rows, block_type(kind)).error) for kind in {*types, _REFERENCE}}
    return {kind: costs[kind] / (costs[_REFERENCE] or 1) for kind in types}


def _log_probabilities(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted
