"""Reading the `tokenizer.txt` of an ax-llm package, in each of its three forms.

Four lines of numbers come first: 430 and the form; how many special, stop and prefix ids there are; those ids; and
how many tokens (and merges) follow, one to a line. How text is split, and the chat template, are not in the file:
see `axera_tokenizer_types`.
"""

import posixpath
from base64 import b64decode
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from typing import Literal

from workbench.errors import WorkbenchError
from workbench.models.config import text
from workbench.models.files import File, Listing, read_side_file
from workbench.models.formats.axera_folder import AxeraFolder
from workbench.models.formats.bad_files import HEAD_BYTES, refuse_impostor

Form = Literal["SentencePiece", "tiktoken", "BPE"]
_MAGIC = 430
_FORMS: dict[int, Form] = {0: "SentencePiece", 1: "tiktoken", 3: "BPE"}
_BASE64_MARK = b"b64:"
_UNKNOWN_KIND, _CONTROL_KIND, _USER_KIND = 2, 3, 4  # SentencePiece's numbers for kinds of pieces


@dataclass(frozen=True, kw_only=True)
class TokenizerFile:
    form: Form
    tokens: list[bytes]
    """In the order of their ids. Raw bytes in the tiktoken form, and otherwise as a tokenizer.json spells them."""
    special_ids: frozenset[int]
    """Tokens that are found in a text whole, before it is split."""
    stop_ids: frozenset[int]
    prefix_ids: tuple[int, ...]
    merges: tuple[tuple[str, str], ...] = ()
    """Only the BPE form lists them."""
    scores: tuple[float, ...] = ()
    """Only the SentencePiece form has them."""


def find_tokenizer_file(files: Listing, parts: AxeraFolder) -> str | None:
    """The file that the package's config names. Older configs name a server there, and then its name must tell."""
    if not parts.package:
        return None
    stated = text(parts.package, "url_tokenizer_model")
    for folder in (parts.directory, posixpath.dirname(parts.directory)):
        named = posixpath.normpath(posixpath.join(folder, stated))
        beside = (name for name in files if posixpath.dirname(name) == folder and is_tokenizer_name(name))
        found = [named] if named in files and named.lower().endswith(".txt") else list(beside)
        if len(found) == 1:
            return found[0]
    return None


def is_tokenizer_name(name: str) -> bool:
    return fnmatch(posixpath.basename(name).lower(), "*tokenizer*.txt") and not posixpath.basename(name).startswith(".")


def read_tokenizer_file(file: File) -> TokenizerFile:
    name, content = posixpath.basename(file.name), read_side_file(file)
    refuse_impostor(name, content[:HEAD_BYTES])
    lines = content.removeprefix(b"\xef\xbb\xbf").splitlines()
    try:
        magic, number = _numbers(lines[0])
        if magic == _MAGIC and number in _FORMS:
            return _read(_FORMS[number], lines)
    except (ValueError, IndexError) as error:
        raise _damaged(name) from error
    if magic != _MAGIC:
        raise _damaged(name)
    raise WorkbenchError(
        "{name} is of type {number}, and only 0 (SentencePiece), 1 (tiktoken) and 3 (BPE) are read. "
        "Name the original model in the tokenizer setting (WORKBENCH_TOKENIZER).",
        flags="--tokenizer",
        name=name,
        number=number,
    )


def _read(form: Form, lines: list[bytes]) -> TokenizerFile:
    """Raises ValueError or IndexError for anything out of place."""
    (specials, stops, prefixes), ids, (size, *merge_count) = map(_numbers, lines[1:4])
    body = list(filter(None, map(bytes.strip, lines[4:])))
    # Axera's exporter counts one token more than it writes for Gemma 3.
    lacking = size + sum(merge_count) - len(body)
    if len(ids) != specials + stops + prefixes or size < 1 or lacking not in (0, form == "SentencePiece"):
        raise ValueError("the counts do not match the lines")
    file = TokenizerFile(
        form=form,
        tokens=[],
        special_ids=frozenset(token for token in ids[:specials] if 0 <= token < size - lacking),
        stop_ids=frozenset(ids[specials : specials + stops]),
        prefix_ids=tuple(ids[specials + stops :]),
    )
    if not all(0 <= token < size - lacking for token in (*file.stop_ids, *file.prefix_ids)):
        raise ValueError("an id is outside the vocabulary")
    if form == "BPE":
        return _with_bpe(file, body[:size], body[size:])
    if form == "SentencePiece":
        return _with_pieces(file, body)
    return replace(file, tokens=[b64decode(line, validate=True) for line in body])


def _with_bpe(file: TokenizerFile, tokens: list[bytes], merge_lines: list[bytes]) -> TokenizerFile:
    in_base64 = tokens[0].startswith(_BASE64_MARK)

    def spelling(word: bytes) -> str:
        return (b64decode(word.removeprefix(_BASE64_MARK), validate=True) if in_base64 else word).decode()

    if merge_lines[0].startswith(b"#version"):  # the heading of merges.txt, which is copied with the rest
        merge_lines = merge_lines[1:]
    merges = tuple((spelling(left), spelling(right)) for left, right in map(bytes.split, merge_lines))
    return replace(file, tokens=[spelling(token).encode() for token in tokens], merges=merges)


def _with_pieces(file: TokenizerFile, lines: list[bytes]) -> TokenizerFile:
    tokens, scores, whole = [], [], set(file.special_ids)
    for token, (piece, score, kind) in enumerate(map(bytes.split, lines)):
        tokens.append(b64decode(piece, validate=True).decode().replace(" ", "▁").encode())
        scores.append(float(score))
        if int(kind) in (_UNKNOWN_KIND, _CONTROL_KIND, _USER_KIND):
            whole.add(token)
    return replace(file, tokens=tokens, scores=tuple(scores), special_ids=frozenset(whole))


def _numbers(line: bytes) -> list[int]:
    return [int(word) for word in line.split()]


def _damaged(name: str) -> WorkbenchError:
    return WorkbenchError(
        "{name} is cut short, or is not an ax-llm tokenizer. "
        "Download it again, or name the original model in the tokenizer setting (WORKBENCH_TOKENIZER).",
        flags="--tokenizer",
        name=name,
    )
