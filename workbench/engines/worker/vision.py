"""What the scheduler needs of a back end that can see.

In a prompt, a picture is its family's markers around one or more tiles. Each row of a tile has a negative stand-in
for a token id, made from the picture's hash. So prefixes with pictures compare as any others do, and two pictures
of one size never pass for each other.
"""

import hashlib
import threading
import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from workbench.prompts.messages import Picture

if TYPE_CHECKING:
    from PIL.Image import Image

_ROW_BITS = 16


class Tile(ABC):
    """The part of a picture that is encoded in one go. It is fed whole."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.encoded = False

    @abstractmethod
    def encode(self) -> None:
        """Work on it for a moment. The scheduler calls this, between other work, until `encoded` is set."""

    def abandon(self) -> None:
        """Nobody wants it any more. A later `encode` starts again."""
        return


OwnTile = TypeVar("OwnTile", bound=Tile)


class Vision(ABC, Generic[OwnTile]):
    picture_limit: int | None = None
    """If set, a prompt's pictures must all lie within this many tokens of its start."""

    kept_pictures = 8
    """Tiles are kept, encoded, for this many of the latest pictures, and for longer while a request uses them."""

    def __init__(self) -> None:
        self._recent: OrderedDict[bytes, tuple[list[int], list[OwnTile]]] = OrderedDict()
        self._tiles: weakref.WeakValueDictionary[int, OwnTile] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    @abstractmethod
    def split(self, image: "Image") -> Sequence[Sequence[int] | OwnTile]:
        """An upright RGB picture as its markers' token ids and its tiles, in order. It runs beside the steps."""

    def read(self, picture: Picture) -> tuple[list[int], list[OwnTile]]:
        """The ids that stand for a picture. Its tiles can be fed for as long as the caller holds them."""
        from workbench.prompts.pictures import open_picture  # a model that gets no pictures does without Pillow

        digest = hashlib.sha256(picture.data).digest()
        with self._lock:
            read = self._recent.pop(digest, None) or self._numbered(self.split(open_picture(picture)), digest)
            self._recent[digest] = read
            if len(self._recent) > self.kept_pictures:
                self._recent.popitem(last=False)
        return read

    def _numbered(self, parts: Sequence[Sequence[int] | OwnTile], digest: bytes) -> tuple[list[int], list[OwnTile]]:
        ids: list[int] = []
        tiles: list[OwnTile] = []
        for part in parts:
            if isinstance(part, Sequence):
                ids += part
            else:
                key = int.from_bytes(hashlib.sha256(b"%d %s" % (len(tiles), digest)).digest()[:16])
                tiles.append(self._tiles.setdefault(key, part))
                ids += (-1 - (key << _ROW_BITS | row) for row in range(part.rows))
        return ids, tiles

    def parts_of(self, tokens: Sequence[int]) -> Iterator[tuple[int, Sequence[int] | OwnTile]]:
        """The runs of text and the tiles in `tokens`, each with where it starts."""
        start = 0
        while start < len(tokens):
            if tokens[start] < 0:
                tile = self._tiles[(-1 - tokens[start]) >> _ROW_BITS]
                yield start, tile
                start += tile.rows
            else:
                end = next((index for index in range(start, len(tokens)) if tokens[index] < 0), len(tokens))
                yield start, tokens[start:end]
                start = end
