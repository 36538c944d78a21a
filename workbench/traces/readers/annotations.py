"""The names that serving engines give their steps in a PyTorch profile."""

import re
from collections.abc import Callable
from math import nan
from typing import NamedTuple

from workbench.traces.table import DECODE, MIXED, OTHER, PREFILL, phase_of


class Shape(NamedTuple):
    """The columns of a step from `requests` on, after its phase."""

    phase: int
    requests: float
    prefill_requests: float
    decode_requests: float
    prefill_tokens: float = nan
    decode_tokens: float = nan


def _split(prefill: float, decode: float, prefill_tokens: float = nan, decode_tokens: float = nan) -> Shape:
    tokens = (prefill_tokens if prefill else 0), (decode_tokens if decode else 0)
    return Shape(phase_of(prefill, decode), prefill + decode, prefill, decode, *tokens)


def _pairs(text: str) -> dict[str, float]:
    return {key: float(value) for key, value in re.findall(r"(\w+)=(\d+)", text)}


def _vllm(match: re.Match[str]) -> Shape:
    return _split(*(float(match[group]) for group in (1, 3, 2, 4)))


def _sglang(match: re.Match[str]) -> Shape | None:
    mode, values = match[1], _pairs(match[2])
    size, tokens = values.get("bs", nan), values.get("toks", nan)
    if "DRAFT" in mode or mode == "IDLE":
        return None
    if mode == "MIXED":
        split = values.get("c", nan), values.get("g", nan)
        return Shape(MIXED, size, *split, values.get("c_sq", nan), values.get("g_sq", nan))
    if mode.endswith(("EXTEND", "PREFILL")):
        return Shape(PREFILL, size, size, 0, tokens, 0)
    if mode.endswith(("DECODE", "VERIFY")):
        return Shape(DECODE, size, 0, size, 0, values.get("toks", size if mode == "DECODE" else nan))
    return Shape(OTHER, size, 0, 0)


def _atom(match: re.Match[str]) -> Shape:
    size, tokens = float(match[2]), _pairs(match[3]).get("tok", nan)
    return _split(size, 0, tokens) if match[1] == "prefill" else _split(0, size, 0, tokens)


def _trtllm(match: re.Match[str]) -> Shape:
    counts = {kind: float(count) for count, kind in re.findall(r"(\d+) (\w+ \w+)", match[1])}
    return _split(counts.get("ctx reqs", 0), counts.get("gen reqs", 0), counts.get("ctx tokens", nan))


APPROXIMATE = "vllm-new-cached"

# One step can carry names of several families. The first family here that a file uses is the one counted.
FAMILIES: dict[str, tuple[re.Pattern[str], Callable[[re.Match[str]], Shape | None]]] = {
    "vllm": (re.compile(r"execute_(?:\d+_)?context_(\d+)\((?:sq)?(\d+)[^)]*\)_generation_(\d+)\((?:sq)?(\d+)"), _vllm),
    "sglang": (re.compile(r"step\[([A-Z_0-9]+)([^\]]*)\]"), _sglang),
    "atom": (re.compile(r"(prefill|decode)\[bs=(\d+)([^\]]*)\]"), _atom),
    "trtllm": (re.compile(r"\[Executor\] _forward_step \d+:(.{0,200} reqs.{0,200})"), _trtllm),
    APPROXIMATE: (
        re.compile(r"execute_new_(\d+)_cached_(\d+)"),
        lambda match: _split(float(match[1]), float(match[2])),
    ),
}
HINT = re.compile(rb'"(?:execute_|step\[|prefill\[|decode\[|\[Executor\] _forward_step)')


def parse_name(name: str) -> tuple[str, Shape] | None:
    """The name's family and the batch it describes."""
    for family, (pattern, parse) in FAMILIES.items():
        if (match := pattern.match(name)) and (shape := parse(match)):
            return family, shape
    return None
