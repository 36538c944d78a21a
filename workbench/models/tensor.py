"""A tensor as the model means it: its logical shape, the stored parts that hold it, and its values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.stored import StoredTensor

Floats = NDArray[np.float32]
Codes = NDArray[np.uint8]


class Decoder:
    """Turns a range of units (rows, groups or blocks) into values. A scheme overrides what it has."""

    unit = 1
    """Values in one unit."""
    chunk = 1 << 18
    """Values to decode at a time: few enough to stay in the CPU's cache."""
    code_count = 0
    first_code = 0
    """What people call code 0, such as -128."""
    impossible_code: int | None = None
    zeros_have_any_code = False
    """Whether a unit of zeros is stored as a scale of zero over codes that need not mean zero."""

    def values(self, start: int, stop: int, scales: Floats | None) -> Floats:
        """In row-major order, in any shape. The scales are passed in so that a scan can ask what others would give."""
        raise NotImplementedError

    def scales(self, start: int, stop: int) -> Floats | None:
        return None

    def codes(self, start: int, stop: int) -> Codes:
        """Each below `code_count`, in any order."""
        raise NotImplementedError

    def only_code(self, start: int, stop: int) -> bytes | None:
        """The code that fills these units, if they hold no other."""
        codes = self.codes(start, stop).ravel()
        return codes[:1].tobytes() if (codes == codes[0]).all() else None

    def check_data(self) -> Message | None:
        """A warning that needs the module's data, and so cannot come from the headers."""
        return None


@dataclass(slots=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...] | None
    """None where the format records none."""
    count: int
    """Parameters. Scales, zero points and the like are not among them."""
    parts: tuple[StoredTensor, ...]
    """The tensor that holds the codes, then its companions."""
    decoder: Decoder | None
    scheme: str = ""
    """Empty for a plain tensor."""
    transposed: bool = False
    """Whether the unquantized model swaps the last two dimensions."""

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def bits_per_weight(self) -> float | None:
        return 8 * self.size / self.count if self.count else None

    @property
    def is_weight(self) -> bool:
        """False for the integer and boolean buffers that some models store, such as position ids."""
        return bool(self.scheme) or self.parts[0].dtype.startswith(("F", "BF"))

    def values(self, start: int, stop: int) -> Floats:
        """A range of the values in row-major order."""
        decoder, stop = self._decoder(), min(stop, self.count)
        first, last = start // decoder.unit, -(-stop // decoder.unit)
        with np.errstate(all="ignore"):  # damaged files hold NaN and infinity, which scans report
            decoded = decoder.values(first, last, decoder.scales(first, last)).reshape(-1)
        return decoded[start - first * decoder.unit : stop - first * decoder.unit]

    def spans(self) -> Iterator[tuple[int, int]]:
        """Ranges of units that cover the tensor, each of about one chunk."""
        decoder = self._decoder()
        step, units = max(1, decoder.chunk // decoder.unit), -(-self.count // decoder.unit)
        return ((first, min(first + step, units)) for first in range(0, units, step))

    def chunks(self) -> Iterator[Floats]:
        unit = self._decoder().unit
        return (self.values(first * unit, last * unit) for first, last in self.spans())

    def array(self) -> Floats:
        """All the values as float32; flat when the shape is unknown."""
        chunks = self.chunks()
        whole, filled = np.empty(self.count, np.float32), 0
        for chunk in chunks:
            whole[filled : filled + chunk.size] = chunk
            filled += chunk.size
        return whole if self.shape is None else whole.reshape(self.shape)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "type": self.type,
            "shape": None if self.shape is None else list(self.shape),
            "parameters": self.count,
            "bytes": self.size,
            "bits_per_weight": self.bits_per_weight,
            "file": self.parts[0].file,
            "stored": [{"name": part.name, "dtype": part.dtype, "shape": list(part.shape)} for part in self.parts],
        }

    def _decoder(self) -> Decoder:
        if self.decoder is None:
            raise WorkbenchError(
                "{tensor} cannot be decoded: it is damaged, of an unknown type or past a limit. See the findings.",
                tensor=self.name,
            )
        return self.decoder


def format_shape(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape)) or "()"
