"""A model together with what calibration found out about it.

1. Inputs. The model reads the text in windows of 512 tokens. The mean squares of each matrix's inputs are the
   importance matrix, as llama-imatrix collects it. Their covariances are kept in a hidden folder beside the output.
2. Sensitivity, for a budget. One tensor at a time is given its rounding error, and the KL divergence on the text's
   first 64 tokens is measured. A few rows in each type give that type's share of the error.
3. Choice. A knapsack search finds the types with the least total loss. Between types of one size whose losses are
   within 5%, it takes the one with faster CPU kernels, such as Q4_0 before IQ4_NL.
4. Rounding. As in GPTQ, each block of columns is shifted to make up for the errors of those before it, and then rounded
   by llama.cpp's own routine. Experts' matrices get the importance matrix only.
"""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from workbench.convert.calibration.imatrix import read_importance, write_imatrix
from workbench.convert.calibration.inputs import InputStatistics
from workbench.convert.calibration.rounding import CompensatingRounder, Rounded, Rounder
from workbench.convert.calibration.sample import MOST_TOKENS, Calibration, Sample, take_sample
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.llama.blocks import block_type
from workbench.llama.model import Model
from workbench.llama.tap import Tap
from workbench.messages import Message
from workbench.models.formats.ggml_types import block_of
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.schemes import ggml
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Floats

_CHUNK_VALUES = 1 << 20
_FEW_TOKENS = 2_000
# Rounding to these ignores importance, and leaves errors too large to make up for.
_NOT_COMPENSATED = ("TQ1_0", "TQ2_0", "MXFP4")


class CalibratedModel:
    def __init__(self, source: Path, calibration: Calibration, scratch: Path, threads: int) -> None:
        self.source, self._calibration, self._threads = source, calibration, threads
        self.tensors: Mapping[str, StoredTensor] = open_gguf(source).tensors
        self.sample = Sample([], is_whole=True)
        self.warnings: list[Message] = []
        self._statistics = InputStatistics(self.tensors, scratch)
        self._given = read_importance(calibration.imatrix, self.tensors) if calibration.imatrix else {}
        in_layers = {name for name, one in self.tensors.items() if name.startswith("blk.") and len(one.shape) > 1}
        if self._given and (layers := _layers(in_layers) - _layers(set(self._given))):
            message = Message(
                "The importance matrix has nothing on {count} of the layers. It may have been made for another model.",
                count=len(layers),
            )
            self.warnings.append(message)

    @property
    def importance(self) -> dict[str, Floats]:
        """The importance matrix: a file's where one was given, else that of the sample."""
        return self._given or {name: entry.means() for name, entry in self._statistics.squares.items()}

    def read_sample(self, progress: OnProgress) -> None:
        with closing(Model(self.source, progress=progress)) as model:
            if not model.generates_text:
                raise WorkbenchError(
                    "{name} does not predict text, so it cannot be calibrated. Quantize it without calibration.",
                    name=self.source.name,
                )
            self.sample = take_sample(self._calibration, model)
            with closing(Tap(model, window=len(self.sample.windows[0]), threads=self._threads)) as tap:
                self._statistics.collect(tap, self.sample, progress)
        if not self.sample.is_whole:
            message = Message(
                "Calibration reads at most {count:,} tokens, so it took passages from all over the text.",
                count=MOST_TOKENS,
            )
            self.warnings.append(message)
        elif self.sample.tokens < _FEW_TOKENS:
            message = Message(
                "The calibration text has only {count:,} tokens. Several thousand would give a better file.",
                count=self.sample.tokens,
            )
            self.warnings.append(message)

    @contextmanager
    def running(self, window: int) -> Iterator[Tap]:
        with closing(Model(self.source)) as model, closing(Tap(model, window=window, threads=self._threads)) as tap:
            yield tap

    def save_imatrix(self, path: Path) -> None:
        windows, dataset = self.sample.windows, self._calibration.name or "bundled text"
        write_imatrix(path, self._statistics.squares, dataset, len(windows), len(windows[0]))

    def importance_of(self, name: str) -> Floats:
        """For any matrix: all columns count the same in one that nothing is known about."""
        if name in self._given:
            return self._given[name]
        if name in self._statistics.squares:
            return self._statistics.squares[name].means()
        shape = self.tensors[name].shape
        return np.ones((math.prod(shape[:-2]), shape[-1]), np.float32)

    def rounder(self, name: str) -> Rounder:
        covariances = self._statistics.covariances(name)
        if not covariances:
            return Rounder(self.importance_of(name))
        if name in self._given:  # the sample's correlations, between inputs of the sizes that the file gives
            given, own = self._given[name][0], self._statistics.squares[name].means()[0]
            scales = np.sqrt(np.divide(given, own, out=np.ones_like(own), where=own > 0))
            ends = np.cumsum([len(covariance) for covariance in covariances])
            for covariance, scale in zip(covariances, np.split(scales, ends[:-1]), strict=True):
                covariance *= np.outer(scale, scale)
        return CompensatingRounder(covariances, self.sample.tokens)

    def rows(self, name: str, start: int, stop: int) -> Floats:
        """Rows are counted through all the matrices of a stack."""
        width = self.tensors[name].shape[-1]
        return ggml.tensor(self.tensors[name]).values(start * width, stop * width).reshape(-1, width)

    def rounded(self, name: str, rounder: Rounder, type_name: str, matrix: int = 0) -> Iterator[tuple[slice, Rounded]]:
        """One matrix, some rows at a time."""
        (height, width), kind = self.tensors[name].shape[-2:], block_type(type_name)
        step = max(1, min(_CHUNK_VALUES // width, -(-height // self._threads)))
        spans = [slice(start, min(start + step, height)) for start in range(0, height, step)]

        def round_span(span: slice) -> tuple[slice, Rounded]:
            rows = self.rows(name, matrix * height + span.start, matrix * height + span.stop)
            return span, rounder.round(rows, kind, matrix)

        with ThreadPoolExecutor(self._threads) as pool:
            for first in range(0, len(spans), self._threads):  # no more results in memory than there are threads
                yield from pool.map(round_span, spans[first : first + self._threads])

    def compensates(self, name: str, type_name: str) -> bool:
        """Whether `improve` will round this tensor again, once it has that type."""
        has_blocks = (block_of(type_name) or (1, 1))[0] in (32, 256) and type_name not in _NOT_COMPENSATED
        return has_blocks and type_name != self.tensors[name].dtype and self._statistics.has_covariances(name)

    def improve(self, variant: Path, progress: OnProgress) -> None:
        """Round the matrices of a file that llama.cpp wrote again, in place, making up for the errors."""
        written = [one for one in open_gguf(variant).tensors.values() if self.compensates(one.name, one.dtype)]
        done, total = 0, sum(tensor.size for tensor in written)
        with variant.open("r+b") as file:
            for tensor in written:
                file.seek(tensor.offset)
                for _, rounded in self.rounded(tensor.name, self.rounder(tensor.name), tensor.dtype):
                    progress(Progress(Message("Making up for rounding errors"), done, total))
                    done += file.write(rounded.packed.data)


def _layers(names: set[str]) -> set[str]:
    return {name.split(".")[1] for name in names if name.startswith("blk.")}
