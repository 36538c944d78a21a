"""Reads GGUF headers, split files included. Long arrays such as the vocabulary are stepped over, not decoded."""

import math
import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.models.file_names import SPLIT, split_parts
from workbench.models.files import File, Listing, LocalFile, list_folder
from workbench.models.findings import Finding, error, raise_first_error
from workbench.models.formats.bad_files import cut_header, is_gguf, refuse_impostor
from workbench.models.formats.ggml_types import block_of, type_name
from workbench.models.stored import ABSURD, Container, StoredTensor, absurd_header, check_truncation, header_over_limit
from workbench.settings import LOCAL_LIMITS

MAX_KEYS = 65_536
MAX_TENSORS = 500_000

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_WHOLE_ARRAY = 1024  # per-layer arrays are shorter than this, and vocabularies longer
_PREVIEW = 8
_MAX_RANK = 4
_SMALLEST_RECORD, _SMALLEST_PAIR = 24, 13  # bytes


@dataclass(frozen=True)
class LongArray:
    """Stands in the metadata for an array that was stepped over."""

    count: int
    first: list[Any]

    def __len__(self) -> int:
        return self.count

    def __str__(self) -> str:
        return f"[{', '.join(map(repr, self.first))}, …] × {self.count:,}"


def open_gguf(path: Path, max_header_bytes: int = LOCAL_LIMITS.header_bytes) -> Container:
    """The metadata and stored tensors of a file, or of the split that it is a part of. Raises if anything is wrong."""
    listing = list_folder(path.parent) if SPLIT.fullmatch(path.name) else {}
    container = read_set({**listing, path.name: LocalFile(path)}, path.name, max_header_bytes)
    raise_first_error(container.findings)
    return container


def read_set(listing: Listing, name: str, max_header_bytes: int) -> Container:
    """Read `name` and the other parts of its split."""
    whole, names = Container(), split_parts(name)
    present = [listing[part] for part in names if part in listing]
    with ThreadPoolExecutor(8) as pool:  # on the hub, each header is a few round trips
        for part in pool.map(lambda file: read_header(file, max_header_bytes), present):
            whole.merge(part)
    for missing in (part for part in names if part not in listing):
        message = Message("The part {name} of this split GGUF is missing. Put all the parts together.", name=missing)
        whole.findings.append(error(message))
    if len(present) == len(names):
        parts, tensors = whole.metadata.get("split.count"), whole.metadata.get("split.tensors.count")
        if isinstance(parts, int) and parts > len(names):
            message = Message(
                "{name} is one of {count} parts, and the others are missing. "
                "Put them together under their original names (-00001-of-...).",
                name=listing[name].name,
                count=parts,
            )
            whole.findings.append(error(message))
        elif parts and isinstance(tensors, int) and tensors != len(whole.tensors):
            message = Message(
                "The parts hold {found:,} tensors and should hold {count:,}. Download them all from one release.",
                found=len(whole.tensors),
                count=tensors,
            )
            whole.findings.append(error(message))
    return whole


def read_header(file: File, max_header_bytes: int) -> Container:
    cursor = _Cursor(file, max_header_bytes)
    tensor_count, key_count = _read_counts(cursor)
    container = Container(file_sizes={file.name: cursor.size})
    for _ in range(key_count):
        key = cursor.string()
        if key in container.metadata:
            message = Message(
                "The key {key} is a duplicate, which llama.cpp refuses. Convert the model again.", key=key
            )
            container.findings.append(error(message))
        container.metadata[key] = cursor.value(cursor.number("I"))
    records = [_read_record(cursor) for _ in range(tensor_count)]

    alignment = container.metadata.get("general.alignment", 32)
    if type(alignment) is not int or not 0 < alignment < 1 << 32 or alignment & (alignment - 1):
        raise absurd_header(file.name)
    start, path = _padded(cursor.position, alignment), file.path
    tensors = [
        StoredTensor(name, dtype, shape, file.name, path, start + offset, 0) for name, dtype, shape, offset in records
    ]
    container.findings += _measure(tensors, start, alignment, cursor.size)
    container.findings += check_truncation(tensors, cursor.size)
    for tensor in tensors:
        container.add(tensor)
    return container


def _read_counts(cursor: "_Cursor") -> tuple[int, int]:
    name = cursor.file.name
    refuse_impostor(name, start := bytes(cursor.data))
    if not is_gguf(start):
        if b"GGUF".startswith(cursor.data):
            raise cut_header(name, cursor.size)
        raise WorkbenchError("{name} is not a GGUF file: it does not start with 'GGUF'. Give a GGUF model.", name=name)
    cursor.skip(4)
    version = cursor.number("I")
    if version and not version & 0xFFFF:
        raise WorkbenchError("{name} is a big-endian GGUF, made for another kind of CPU. Get the usual one.", name=name)
    if version not in (2, 3):
        raise WorkbenchError(
            "{name} is GGUF version {version}; only 2 and 3 are read. Convert the model again.",
            name=name,
            version=version,
        )
    tensor_count, key_count = cursor.number("Q"), cursor.number("Q")
    if tensor_count > MAX_TENSORS or key_count > MAX_KEYS:
        if tensor_count * _SMALLEST_RECORD + key_count * _SMALLEST_PAIR > cursor.size:
            raise absurd_header(name)
        raise LimitError(
            "{name} has {tensors:,} tensors and {keys:,} metadata keys, past the workbench's limit of "
            "{most_tensors:,} and {most_keys:,}. The file may be sound: open it with llama.cpp's own tools.",
            name=name,
            tensors=tensor_count,
            keys=key_count,
            most_tensors=MAX_TENSORS,
            most_keys=MAX_KEYS,
        )
    return tensor_count, key_count


def _read_record(cursor: "_Cursor") -> tuple[str, str, tuple[int, ...], int]:
    name, rank = cursor.string(), cursor.number("I")
    if rank > _MAX_RANK:
        raise absurd_header(cursor.file.name)
    *dimensions, type_id, offset = cursor.unpack(f"<{rank}QIQ")
    if offset >= ABSURD or math.prod(filter(None, dimensions)) >= ABSURD:
        raise absurd_header(cursor.file.name)
    return name, type_name(type_id), tuple(reversed(dimensions)), offset


def _measure(tensors: Sequence[StoredTensor], start: int, alignment: int, file_size: int) -> Iterator[Finding]:
    """Fill in each size, and check that each tensor starts where the one before it ends."""
    expected = start
    for tensor, following in zip(tensors, [*tensors[1:], None], strict=False):
        if block := block_of(tensor.dtype):
            tensor.size = tensor.count // block[0] * block[1]
            if (tensor.shape or (1,))[-1] % block[0]:
                tensor.intact = False
                message = Message(
                    "Its rows are not whole blocks of {block} values, as {type} needs. Convert the model again.",
                    block=block[0],
                    type=tensor.dtype,
                )
                yield error(message, tensor.name)
        else:
            tensor.size = max(1, (following.offset if following else file_size) - tensor.offset)
        if tensor.offset != expected:
            tensor.intact = False
            message = Message(
                "Its offset is {offset:,} and should be {expected:,}. Convert the model again.",
                offset=tensor.offset - start,
                expected=expected - start,
            )
            yield error(message, tensor.name)
        expected += _padded(tensor.size, alignment)


def _padded(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


class _Cursor:
    """Walks the header, fetching more as it goes. Every length is checked before anything is fetched for it."""

    def __init__(self, file: File, limit: int) -> None:
        self.file, self._limit, self.position = file, limit, 0
        start, self.size = file.read(0, min(1 << 18, limit))
        self.data = bytearray(start)  # it grows in place, so a header of megabytes is not held twice

    def require(self, length: int) -> None:
        end = self.position + length
        if end <= len(self.data):
            return
        if end > self._limit:
            raise header_over_limit(self.file.name, end, self.size, self._limit)
        if end <= self.size:
            have = len(self.data)
            self.data += self.file.read(have, min(max(end, have + min(have, 1 << 24)), self._limit) - have)[0]
        if end > len(self.data):
            raise cut_header(self.file.name, self.size)

    def skip(self, length: int) -> None:
        self.require(length)
        self.position += length

    def unpack(self, layout: str) -> tuple[Any, ...]:
        start = self.position
        self.skip(struct.calcsize(layout))
        return struct.unpack_from(layout, self.data, start)

    def number(self, code: str) -> Any:
        return self.unpack(f"<{code}")[0]

    def string(self) -> str:
        length = self.number("Q")
        self.skip(length)
        return self.data[self.position - length : self.position].decode(errors="replace")

    def value(self, kind: int, nested: bool = False) -> Any:
        if kind in _SCALARS:
            return self.number(_SCALARS[kind])
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            raise absurd_header(self.file.name)
        if nested:
            raise WorkbenchError(
                "The metadata of {name} holds an array of arrays, which neither the workbench nor llama.cpp reads. "
                "Convert the model again.",
                name=self.file.name,
            )
        kind, count = self.unpack("<IQ")
        width = struct.calcsize(_SCALARS.get(kind, "Q"))
        self.require(count * width)
        items = [self.value(kind, nested=True) for _ in range(count if count <= _WHOLE_ARRAY else _PREVIEW)]
        if len(items) == count:
            return items
        if kind == _STRING:
            self._skip_strings(count - len(items))
        else:
            self.skip((count - len(items)) * width)
        return LongArray(count, items)

    def _skip_strings(self, count: int) -> None:
        """The loop that opening a GGUF spends its time in, so bounds are checked only when a read fails."""
        length_at, data, position = struct.Struct("<Q").unpack_from, self.data, self.position
        for _ in range(count):
            try:
                position += length_at(data, position)[0] + 8
            except (struct.error, OverflowError):
                self.require(position + 8 - self.position)
                position += length_at(data, position)[0] + 8
        self.skip(position - self.position)
