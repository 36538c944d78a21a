"""What each matrix of a model meets while the model reads a sample: its inputs' sizes, and how they move together."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from workbench.convert.calibration.imatrix import Squares
from workbench.convert.calibration.sample import Sample
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.llama.tap import Product, Tap
from workbench.messages import Message
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Floats

# Covariances grow with the square of the width, so wider inputs are cut into segments that are taken as unrelated.
SEGMENT_COLUMNS = 3072
# A few tokens, such as a window's first, have inputs a thousand times the others', and would drown them.
_LARGEST_SQUARE = 30.0


class InputStatistics:
    """The covariances are larger than the model itself, so they are kept as files in `folder`."""

    def __init__(self, tensors: Mapping[str, StoredTensor], folder: Path) -> None:
        self._tensors, self._folder = tensors, folder
        self.squares: dict[str, Squares] = {}
        self._files: dict[str, list[Path]] = {}
        self._last_input: tuple[int, list[Path]] = (0, [])

    def collect(self, tap: Tap, sample: Sample, progress: OnProgress) -> None:
        head, done = "output.weight" if "output.weight" in self._tensors else "token_embd.weight", 0
        for window in sample.windows:
            progress(Progress(Message("Reading the calibration text"), done, sample.tokens))
            self._last_input = (0, [])
            tap.observe(window, self._tensors, head, self._add)
            done += len(window)

    def has_covariances(self, name: str) -> bool:
        return name in self._files

    def covariances(self, name: str) -> list[Floats]:
        """The mean products of the inputs, for each segment of columns. A stack of matrices has none."""
        return [np.load(file) / self.squares[name].counts[0] for file in self._files.get(name, [])]

    def _add(self, product: Product) -> None:
        name, inputs = product.tensor, product.inputs
        if name not in self._tensors or inputs.shape[1] != self._tensors[name].shape[-1]:
            return
        with np.errstate(over="ignore"):
            squared = np.square(inputs)
        if not np.isfinite(squared).all():
            raise WorkbenchError(
                "The model gives NaN or infinite values before {tensor}, so it is damaged. Scan it to find where.",
                tensor=name,
            )
        matrices = math.prod(self._tensors[name].shape[:-2])
        empty = Squares(np.zeros((matrices, inputs.shape[1]), np.float32), np.zeros(matrices, np.float32))
        entry = self.squares.setdefault(name, empty)
        if product.matrices is None:
            entry.sums += squared.sum(axis=0)
            entry.counts += len(inputs)
            self._add_products(product, squared.sum(axis=1))
        else:
            for matrix in np.unique(product.matrices):
                entry.sums[matrix] += squared[product.matrices == matrix].sum(axis=0)
            entry.counts += np.bincount(product.matrices, minlength=matrices)

    def _add_products(self, product: Product, row_squares: Floats) -> None:
        if product.input_id == self._last_input[0]:
            self._files.setdefault(product.tensor, self._last_input[1])
            return
        starts = range(0, product.inputs.shape[1], SEGMENT_COLUMNS)
        fresh = [self._folder / f"{len(self._files)}-{start}.npy" for start in starts]
        files = self._files.setdefault(product.tensor, fresh)
        self._last_input = (product.input_id, files)
        ceiling = _LARGEST_SQUARE * np.median(row_squares) + np.finfo(np.float32).tiny
        inputs = product.inputs * np.sqrt(ceiling / np.maximum(row_squares, ceiling))[:, None]
        for start, file in zip(starts, files, strict=True):
            segment = inputs[:, start : start + SEGMENT_COLUMNS]
            if file.exists():
                total = np.load(file, mmap_mode="r+")
                total += segment.T @ segment
            else:
                np.save(file, segment.T @ segment)


def scratch_bytes(tensors: Mapping[str, StoredTensor]) -> int:
    """At least what the covariances take on disk."""
    widths = [tensor.shape[-1] for tensor in tensors.values() if len(tensor.shape) == 2]
    return sum(4 * width * min(width, SEGMENT_COLUMNS) for width in widths)
