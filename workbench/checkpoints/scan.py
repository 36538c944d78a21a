"""Reads every value, a chunk at a time, for the faults that no header shows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from workbench.checkpoints.report import Report
from workbench.checkpoints.statistics import Statistics
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.findings import Finding, error, info, warning
from workbench.models.tensor import Decoder, Tensor


@dataclass
class _Tally:
    statistics: Statistics = field(default_factory=Statistics)
    bad_scales: int = 0
    impossible: int = 0
    underflowed: int = 0
    """Weights that have a nonzero code, but decode to zero because their scale was rounded to zero."""

    def add(self, decoder: Decoder, first: int, last: int, count: int) -> None:
        scales = decoder.scales(first, last)
        values = decoder.values(first, last, scales).ravel()[:count]
        self.statistics.add(values)
        if decoder.impossible_code is not None:
            code = decoder.impossible_code - decoder.first_code
            self.impossible += int(np.count_nonzero(decoder.codes(first, last) == code))
        if scales is None:
            return
        self.bad_scales += scales.size - int(np.count_nonzero(np.isfinite(scales)))
        if decoder.scales_can_underflow and not scales.all():
            with_scales_of_one = decoder.values(first, last, np.where(scales == 0, np.float32(1), scales)).ravel()[
                :count
            ]
            self.underflowed += int(np.count_nonzero(np.abs(with_scales_of_one - values) > 0))


def scan(report: Report, progress: OnProgress) -> None:
    """Adds the findings and each tensor's statistics to the report."""
    stage, done = Message("Scanning the values"), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(Progress(stage, done, report.parameters))

    for tensor in report.tensors:
        if tensor.decoder is None:
            continue
        try:
            tally = _tally(tensor, tensor.decoder, advance)
            if message := tensor.decoder.check_data():
                report.findings.append(warning(message, tensor.name))
        except WorkbenchError as failure:
            report.findings.append(error(failure.message, tensor.name))
            continue
        report.statistics[tensor.name] = tally.statistics
        report.findings += _findings(tensor, tally, report.architecture or "")
    if skipped := [tensor for tensor in report.tensors if tensor.decoder is None]:
        message = Message("Tensors not scanned, because they cannot be decoded: {count:,}.", count=len(skipped))
        report.findings.append(info(message))
    report.scanned = True


def _tally(tensor: Tensor, decoder: Decoder, advance: Callable[[int], None]) -> _Tally:
    tally = _Tally()
    with np.errstate(all="ignore"):
        for first, last in tensor.spans():
            count = min(last * decoder.unit, tensor.count) - first * decoder.unit
            tally.add(decoder, first, last, count)
            advance(count)
    return tally


def _findings(tensor: Tensor, tally: _Tally, architecture: str) -> Iterator[Finding]:
    name, statistics = tensor.name, tally.statistics
    if tally.bad_scales:
        message = Message(
            "NaN or infinity in {count:,} of its scales. Check the source model, then quantize again.",
            count=tally.bad_scales,
        )
        yield error(message, name)
    elif statistics.nans or statistics.infinities:
        if statistics.nans:
            message = Message(
                "NaN in {count:,} of its values. Download it again, or export it from a sound source.",
                count=statistics.nans,
            )
            yield error(message, name)
        if statistics.infinities:
            message = Message(
                "Infinity in {count:,} of its values. If they overflowed, export it in a wider type such as bf16.",
                count=statistics.infinities,
            )
            yield info(message, name) if "mask" in name.lower() else error(message, name)
    if tally.impossible:
        message = Message(
            "An impossible code, which the quantizer never writes, in {count:,} of its values. "
            "The file is damaged: download or quantize it again.",
            count=tally.impossible,
        )
        yield error(message, name)
    if tally.underflowed:
        message = Message(
            "Scales that underflowed to zero wipe out {count:,} of its weights ({share:.2%}). "
            "That is harmless for unused rows; otherwise keep this tensor in a wider type.",
            count=tally.underflowed,
            share=tally.underflowed / tensor.count,
        )
        yield info(message, name) if _only_unused_rows_underflowed(tensor, tally) else warning(message, name)
    elif tensor.is_weight and tensor.count and statistics.zeros == tensor.count:
        if _may_be_zero(tensor, architecture):
            yield info(Message("All its values are zero, which is usual for a tensor of this kind."), name)
        else:
            yield warning(Message("All its values are zero. Check the download and the source model."), name)


def _only_unused_rows_underflowed(tensor: Tensor, tally: _Tally) -> bool:
    """Healthy language models have a few rows of tiny values, such as the embeddings of untrained tokens."""
    return tensor.scheme != "laya-ad" and tally.underflowed < tensor.count / 100


def _may_be_zero(tensor: Tensor, architecture: str) -> bool:
    name = tensor.name.lower()
    offset_norm = "norm" in name and architecture.lower().startswith(("gemma", "qwen3next", "qwen3_5"))
    return offset_norm or tensor.count == 1 or any(word in name for word in ("bias", "mask", "running_mean"))
