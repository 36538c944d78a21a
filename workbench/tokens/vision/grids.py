"""Two ways of dividing a picture that several families share: cells within a range of areas, and square tiles.

The arithmetic keeps the processors' order of operations, since a last bit can decide a row of cells.
"""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from workbench.errors import WorkbenchError
from workbench.tokens.vision.family import dig, first

_MAX_RATIO = 200
# Numbers of cells worth suggesting, from 28,672 down to 64: four to each halving.
_ROUND_COUNTS = [quarters << power for power in range(12, 3, -1) for quarters in (7, 6, 5, 4)]


def check_shape(family: str, width: int, height: int) -> None:
    if max(width, height) / min(width, height) > _MAX_RATIO:
        raise WorkbenchError(
            "{family} refuses {width}×{height}: one side is over 200 times the other. Crop or pad it.",
            family=family,
            width=width,
            height=height,
        )


def cells_within(
    width: int, height: int, cell: int, least: float, most: float, depth: int = 1, smallest: int = 0
) -> tuple[int, int]:
    """Columns and rows such that `depth` such pictures hold between `least` and `most` pixels."""
    columns, rows = max(smallest, round(width / cell)), max(smallest, round(height / cell))
    if depth * columns * rows * cell**2 > most:
        shrink = math.sqrt(depth * height * width / most)
        return max(1, math.floor(width / shrink / cell)), max(1, math.floor(height / shrink / cell))
    if depth * columns * rows * cell**2 < least:
        grow = math.sqrt(least / (depth * height * width))
        return math.ceil(width * grow / cell), math.ceil(height * grow / cell)
    return columns, rows


def cells_in_llama_cpp(width: int, height: int, cell: int, fewest: int, most: int) -> tuple[int, int]:
    """Between `fewest` and `most` cells. llama.cpp works in float32, which can give a square a row more or less."""
    from numpy import float32, sqrt

    columns, rows = max(1, round(width / cell)), max(1, round(height / cell))
    across, down, side = float32(width), float32(height), float32(cell)
    if columns * rows > most:
        shrink = sqrt(down * across / float32(most * cell**2))
        return max(1, math.floor(across / shrink / side)), max(1, math.floor(down / shrink / side))
    if columns * rows < fewest:
        grow = sqrt(float32(fewest * cell**2) / (down * across))
        return math.ceil(across * grow / side), math.ceil(down * grow / side)
    return columns, rows


def stated_areas(config: Mapping[str, Any]) -> tuple[Any, Any]:
    """`shortest_edge` and `longest_edge` hold areas here, not lengths."""
    return (
        first(config.get("min_pixels"), dig(config, "size", "shortest_edge"), dig(config, "size", "min_pixels")),
        first(config.get("max_pixels"), dig(config, "size", "longest_edge"), dig(config, "size", "max_pixels")),
    )


def smaller_areas(cell: int, least: int, most: int) -> Iterator[dict[str, Any]]:
    """Ever lower values of `max_pixels`, with `min_pixels` where it would be in the way."""
    for area in (count * cell**2 for count in _ROUND_COUNTS):
        if area < most:
            yield {"max_pixels": area} if area >= least else {"min_pixels": area, "max_pixels": area}


def nearest_tiling(width: int, height: int, tile: int, least: int, most: int) -> tuple[int, int]:
    """The grid nearest the picture's shape. Of two as near, the larger wins if the picture fills half of it."""
    best, nearest = (1, 1), math.inf
    for columns, rows in tilings(least, most):
        distance = abs(width / height - columns / rows)
        fills_half = width * height > 0.5 * tile**2 * columns * rows
        if distance < nearest or (distance == nearest and fills_half):
            best, nearest = (columns, rows), distance
    return best


@lru_cache(64)
def tilings(least: int, most: int) -> list[tuple[int, int]]:
    """Every grid of `least` to `most` tiles: fewest tiles first, then fewest columns."""
    counts = range(least, most + 1)
    return [(columns, tiles // columns) for tiles in counts for columns in range(1, tiles + 1) if tiles % columns == 0]
