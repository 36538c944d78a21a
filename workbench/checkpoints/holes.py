"""Finds stretches of a tensor's bytes that were never written, as an interrupted download or copy leaves them.

Healthy models have runs of zeros too, but theirs are whole rows, which a hole in a file has no reason to be. Those are
still reported, since damage can look like them.
"""

import heapq
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from workbench.checkpoints.roles import is_matrix, is_scale
from workbench.core.formatting import format_bytes
from workbench.messages import Message
from workbench.models.findings import SEVERITIES, Finding, error, info, warning
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Tensor

# A disk gives zeros for what was never written, and erased flash gives 0xFF.
_FILLS = (0x00, 0xFF)
_SECTOR = 512
_SMALLEST_HOLE = 2 * _SECTOR  # so that each holds at least one whole sector, wherever it starts
_SPARSE, _SMALLEST_HOLE_IF_SPARSE = 0.6, 1 << 16
_READ_BYTES = 1 << 21
_MOST_RUNS = 64
# The values beside a run of zero rows may have some zero bytes of their own.
_ROW_SLACK_BYTES = 32
_VOCABULARY_TABLE = re.compile(r"emb|wte|lm_head|(^|\.)shared\.weight$|^output\.weight$")
_RESERVED_ROWS = 2048
_FEW_ROWS = 4
_LARGE_BYTES = 1 << 20


class Run(NamedTuple):
    size: int
    start: int
    fill: int


def find_hole(tensor: Tensor, zeros: int, keep_alive: Callable[[], None]) -> Finding | None:
    """The gravest hole in the tensor's codes or scales. `zeros` is how many of its values are zero.

    Zero points and indices are left out, since they may rightly be all zero.
    """
    codes, *companions = tensor.parts
    found: list[Finding] = []
    for part in (codes, *(companion for companion in companions if is_scale(companion.name))):
        if part.size < _SMALLEST_HOLE:
            continue
        runs = heapq.nlargest(_MOST_RUNS, _runs(part, keep_alive))
        share_in_runs = sum(run.size for run in runs) / part.size
        # In a matrix that is mostly zeros anyway, such as a pruned one, short runs come by chance.
        if not tensor.scheme and zeros / tensor.count - share_in_runs > _SPARSE * (1 - share_in_runs):
            runs = [run for run in runs if run.size >= _SMALLEST_HOLE_IF_SPARSE]
        row_bytes = _row_bytes(tensor, part)
        found += filter(None, (_judge(tensor, part, run, row_bytes) for run in runs))
    return min(found, key=lambda finding: SEVERITIES.index(finding.severity), default=None)


def _runs(part: StoredTensor, keep_alive: Callable[[], None]) -> Iterator[Run]:
    unfinished: dict[int, tuple[int, int]] = {}  # for each fill, the last run, which the next read may extend
    for offset in range(0, part.size, _READ_BYTES):
        keep_alive()
        content = part.raw(offset, offset + _READ_BYTES)
        sectors = content[: content.size // _SECTOR * _SECTOR].view(np.uint64).reshape(-1, _SECTOR // 8)
        for fill in _FILLS:
            word = np.uint64(fill * 0x0101_0101_0101_0101)
            if not (sectors[:, 0] == word).any():
                continue
            filled = (sectors == word).all(axis=1)
            edges = offset + _SECTOR * np.flatnonzero(np.diff(filled, prepend=False, append=False))
            for start, stop in edges.reshape(-1, 2).tolist():
                earlier = unfinished.get(fill)
                if earlier and earlier[1] != start:
                    yield _to_the_byte(part, *earlier, fill)
                unfinished[fill] = (earlier[0] if earlier and earlier[1] == start else start, stop)
    for fill, (start, stop) in unfinished.items():
        yield _to_the_byte(part, start, stop, fill)


def _to_the_byte(part: StoredTensor, start: int, stop: int, fill: int) -> Run:
    """Widens a run of whole sectors into the sectors on either side."""
    before, after = part.raw(max(0, start - _SECTOR), start).tobytes(), part.raw(stop, stop + _SECTOR).tobytes()
    start -= len(before) - len(before.rstrip(bytes([fill])))
    stop += len(after) - len(after.lstrip(bytes([fill])))
    return Run(stop - start, start, fill)


def _row_bytes(tensor: Tensor, part: StoredTensor) -> int | None:
    """The part's bytes for one output row or convolution filter, if it stores them together."""
    shape = tensor.shape or ()
    if len(shape) < 2 or tensor.scheme in ("gptq", "awq"):
        return None
    rows = shape[0] if len(shape) > 3 else math.prod(shape[:-1])
    return part.size // rows if part.size % rows == 0 else None


def _judge(tensor: Tensor, part: StoredTensor, run: Run, row_bytes: int | None) -> Finding | None:
    if run.size < _SMALLEST_HOLE:
        return None
    if row_bytes and run.fill == 0 and (rows := _whole_rows(run, row_bytes)):
        total = part.size // row_bytes
        if _are_unused(tensor.name, rows, total):
            message = Message(
                "Its rows {first:,} to {last:,} are all zero, as those of padding and unused tokens often are.",
                first=rows[0],
                last=rows[-1],
            )
            return info(message, tensor.name)
        if run.size < _LARGE_BYTES and len(rows) <= total / 10:
            message = Message(
                "Its rows {first:,} to {last:,} are all zero. "
                "Unless the model was pruned or padded there, it is damaged: download it again.",
                first=rows[0],
                last=rows[-1],
            )
            return warning(message, tensor.name)
    if run.fill == 0 and not is_matrix(tensor) and "bias" in tensor.name.lower():
        message = Message(
            "{size} of it are zeros, from byte {offset:,} of {name}, and the rest is not. "
            "Unless that part was never trained, it is damaged: download it again.",
            size=format_bytes(run.size),
            offset=part.offset + run.start,
            name=part.file,
        )
        # Where the biases of query, key and value are stored as one, the key's third is often left at zero.
        is_middle_third = max(abs(part.size / 3 - bound) for bound in (run.start, run.size)) <= _ROW_SLACK_BYTES
        return (info if is_middle_third else warning)(message, tensor.name)
    message = Message(
        "It has a hole: {size} of {filler} from byte {offset:,} of {name}, as an interrupted download or copy leaves. "
        "Download or copy the file again.",
        size=format_bytes(run.size),
        filler=Message("0xFF bytes") if run.fill else Message("zeros"),
        offset=part.offset + run.start,
        name=part.file,
    )
    return error(message, tensor.name)


def _whole_rows(run: Run, row_bytes: int) -> range:
    """Empty unless the run starts and ends where rows do."""
    stop = run.start + run.size
    if max(-run.start % row_bytes, stop % row_bytes) > _ROW_SLACK_BYTES:
        return range(0)
    return range(-(-run.start // row_bytes), stop // row_bytes)


def _are_unused(name: str, rows: range, total: int) -> bool:
    """A few dead neurons, or tokens that were never trained. Reserved tokens and padding lie at a table's ends."""
    if not _VOCABULARY_TABLE.search(name):
        return len(rows) <= min(_FEW_ROWS, total / 100)
    at_an_end = rows.stop <= _RESERVED_ROWS / 2 or rows.start >= total - max(_RESERVED_ROWS, total / 20)
    if rows.stop == total and at_an_end:
        return len(rows) <= total / 2
    return len(rows) <= (max(1, total / 20) if at_an_end else _FEW_ROWS)
