"""Reads every value, a chunk at a time, for the faults that no header shows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import median_low

import numpy as np

from workbench.checkpoints.holes import find_hole
from workbench.checkpoints.report import Report
from workbench.checkpoints.roles import has_wide_range, is_matrix, is_scale, is_unbounded, may_be_zero
from workbench.checkpoints.scales import unusable_scales
from workbench.checkpoints.statistics import Statistics
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.findings import Finding, error, info, warning
from workbench.models.tensor import Decoder, Floats, Tensor

_SAMPLES_PER_CHUNK = 100
# Fewer values than this can all be alike by design.
_ENOUGH_CODES, _ENOUGH_VALUES = 256, 4096
# Flipping the top bit of the exponent multiplies a float16 by 65,536 and a wider float by 2^128. The largest weights
# of trained models are some hundreds of times their tensor's usual size.
_ABSURD_RATIO = 1e4
_ABSURD_WEIGHT, _ABSURD_STATISTIC, _VANISHED = 1e6, 1e15, 1e-12


@dataclass
class _Tally:
    statistics: Statistics = field(default_factory=Statistics)
    bad_scales: int = 0
    impossible: int = 0
    underflowed: int = 0
    """Weights that have a nonzero code, but decode to zero because their scale is zero."""
    medians: list[float] = field(default_factory=list)
    """Of the nonzero magnitudes in a sample of each chunk. Unlike a mean, no damaged value moves them."""

    def add(self, decoder: Decoder, first: int, last: int, count: int) -> None:
        scales = decoder.scales(first, last)
        values = decoder.values(first, last, scales).ravel()[:count]
        self.statistics.add(values)
        sample = np.abs(values[:: values.size // _SAMPLES_PER_CHUNK | 1])  # an odd step meets every column of a block
        if (sample := np.sort(sample[sample > 0])).size:
            self.medians.append(float(sample[(sample.size - 1) // 2]))
        if decoder.impossible_code is not None:
            code = decoder.impossible_code - decoder.first_code
            self.impossible += int(np.count_nonzero(decoder.codes(first, last) == code))
        if scales is None:
            return
        self.bad_scales += scales.size - int(np.count_nonzero(np.isfinite(scales)))
        if not scales.all():
            restored = decoder.values(first, last, np.where(scales == 0, np.float32(1), scales))
            self._count_lost(decoder, values, restored.ravel()[:count])

    def _count_lost(self, decoder: Decoder, values: Floats, with_scales_of_one: Floats) -> None:
        lost = np.abs(with_scales_of_one - values) > 0
        if decoder.zeros_have_any_code:  # then only codes that vary within their block were weights
            blocks = with_scales_of_one[: values.size // decoder.unit * decoder.unit].reshape(-1, decoder.unit)
            lost = lost[: blocks.size] & np.repeat(np.ptp(blocks, axis=1) > 0, decoder.unit)
        self.underflowed += int(np.count_nonzero(lost))


def scan(report: Report, progress: OnProgress) -> None:
    """Adds the findings and each tensor's statistics to the report."""
    stage, done = Message("Scanning the values"), 0

    def advance(count: int = 0) -> None:
        nonlocal done
        done += count
        progress(Progress(stage, done, report.parameters))

    for tensor in report.tensors:
        if tensor.decoder is None:
            continue
        try:
            with np.errstate(all="ignore"):
                tally = _tally(tensor, tensor.decoder, advance)
                found = list(unusable_scales(tensor)) or list(_unreadable_values(tensor, tally))
                # One fault shows in several ways, so a tensor is looked at no further once it has an error.
                if tensor.is_weight and tensor.count and all(finding.severity != "error" for finding in found):
                    found += _implausible_values(tensor, tally, report.architecture or "", advance)
            if message := tensor.decoder.check_data():
                found.append(warning(message, tensor.name))
        except WorkbenchError as failure:
            report.findings.append(error(failure.message, tensor.name))
            continue
        report.statistics[tensor.name] = tally.statistics
        report.findings += found
    if skipped := [tensor for tensor in report.tensors if tensor.decoder is None]:
        message = Message("Tensors not scanned, because they cannot be decoded: {count:,}.", count=len(skipped))
        report.findings.append(info(message))
    report.scanned = True


def _tally(tensor: Tensor, decoder: Decoder, advance: Callable[[int], None]) -> _Tally:
    tally = _Tally()
    for first, last in tensor.spans():
        count = min(last * decoder.unit, tensor.count) - first * decoder.unit
        tally.add(decoder, first, last, count)
        advance(count)
    return tally


def _unreadable_values(tensor: Tensor, tally: _Tally) -> Iterator[Finding]:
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
            yield info(message, name) if is_unbounded(name) else error(message, name)
    if tally.impossible:
        message = Message(
            "An impossible code, which the quantizer never writes, in {count:,} of its values. "
            "The file is damaged: download or quantize it again.",
            count=tally.impossible,
        )
        yield error(message, name)


def _implausible_values(
    tensor: Tensor, tally: _Tally, architecture: str, keep_alive: Callable[[], None]
) -> Iterator[Finding]:
    name, is_empty = tensor.name, tally.statistics.zeros == tensor.count
    zeros_are_usual = may_be_zero(tensor, architecture)
    if is_empty and not tally.underflowed and not _has_scales_of_real_weights(tensor):
        if zeros_are_usual:
            yield info(Message("All its values are zero, which is usual for a tensor of this kind."), name)
        else:
            yield warning(Message("All its values are zero. Check the download and the source model."), name)
        return
    if is_unbounded(name):
        return
    if magnitude := _absurd_magnitude(tensor, tally):
        yield magnitude
        return
    if zeros_are_usual and (is_matrix(tensor) or "bias" not in name.lower()):  # such as a mask
        return
    if uniform := _all_the_same(tensor, tally.statistics, keep_alive):
        yield uniform
        return
    if hole := find_hole(tensor, tally.statistics.zeros, keep_alive):
        yield hole
        if hole.severity != "info":
            return
    if shifted := _off_centre(tensor, tally.statistics):
        yield shifted
    elif tally.underflowed:
        yield _underflow(tensor, tally.underflowed)


def _has_scales_of_real_weights(tensor: Tensor) -> bool:
    """A matrix that was all zeros before it was quantized gets one scale throughout."""
    if not (tensor.scheme and tensor.decoder and tensor.count >= _ENOUGH_CODES):
        return False
    scales = tensor.decoder.scales(*next(tensor.spans()))
    return scales is not None and bool(scales.min() < scales.max())


def _off_centre(tensor: Tensor, statistics: Statistics) -> Finding | None:
    """Trained weights lie about zero. Zero points that were lost move them all to one side."""
    part = next((part for part in tensor.parts[1:] if part.name.endswith(("qzeros", "zero_point"))), None)
    figures = statistics.to_dict()
    if part is None or statistics.finite < _ENOUGH_CODES or abs(figures["mean"]) <= figures["deviation"]:
        return None
    message = Message(
        "Its weights lie to one side of zero (mean {mean:.3g}, deviation {deviation:.3g}), "
        "so the zero points in {part} are probably lost. Download or quantize it again.",
        mean=figures["mean"],
        deviation=figures["deviation"],
        part=part.name,
    )
    return error(message, tensor.name)


def _absurd_magnitude(tensor: Tensor, tally: _Tally) -> Finding | None:
    peak = max(tally.statistics.maximum, -tally.statistics.minimum)
    # A tensor that is nearly all zeros, such as an unused bias, may have given the samples nothing.
    usual = median_low(tally.medians or [0])
    if has_wide_range(tensor.name):
        limit = _ABSURD_STATISTIC
    else:
        # Trained biases and norms have a few large values among tiny ones.
        always_plausible = 1e4 if "bias" in tensor.name else 100 if is_matrix(tensor) else 2000
        limit = min(_ABSURD_WEIGHT, max(always_plausible, _ABSURD_RATIO * usual))
    if peak > limit:
        message = Message(
            "It holds a value of absurd magnitude, {peak:.3g}, where its usual size is {usual:.2g}. "
            "A flipped bit or a damaged scale does that. Download or export it again.",
            peak=peak,
            usual=usual,
        )
        return error(message, tensor.name)
    if 0 < peak < _VANISHED and is_matrix(tensor):
        message = Message(
            "Its values are absurdly small: the largest is {peak:.3g}. Check its scales and the source model.",
            peak=peak,
        )
        return warning(message, tensor.name)
    return None


def _all_the_same(tensor: Tensor, statistics: Statistics, keep_alive: Callable[[], None]) -> Finding | None:
    decoder = tensor.decoder
    if decoder is None or tensor.count < _ENOUGH_CODES or not is_matrix(tensor):
        return None
    if not tensor.scheme:
        message = Message(
            "All its values are the same, {value:.6g}, which no trained matrix has. Check the source model.",
            value=statistics.minimum,
        )
        is_constant = tensor.count >= _ENOUGH_VALUES and statistics.minimum == statistics.maximum
        return warning(message, tensor.name) if is_constant else None
    # In a healthy tensor the first few codes differ, which settles it.
    if (code := decoder.only_code(0, -(-_ENOUGH_CODES // decoder.unit))) is None:
        return None
    for span in tensor.spans():
        keep_alive()
        if decoder.only_code(*span) != code:
            return None
    message = Message(
        "All its codes (the small numbers that stand for its weights) are the same, so the weights are lost. "
        "Download or quantize it again."
    )
    return error(message, tensor.name)


def _underflow(tensor: Tensor, lost: int) -> Finding:
    """Healthy language models have a few rows of tiny values, such as the embeddings of untrained tokens."""
    values = {"count": lost, "share": lost / tensor.count}
    block_scales = next((part for part in tensor.parts[1:] if is_scale(part.name)), None)
    if block_scales and block_scales.dtype in ("F32", "BF16"):  # these reach far too low to underflow
        message = Message(
            "Scales of zero wipe out {count:,} of its weights ({share:.2%}). Download or quantize it again.", **values
        )
        return error(message, tensor.name)
    message = Message(
        "Scales that underflowed to zero wipe out {count:,} of its weights ({share:.2%}). "
        "That is harmless for unused rows; otherwise keep this tensor in a wider type.",
        **values,
    )
    is_harmless = tensor.scheme != "laya-ad" and lost < tensor.count / 100
    return info(message, tensor.name) if is_harmless else warning(message, tensor.name)
