"""The bytes that a token stands for. Decoding ids one by one would lose split characters and leading spaces."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from workbench.prompts.tokenizers.contract import Span

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Byte-level vocabularies spell a printable byte as itself, and the others with the characters from U+0100 on.
_PRINTABLE = (*range(33, 127), *range(161, 173), *range(174, 256))
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + rank): byte for rank, byte in enumerate(byte for byte in range(256) if byte not in _PRINTABLE)
}
_SPELLING_OF = {byte: character for character, byte in _BYTE_OF.items()}


def spell_bytes(data: bytes) -> str:
    """As a byte-level vocabulary writes them."""
    return data.decode("latin-1").translate(_SPELLING_OF)


class Spelling:
    """Reads a vocabulary's spellings by the `decoder` section of its tokenizer.json."""

    def __init__(self, decoder: Mapping[str, Any] | None) -> None:
        self._steps = list(_flatten(decoder or {}))

    def to_bytes(self, token: str) -> bytes:
        for step in self._steps:
            match step.get("type"):
                case "ByteLevel" if all(character in _BYTE_OF for character in token):
                    return bytes(_BYTE_OF[character] for character in token)
                case "ByteFallback" if byte := _BYTE_TOKEN.fullmatch(token):
                    return bytes.fromhex(byte[1])
                case "Metaspace":
                    token = token.replace(step["replacement"], " ")
                case "Replace" if "String" in step["pattern"]:
                    token = token.replace(step["pattern"]["String"], step["content"])
                case "WordPiece":
                    token = token.removeprefix(step["prefix"]) if token.startswith(step["prefix"]) else f" {token}"
                case "BPEDecoder":
                    token = token.replace(step["suffix"], " ")
        return token.encode()


def _flatten(decoder: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    yield decoder
    for step in decoder.get("decoders", ()):
        yield from _flatten(step)


def align(text: str, pieces: Iterable[bytes]) -> list[Span | None]:
    """Character offsets for a tokenizer that reports none, found by laying its pieces along the text.

    A piece that is not at its place, such as an added space or a normalized letter, gets None.
    """
    source = text.encode()
    characters_started = [0, *accumulate(byte & 0xC0 != 0x80 for byte in source)]
    spans: list[Span | None] = []
    position, lost = 0, False
    for piece in pieces:
        if not source.startswith(piece, position):
            piece = piece.removeprefix(b" ")
        start = source.find(piece, position, position + len(piece) + (64 if lost else 1)) if piece else -1
        lost = start < 0 and (lost or bool(piece and position))
        if start < 0:
            spans.append(None)
            continue
        position = start + len(piece)
        spans.append((characters_started[start + 1] - 1, characters_started[position]))
    return spans
