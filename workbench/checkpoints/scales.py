"""Checks the scales of quantized modules: that none is missing where its siblings have one, and that each is usable."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.checkpoints.roles import is_lone_scale, is_scale
from workbench.messages import Message
from workbench.models.dtypes import DTYPES
from workbench.models.findings import Finding, error, warning
from workbench.models.schemes.packing import floats
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Tensor

_NUMBER = re.compile(r"\d+")
_ZERO_POINT_OR_ORDER = ("zero_point", "g_idx")
# The tables that bitsandbytes' codes index, and the offsets of MLX's groups.
_LIKE_SCALES = ("quant_map", ".biases")
_CHUNK = 1 << 18
_ABSURD_SCALE = 1e20


def missing_scales(tensors: Sequence[Tensor], *, one_recipe: bool = True) -> Iterator[Finding]:
    """For the companions that a module can be decoded without, so that only its siblings show that one is missing.

    `one_recipe` is false where the config quantizes some modules differently from others.
    """
    held: dict[str, set[str]] = defaultdict(set)  # for each module, the last names of its companions
    weights: dict[str, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        module, _, suffix = tensor.name.rpartition(".")
        if not tensor.scheme and is_lone_scale(tensor.name):
            held[module].add(suffix)
            continue
        weights[module].append(tensor)
        for part in tensor.parts[1:]:
            if is_scale(part.name) or part.name.endswith(_ZERO_POINT_OR_ORDER):
                held[module].add(part.name.removeprefix(f"{module}."))
    if not held:
        return
    # The cache's scales belong to an attention block, which has no weight of its own.
    blocks = {module.rpartition(".")[0] for module in weights}
    same_place, same_type = defaultdict(list), defaultdict(list)
    for module in sorted({*weights, *held, *blocks}):
        own = [tensor for tensor in weights.get(module, ()) if not tensor.name.endswith("bias")]
        if all(tensor.decoder for tensor in own):  # any other has been reported
            types = frozenset(tensor.type for tensor in own)
            same_place[_NUMBER.sub("#", module), types].append(module)
            if one_recipe and len(own) == 1 and own[0].scheme not in ("", "ggml"):
                same_type[types].append(module)

    reported = set()
    for groups, are_alike in ((same_place, True), (same_type, False)):
        for siblings in groups.values():
            for module, suffix, having in _gaps(siblings, held):
                is_usual = having >= len(siblings) / 2
                # Between unlike modules, only what the quantizer gives to every weight counts.
                expected = are_alike or (is_usual and suffix.startswith(("input_", "weight_", "activation_", "g_idx")))
                if expected and (module, suffix) not in reported:
                    reported.add((module, suffix))
                    message = Message(
                        "Its companion {companion} is missing, while {having:,} of the {count:,} modules like it "
                        "have one. Loaders may run it with a wrong value: get all the files, or quantize again.",
                        companion=f"{module}.{suffix}",
                        having=having,
                        count=len(siblings),
                    )
                    name = next((tensor.name for tensor in weights.get(module, ()) if tensor.scheme), module)
                    yield error(message, name) if one_recipe and is_usual else warning(message, name)


def _gaps(siblings: list[str], held: dict[str, set[str]]) -> Iterator[tuple[str, str, int]]:
    """Each module that lacks a companion, the companion, and how many of the siblings have it."""
    holders: dict[str, set[str]] = defaultdict(set)
    for module in siblings:
        for suffix in held.get(module, ()):
            holders[suffix].add(module)
    for suffix, having in sorted(holders.items()):
        yield from ((module, suffix, len(having)) for module in siblings if module not in having)


def unusable_scales(tensor: Tensor) -> Iterator[Finding]:
    """Looks at each scale as it is stored, since the scales of activations take no part in decoding the weight."""
    if tensor.scheme:
        parts = [part for part in tensor.parts[1:] if is_scale(part.name) or part.name.endswith(_LIKE_SCALES)]
    else:
        parts = [tensor.parts[0]] if is_lone_scale(tensor.name) else []
    for part in parts:
        if part.count and part.dtype in DTYPES and (problem := _problem(part, tensor)):
            yield error(problem, tensor.name)


def _problem(part: StoredTensor, tensor: Tensor) -> Message | None:
    zeros = not_finite = 0
    peak = 0.0
    for start in range(0, part.count, _CHUNK):
        with np.errstate(all="ignore"):
            values = floats(part, start, start + _CHUNK)
        zeros += int(np.count_nonzero(values == 0))
        not_finite += values.size - int(np.count_nonzero(np.isfinite(values)))
        peak = max(peak, float(values.max()), -float(values.min()))
    # One row or group of a weight can be empty. An activation, or a whole expert, cannot.
    covers_everything = not tensor.scheme or any(word in part.name for word in ("input_", "activation_", "global"))
    if not_finite:
        return Message(
            "NaN or infinity in {count:,} of its scales, in {part}. Check the source model, then quantize again.",
            count=not_finite,
            part=part.name,
        )
    if zeros == part.count or (zeros and (covers_everything or part.name.endswith("_scale_2"))):
        return Message(
            "Zero in {count:,} of the {total:,} scales in {part}, which wipes out what they scale. "
            "Download it again, or calibrate and quantize again.",
            count=zeros,
            total=part.count,
            part=part.name,
        )
    if peak > _ABSURD_SCALE:
        return Message(
            "{part} holds a scale of absurd magnitude, {peak:.3g}. Download or quantize it again.",
            part=part.name,
            peak=peak,
        )
    return None
