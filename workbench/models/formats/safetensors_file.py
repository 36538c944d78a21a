"""Reads safetensors headers: of one file, or of shards with or without their index.

The library's own reader is not used, since it stops at the first fault, names none, and cannot return FP8 to numpy.
"""

import json
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.models.dtypes import VALUE_BYTES
from workbench.models.file_names import INDEX_SUFFIX, SHARD, safetensors_sets
from workbench.models.files import File, Listing, LocalFile, list_folder, read_json
from workbench.models.findings import Finding, error, raise_first_error, warning
from workbench.models.formats.bad_files import (
    PICKLE_SUFFIXES,
    cut_header,
    is_safetensors,
    pickle_refusal,
    refuse_impostor,
)
from workbench.models.stored import (
    ABSURD,
    Container,
    StoredTensor,
    absurd_header,
    check_truncation,
    header_over_limit,
)
from workbench.settings import LOCAL_LIMITS

_FIRST_READ = 1 << 16
_MAX_RANK = 16


def open_safetensors(path: Path, max_header_bytes: int = LOCAL_LIMITS.header_bytes) -> dict[str, StoredTensor]:
    """The stored tensors of a file, or of a folder's model (sharded or not). Raises if anything is wrong."""
    if path.is_dir():
        listing = list_folder(path)
        if not (sets := safetensors_sets(list(listing))):
            if pickles := [name for name in listing if name.lower().endswith(PICKLE_SUFFIXES)]:
                raise pickle_refusal(pickles[0])
            raise WorkbenchError("{name} holds no safetensors file. Give the model's folder.", name=path.name)
        container = read_set(listing, sets[0], max_header_bytes)
    else:
        container = read_header(LocalFile(path), max_header_bytes)
    raise_first_error(container.findings)
    return container.tensors


def read_set(listing: Listing, name: str, max_header_bytes: int) -> Container:
    """Read `name` and the shards that go with it. Only files in the listing are opened, whatever an index says."""
    shard = SHARD.fullmatch(name)
    index = shard["stem"] + INDEX_SUFFIX if shard else name
    weight_map = _weight_map(listing[index]) if index.lower().endswith(INDEX_SUFFIX) and index in listing else {}
    if shard and name not in weight_map.values():
        weight_map, digits = {}, len(shard["number"])
        first = 0 if f"{shard['stem']}-{0:0{digits}}{name[shard.end('number') :]}" in listing else 1
        numbers = range(first, min(int(shard["count"]), 10_000) + 1)
        names = [f"{shard['stem']}-{number:0{digits}}{name[shard.end('number') :]}" for number in numbers]
        names = sorted({*names, name})
    else:
        names = sorted(set(weight_map.values())) or [name]

    whole, shards = Container(), {}
    present = [part for part in names if part in listing]
    with ThreadPoolExecutor(8) as pool:  # on the hub, each header is a round trip or two
        headers = pool.map(lambda shard: _read_shard(listing[shard], max_header_bytes), present)
        for home, part in zip(present, headers, strict=True):
            if isinstance(part, Container):
                shards[home] = part
            elif len(present) == 1 or isinstance(part, LimitError):
                raise part
            else:
                whole.findings.append(error(part.message))
    whole.findings += _drop_stale_copies(shards, weight_map)
    for container in shards.values():
        whole.merge(container)
    for missing in (part for part in names if part not in listing):
        message = Message("The shard {name} is missing. Put all the shards in one folder or upload.", name=missing)
        whole.findings.append(error(message))
    if not whole.file_sizes:
        raise_first_error(whole.findings)
    for tensor, home in weight_map.items():
        if home in shards and tensor not in shards[home].tensors:
            message = Message("The index places it in {name}, where it is missing. Download both again.", name=home)
            whole.findings.append(error(message, tensor))
    return whole


def _drop_stale_copies(shards: dict[str, Container], weight_map: dict[str, str]) -> Iterator[Finding]:
    """Where two shards hold a tensor, the index says which one counts. A patch is often published that way."""
    for shard, container in shards.items():
        for name in list(container.tensors):
            home = weight_map.get(name, shard)
            if home != shard and home in shards and name in shards[home].tensors:
                del container.tensors[name]
                message = Message(
                    "It is read from {home}, as the index says. {other} holds a stale copy, "
                    "which loaders that read every shard may take instead. Export the model again to remove it.",
                    home=home,
                    other=shard,
                )
                yield warning(message, name)


def read_header(file: File, max_header_bytes: int) -> Container:
    head, size = file.read(0, _FIRST_READ)
    refuse_impostor(file.name, head)
    length = _header_length(file.name, head, size, max_header_bytes)
    if 8 + length > len(head):
        head += file.read(len(head), 8 + length - len(head))[0]
    container, path = Container(file_sizes={file.name: size}), file.path
    try:
        # Pairs and not dicts, so that a repeated name is seen.
        for name, pairs in json.loads(head[8 : 8 + length].decode(), object_pairs_hook=tuple):
            if name == "__metadata__":
                container.metadata = {key: str(value) for key, value in pairs or ()}
            else:
                container.add(_tensor(name, dict(pairs), file.name, path, 8 + length))
    except (ValueError, TypeError, KeyError, RecursionError) as cause:
        raise WorkbenchError(
            "The header of {name} is not valid safetensors JSON, so the file is damaged. Download it again.",
            name=file.name,
        ) from cause
    tensors = sorted(container.tensors.values(), key=lambda tensor: (tensor.offset, tensor.size))
    container.findings += [*check_truncation(tensors, size), *_check_offsets(tensors, file.name, 8 + length, size)]
    return container


def _read_shard(file: File, max_header_bytes: int) -> Container | WorkbenchError:
    try:
        return read_header(file, max_header_bytes)
    except WorkbenchError as failure:
        return failure


def _weight_map(index: File) -> dict[str, str]:
    weight_map = read_json(index).get("weight_map")
    if not weight_map or not isinstance(weight_map, dict) or not all(isinstance(v, str) for v in weight_map.values()):
        raise WorkbenchError("{name} has no valid weight_map. Download it again.", name=index.name)
    return {tensor: home.removeprefix("./") for tensor, home in weight_map.items()}


def _header_length(name: str, head: bytes, size: int, limit: int) -> int:
    if size < 9 and (size < 4 or b"\0" in head):
        raise cut_header(name, size)
    if head[8:9] != b"{":
        raise WorkbenchError("{name} is neither a safetensors nor a GGUF file. Give a model's weights.", name=name)
    length = int.from_bytes(head[:8], "little")
    if length > size and 0 < int.from_bytes(head[:8], "big") <= size - 8:
        raise WorkbenchError("{name} is big-endian, which safetensors does not allow. Export it again.", name=name)
    if length > limit or not is_safetensors(head):
        raise header_over_limit(name, length, size, limit)
    if 8 + length > size:
        raise cut_header(name, size)
    return length


def _tensor(name: str, entry: dict[str, Any], file: str, path: Path | None, data_start: int) -> StoredTensor:
    dtype, shape, (begin, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
    if not isinstance(dtype, str) or not isinstance(shape, list):
        raise TypeError(name)
    (name + dtype).encode()  # JSON can spell half a surrogate pair, which is not text
    if len(shape) > _MAX_RANK:
        raise LimitError(
            "A tensor in {name} has {count:,} dimensions, past the workbench's limit of {limit}. "
            "Open it with the tool that wrote it.",
            name=file,
            count=len(shape),
            limit=_MAX_RANK,
        )
    if not all(type(number) is int and 0 <= number < ABSURD for number in (*shape, begin, end)):
        raise absurd_header(file)
    if math.prod(filter(None, shape)) >= ABSURD:
        raise absurd_header(file)
    return StoredTensor(name, dtype, tuple(shape), file, path, data_start + begin, max(0, end - begin))


def _check_offsets(tensors: Sequence[StoredTensor], name: str, start: int, size: int) -> Iterator[Finding]:
    """The tensors, in file order, must cover the data exactly."""
    end, previous = start, ""
    for tensor in tensors:
        if tensor.dtype in VALUE_BYTES and (needed := tensor.count * VALUE_BYTES[tensor.dtype]) != tensor.size:
            tensor.intact = False
            message = Message(
                "Its offsets span {size:,} bytes, but its shape and type need {needed:,}. Export the model again.",
                size=tensor.size,
                needed=needed,
            )
            yield error(message, tensor.name)
        if tensor.offset < end and tensor.size:
            message = Message("Its offsets overlap those of {other}. Export the model again.", other=previous)
            yield error(message, tensor.name)
        elif tensor.offset > end:
            message = Message(
                "Its offset leaves a gap of {gap:,} bytes before it, which loaders refuse. Export the model again.",
                gap=tensor.offset - end,
            )
            yield error(message, tensor.name)
        if tensor.offset + tensor.size > end:
            end, previous = tensor.offset + tensor.size, tensor.name
    if end < size:
        yield error(
            Message(
                "{name} has {extra:,} extra bytes after its last tensor, which loaders refuse. Download it again.",
                name=name,
                extra=size - end,
            )
        )
    if not tensors:
        yield warning(Message("{name} holds no tensors. Check that it is the right file.", name=name))
