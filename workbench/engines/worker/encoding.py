"""Encoding pictures' tiles a slice at a time, in turns with the other replies' steps."""

import time
from collections.abc import Iterable

from workbench.engines.worker.vision import Tile

# After each slice of encoding, the others get this long.
_OTHERS_SECONDS = 0.1


class TileQueue:
    def __init__(self) -> None:
        self._begun: Tile | None = None
        self._paused_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._paused_at >= _OTHERS_SECONDS

    def drop_unless_among(self, wanted: Iterable[Tile]) -> None:
        if self._begun and self._begun not in wanted:
            self._begun.abandon()
            self._begun = None

    def next_of(self, wanted: list[Tile]) -> Tile:
        """A back end encodes one tile at a time, so one that was begun is finished first."""
        self.drop_unless_among(wanted)
        return self._begun or wanted[0]

    def work_on(self, tile: Tile) -> None:
        self._begun = None
        tile.encode()
        self._begun, self._paused_at = None if tile.encoded else tile, time.monotonic()
