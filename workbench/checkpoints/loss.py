"""How far a checkpoint's weights lie from a reference's, tensor by tensor."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.checkpoints.pairing import Pair, why_not_comparable
from workbench.checkpoints.statistics import dot
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.tensor import Tensor


@dataclass(slots=True)
class Difference:
    """Sums over the weights, so that those of several tensors add up."""

    count: int = 0
    error_squares: float = 0.0
    own_squares: float = 0.0
    reference_squares: float = 0.0
    max_error: float = 0.0

    def add(self, other: "Difference") -> None:
        self.count += other.count
        self.error_squares += other.error_squares
        self.own_squares += other.own_squares
        self.reference_squares += other.reference_squares
        self.max_error = max(self.max_error, other.max_error)

    @property
    def relative_error(self) -> float | None:
        """None where the reference is all zeros and the checkpoint is not."""
        if not self.reference_squares:
            return None if self.error_squares else 0.0
        return math.sqrt(self.error_squares / self.reference_squares)

    @property
    def cosine(self) -> float | None:
        if not self.own_squares or not self.reference_squares:
            return None if self.error_squares else 1.0
        product = (self.own_squares + self.reference_squares - self.error_squares) / 2
        return max(-1.0, min(1.0, product / math.sqrt(self.own_squares) / math.sqrt(self.reference_squares)))

    def to_dict(self) -> dict[str, float | None]:
        return {"relative_error": self.relative_error, "cosine": self.cosine, "max_error": self.max_error}


@dataclass
class Loss:
    reference: str
    overall: Difference = field(default_factory=Difference)
    tensors: dict[str, Difference] = field(default_factory=dict)
    unmatched: list[tuple[str, Message]] = field(default_factory=list)
    notes: list[Message] = field(default_factory=list)

    @property
    def relative_error(self) -> float | None:
        return self.overall.relative_error

    def worst(self, count: int = 10) -> list[tuple[str, Difference]]:
        def error_of(item: tuple[str, Difference]) -> float:
            return math.inf if item[1].relative_error is None else item[1].relative_error

        return sorted(self.tensors.items(), key=error_of, reverse=True)[:count]

    def to_dict(self) -> dict[str, Any]:
        return self.overall.to_dict() | {
            "reference": self.reference,
            "matched_tensors": len(self.tensors),
            "matched_parameters": self.overall.count,
            "worst": [{"tensor": name} | difference.to_dict() for name, difference in self.worst()],
            "unmatched": [{"tensor": name, "reason": str(reason)} for name, reason in self.unmatched],
            "notes": [str(note) for note in self.notes],
        }


def measure_loss(
    own: Sequence[Tensor], other: Sequence[Tensor], pairs: Sequence[Pair], reference: str, progress: OnProgress
) -> Loss:
    loss, stage = Loss(reference), Message("Comparing with {name}", name=reference)
    done, total = 0, sum(left.count for left, _ in pairs)
    for pair in pairs:
        name, difference = pair[0].tensor.name, Difference()
        if not (pair[0].tensor.is_weight or pair[1].tensor.is_weight):
            continue  # position ids and the like would swamp the weights
        if (reason := why_not_comparable(pair)) is None:
            try:
                for part in _differences(pair):
                    difference.add(part)
                    done += part.count
                    progress(Progress(stage, done, total))
            except WorkbenchError as failure:
                reason = failure.message
        if not math.isfinite(difference.error_squares):
            reason = Message("One of the two holds NaN or infinity. Scan it.")
        if reason:
            loss.unmatched.append((name, reason))
        else:
            loss.tensors.setdefault(name, Difference()).add(difference)
            loss.overall.add(difference)
    for side, tensors, reason in (
        (0, own, Message("The reference has no such tensor.")),
        (1, other, Message("Only the reference has it.")),
    ):
        paired = {pair[side].tensor.name for pair in pairs}
        loss.unmatched += ((t.name, reason) for t in tensors if t.is_weight and t.name not in paired)
    if not loss.tensors:
        raise WorkbenchError(
            "No tensor can be matched with one in {name}. Give the checkpoint that this one was made from.",
            name=reference,
        )
    loss.notes += _caveats([*own, *other], loss)
    return loss


def _differences(pair: Pair) -> Iterator[Difference]:
    own, other = pair
    slab = max(own.slab, other.slab, 1)
    step = max(1, max(view.tensor.decoder.chunk for view in pair if view.tensor.decoder) // slab) * slab
    for start in range(0, own.count, step):
        ours, theirs = (view.values(start, min(start + step, own.count)) for view in pair)
        for at in range(0, ours.size, 1 << 16):  # a slab can be large, and float64 copies of it larger
            with np.errstate(all="ignore"):
                left, right = (values[at : at + (1 << 16)].astype(np.float64) for values in (ours, theirs))
                gap = left - right
                part = Difference(gap.size, dot(gap, gap), dot(left, left), dot(right, right), float(abs(gap).max()))
            yield part


def _caveats(tensors: Sequence[Tensor], loss: Loss) -> Iterator[Message]:
    schemes = {tensor.scheme for tensor in tensors}
    if "awq" in schemes:
        yield Message(
            "AWQ rescales channels and folds the inverse into the layer before, so these figures overstate its loss. "
            "Judge it by the model's outputs."
        )
    if "gptq" in schemes:
        yield Message(
            "GPTQ moves weights on purpose to keep each layer's output, so it can do better than these figures suggest."
        )
    if loss.unmatched:
        yield Message("Tensors left out of these figures: {count:,}.", count=len(loss.unmatched))
