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
        unfinished = block[max(block.rfind("\n"), block.rfind("\r")) + 1 :]
        for format, container, line in _marked_lines(block):
            if (format, container) not in parsers:
                parsers[format, container] = PARSERS[format][1](reading.recorder(format, source), source, container)
            try:
                parsers[format, container].feed(_unwrapped(line))
                recent.append(line)
            except (ValueError, LookupError, OverflowError):
                if line == unfinished:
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
    with source.open_text(newline="") as text:
        while block := text.read(CHUNK_BYTES):
            yield _COLOUR.sub("", block + text.readline(CHUNK_BYTES))


def _marked_lines(block: str) -> Iterator[tuple[str, str, str]]:
    """The format, container and text of each line that holds a mark."""
    marks = [(mark, format) for format, (known, _) in PARSERS.items() for mark in known if mark in block]
    if not marks:
        return
    for whole in block.split("\n"):
        # Progress bars leave carriage returns, after which the container's name is not repeated.
        for line in whole.split("\r"):
            if format := next((format for mark, format in marks if mark in line), None):
                match = _CONTAINER.match(whole)
                yield format, (match[1] or match[2]) if match else "", line


def _unwrapped(line: str) -> str:
    """Docker's own log files keep each line in a JSON object."""
    return msgspec.json.decode(line, type=_DockerLine).log if line.startswith('{"log":') else line


def _begins(line: str, fragment: str) -> bool:
    """Whether `fragment` is the first part of a line like this one, whatever its numbers."""
    line, fragment = _NUMBER.sub("0", line), _NUMBER.sub("0", fragment)
    return line != fragment and line.startswith(fragment)
