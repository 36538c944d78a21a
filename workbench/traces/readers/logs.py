"""Server logs: lines are freed of colour and container wrapping, then offered to each server's parser."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol

import msgspec

from workbench.traces.readers import llama_server, sglang, trtllm, vllm
from workbench.traces.readers.context import Reading
from workbench.traces.recorder import Recorder
from workbench.traces.sources import CHUNK_BYTES, Source


class LineParser(Protocol):
    def feed(self, line: str) -> None:
        """Record a line that holds one of the format's marks, or raise ValueError or LookupError."""

    def close(self) -> None: ...


# Format: the marks of its lines, and its parser, made from a recorder, the file and the container's name.
PARSERS: dict[str, tuple[tuple[str, ...], Callable[[Recorder, Source, str], LineParser]]] = {
    "vllm-log": (vllm.MARKS, vllm.Parser),
    "sglang-log": (sglang.MARKS, sglang.Parser),
    "tensorrt-llm": (trtllm.MARKS, trtllm.Parser),
    "llama-server-log": (llama_server.MARKS, llama_server.Parser),
}

_COLOUR = re.compile(r"(?:\x1b|\\u001[bB]|#033)\[[0-9;?]*[A-Za-z]")
# `docker compose logs` and `kubectl logs --prefix` interleave containers.
_CONTAINER = re.compile(r"\[pod/([\w.-]+)/[\w.-]+\] |([\w.-]+) +\| ")
_NUMBER = re.compile(r"[\d. ]+")


class _DockerLine(msgspec.Struct):
    log: str


def recognises(head: bytes) -> bool:
    return head.count(b"\0") * 4 < len(head)


def read(source: Source, reading: Reading) -> None:
    parsers: dict[tuple[str, str], LineParser] = {}
    recent: deque[str] = deque(maxlen=8)
    for block in _blocks(source):
        present = [(mark, format) for format, (marks, _) in PARSERS.items() for mark in marks if mark in block]
        *lines, unfinished = _COLOUR.sub("", block).split("\n") if present or block[-1] != "\n" else [""]
        for line in [*lines, unfinished]:
            if not (format := next((format for mark, format in present if mark in line), None)):
                continue
            match = _CONTAINER.match(line)
            container = (match[1] or match[2]) if match else ""
            if (format, container) not in parsers:
                parsers[format, container] = PARSERS[format][1](reading.recorder(format, source), source, container)
            try:
                parsers[format, container].feed(_unwrapped(line))
                recent.append(line)
            except (ValueError, LookupError, OverflowError):
                if line is unfinished:
                    source.cut_off = True
                else:
                    reading.recorders[format].unreadable[source.name] += 1
        source.cut_off |= bool(unfinished.strip()) and any(_begins(line, unfinished) for line in recent)
    for parser in parsers.values():
        parser.close()
    for format in {format for format, _ in parsers}:
        if sum(format == other for other, _ in parsers) == 1:
            reading.recorders[format].forget_host(source)


def _blocks(source: Source) -> Iterator[str]:
    with source.open_text() as text:
        while block := text.read(CHUNK_BYTES):
            yield block + text.readline(CHUNK_BYTES)


def _unwrapped(line: str) -> str:
    """Docker's own log files keep each line in a JSON object."""
    return msgspec.json.decode(line, type=_DockerLine).log if line.startswith('{"log":') else line


def _begins(line: str, fragment: str) -> bool:
    """Whether `fragment` is the first part of a line like this one, whatever its numbers."""
    line, fragment = _NUMBER.sub("0", line), _NUMBER.sub("0", fragment)
    return line != fragment and line.startswith(fragment)
