"""Server logs: lines are freed of colour and container wrapping, then offered to each server's parser."""

import re
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Protocol

import msgspec

from workbench.messages import Message
from workbench.traces.readers import llama_server, sglang, trtllm, vllm
from workbench.traces.readers.context import Reading
from workbench.traces.readers.servers import Log, server_of
from workbench.traces.recorder import Recorder
from workbench.traces.sources import CHUNK_BYTES, Source
from workbench.traces.trace import Lane


class LineParser(Protocol):
    def feed(self, line: str) -> None:
        """Record a line that holds one of the format's marks, or raise ValueError or LookupError."""

    def close(self) -> None: ...


# Format: the marks of its lines, and its parser, of which each server in the log gets one.
PARSERS: dict[str, tuple[tuple[str, ...], Callable[[Log, Lane], LineParser]]] = {
    "vllm-log": (vllm.MARKS, vllm.Parser),
    "sglang-log": (sglang.MARKS, sglang.Parser),
    "tensorrt-llm": (trtllm.MARKS, trtllm.Parser),
    "llama-server-log": (llama_server.MARKS, llama_server.Parser),
}

_COLOUR = re.compile(r"(?:\x1b|\\u001[bB]|#033)\[[0-9;?]*[A-Za-z]")
_INVISIBLE = re.compile("[\u00ad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_SPACES = re.compile("  +")
# Ray's words, then syslog's.
_FOLDED = re.compile(r"\[repeated (\d+)x across cluster\]|message repeated (\d+) times")
_NUMBER = re.compile(r"[\d. ]+")


class _DockerLine(msgspec.Struct):
    log: str


def recognises(head: bytes) -> bool:
    return head.count(b"\0") * 4 < len(head)


def read(source: Source, reading: Reading) -> None:
    logs: dict[str, Log] = {}
    parsers: dict[tuple[str, Lane], LineParser] = {}
    labels: set[str] = set()
    folded: Counter[str] = Counter()
    recent: deque[str] = deque(maxlen=8)
    for block in _blocks(source):
        unfinished = block[max(block.rfind("\n"), block.rfind("\r")) + 1 :]
        for format, whole, line in _marked_lines(block):
            if format not in logs:
                logs[format] = Log(reading.recorder(format, source), source)
            try:
                text = _unwrapped(line)
                server, label = server_of(text)
                if not server.host and len(whole) > len(line) + 1:
                    # Progress bars leave carriage returns, after which the container's name is not repeated.
                    first, label = server_of(whole)
                    server = Lane(first.host, server.process or first.process)
                if (format, server) not in parsers:
                    parsers[format, server] = PARSERS[format][1](logs[format], server)
                    labels.add(label)
                parsers[format, server].feed(_SPACES.sub(" ", text) if "  " in text else text)
                recent.append(line)
            except (ValueError, LookupError, OverflowError):
                if line == unfinished:
                    source.cut_off = True
                else:
                    logs[format].recorder.unreadable[source.name] += 1
            if "repeated " in line and _FOLDED.search(line):
                folded[format] += 1
        source.cut_off |= bool(unfinished.strip()) and any(_begins(line, unfinished) for line in recent)
    for parser in parsers.values():
        parser.close()
    for format, log in logs.items():
        if len(hosts := log.recorder.hosts(source)) == 1 and hosts <= labels:
            log.recorder.forget_host(source, *hosts)
        if folded[format]:
            _note_folding(log.recorder, source.name, folded[format])


def _note_folding(recorder: Recorder, name: str, count: int) -> None:
    recorder.note(
        Message(
            "Lines of {name} into which similar ones were folded (marked 'repeated'): {count:,}. Each is read once, "
            "and the others are lost. Ray keeps every line if RAY_DEDUP_LOGS is 0.",
            name=name,
            count=count,
        )
    )
    if recorder.fidelity == "exact":
        recorder.set_fidelity("sampled", Message("Folded lines hid some steps, so counts and sums are too low."))


def _blocks(source: Source) -> Iterator[str]:
    with source.open_text(newline="") as text:
        while block := text.read(CHUNK_BYTES):
            yield _with_plain_spaces(_COLOUR.sub("", block + text.readline(CHUNK_BYTES)))


def _with_plain_spaces(text: str) -> str:
    """A log that has been through a chat, a web page or a word processor has other spaces, and invisible marks."""
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).replace("\ufffd", " ")
    return text.replace("\t", " ")


def _marked_lines(block: str) -> Iterator[tuple[str, str, str]]:
    """For each line that holds a mark: its format, the line, and the part of it between carriage returns."""
    marks = [(mark, format) for format, (known, _) in PARSERS.items() for mark in known if mark in block]
    if not marks:
        return
    for whole in block.split("\n"):
        for line in whole.split("\r"):
            if format := next((format for mark, format in marks if mark in line), None):
                yield format, whole, line


def _unwrapped(line: str) -> str:
    """Docker's own log files keep each line in a JSON object."""
    if not line.startswith('{"log":'):
        return line
    return _with_plain_spaces(msgspec.json.decode(line, type=_DockerLine).log)


def _begins(line: str, fragment: str) -> bool:
    """Whether `fragment` is the first part of a line like this one, whatever its numbers."""
    line, fragment = _NUMBER.sub("0", line), _NUMBER.sub("0", fragment)
    return line != fragment and line.startswith(fragment)
