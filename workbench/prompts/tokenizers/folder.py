"""A Hugging Face tokenizer, read from its tokenizer.json with no help from transformers."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import tokenizers

from workbench.errors import WorkbenchError
from workbench.models.config import ConfigFiles
from workbench.models.files import list_folder
from workbench.prompts.markers import BREAK, MARKER_LIKE
from workbench.prompts.tokenizers.contract import Facts, Piece, Span
from workbench.prompts.tokenizers.pieces import Spelling

_CHUNK = 16_384
_BATCH = 64
_AROUND_CUT = 128
_CUT = re.compile(r"(?<=\w)(?= \w)|(?<=\S\n)(?=\w)|(?<=\w)(?=[。，])")


class FolderTokenizer:
    """`path` is a folder or a tokenizer.json. The attributes and methods match `workbench.llama.model.Model`'s."""

    def __init__(
        self, path: Path, backend: tokenizers.Tokenizer | None = None, special_tokens: dict[str, str] | None = None
    ) -> None:
        self.folder = path if path.is_dir() else path.parent
        self._configs = ConfigFiles(list_folder(self.folder))
        self._backend = backend = backend or _load(path / "tokenizer.json" if path.is_dir() else path)
        # Embedding models ship with both set, which would give every text the same count.
        backend.no_truncation()
        backend.no_padding()
        self._added = backend.get_added_tokens_decoder()
        self.markers = frozenset(
            added.content for added in self._added.values() if added.special or MARKER_LIKE.fullmatch(added.content)
        )
        # Markers are looked for before a text is normalized, so this is the moment to take the breaks out of typed
        # ones. A tokenizer that looks afterwards keeps them, as a few more tokens of text.
        if not any(added.normalized and added.content in self.markers for added in self._added.values()):
            steps = [tokenizers.normalizers.Replace(BREAK, ""), *filter(None, [backend.normalizer])]
            backend.normalizer = tokenizers.normalizers.Sequence(steps)
        self._spelling = Spelling(json.loads(backend.decoder.__getstate__()) if backend.decoder else None)
        self.special_tokens = special_tokens or self._configs.special_tokens()
        self.chat_template = self._configs.chat_template()
        self.bos_id = self.token_id(self.special_tokens.get("bos_token", ""))
        self.eos_id = self.token_id(self.special_tokens.get("eos_token", ""))
        probe = backend.encode("a")
        added = [
            token if sequence is None else None for token, sequence in zip(probe.ids, probe.sequence_ids, strict=True)
        ]
        self._before: list[int] = probe.ids[: added.index(None)] if None in added else probe.ids
        self._after: list[int] = [token for token in added[len(self._before) :] if token is not None]
        self.adds_bos = self.bos_id is not None and self._before[:1] == [self.bos_id]

    @cached_property
    def facts(self) -> Facts:
        unknown = self.special_tokens.get("unk_token")
        in_use = (self.special_tokens.get("bos_token"), self.special_tokens.get("eos_token"))
        control = frozenset(
            token
            for token, added in self._added.items()
            if added.special and (added.content != unknown or unknown in in_use)
        )
        context = self._configs.context()
        return Facts(
            self.bos_id, self.adds_bos, self.chat_template, self.special_tokens, control, context, self.markers
        )

    @property
    def vocabulary_size(self) -> int:
        return int(self._backend.get_vocab_size())

    @cached_property
    def end_ids(self) -> frozenset[int]:
        """Every id that ends generation; chat models often list several in generation_config.json."""
        listed = self._configs.json("generation_config.json").get("eos_token_id")
        ids = [self.eos_id, *(listed if isinstance(listed, list) else [listed])]
        return frozenset(token for token in ids if isinstance(token, int))

    def encode(self, text: str, *, add_special: bool = False) -> list[int]:
        ids = list(self._before) if add_special else []
        chunks = (chunk for _, chunk in self._chunks(text))
        while batch := list(islice(chunks, _BATCH)):
            # This form skips the offsets, releases the GIL and uses every core.
            for encoding in self._backend.encode_batch_fast(batch, add_special_tokens=False):
                ids += encoding.ids
        return ids + self._after if add_special else ids

    def offsets(self, text: str, *, add_special: bool = False) -> list[Span | None]:
        breaks = [found.end() for found in re.finditer(BREAK, text)]

        def shown(place: int) -> int:
            return place - len(BREAK) * bisect_right(breaks, place)

        spans: list[Span | None] = []
        for base, chunk in self._chunks(text):
            encoding = self._backend.encode(chunk, add_special_tokens=False)
            spans += [(shown(base + start), shown(base + end)) for start, end in encoding.offsets]
        return [*(None for _ in self._before), *spans, *(None for _ in self._after)] if add_special else spans

    def describe(self, ids: Iterable[int]) -> list[Piece]:
        return [Piece(self.token_text(token), self.piece(token)) for token in ids]

    def piece(self, token: int, *, special: bool = True) -> bytes:
        """The bytes that a token stands for, its leading space kept. With `special` off, control tokens give none.

        An id past the vocabulary, as a model's padded output layer can give, has no bytes.
        """
        if added := self._added.get(token):
            return added.content.encode() if special or not added.special else b""
        spelled = self.token_text(token)
        return self._spelling.to_bytes(spelled) if spelled else b""

    def token_text(self, token: int) -> str:
        return self._backend.id_to_token(token) or ""

    def token_id(self, spelling: str) -> int | None:
        return self._backend.token_to_id(spelling) if spelling else None

    def is_control(self, token: int) -> bool:
        return token in self._added and bool(self._added[token].special)

    def _chunks(self, text: str) -> Iterator[tuple[int, str]]:
        """The text in parts that encode as the whole does, since the library needs over 100 bytes per byte."""
        start = 0
        search_from = _CHUNK
        while cut := _CUT.search(text, search_from):
            if self._splits_at(text, cut.start()):
                yield start, text[start : cut.start()]
                start = cut.start()
            search_from = cut.start() + _CHUNK
        yield start, text[start:]

    def _splits_at(self, text: str, cut: int) -> bool:
        """Whether the tokenizer ends a word here by itself, and treats what follows the same as a text's start."""
        left, right = text[cut - _AROUND_CUT : cut], text[cut : cut + _AROUND_CUT]
        joined = self._backend.encode(left + right, add_special_tokens=False)
        first, second = (self._backend.encode(side, add_special_tokens=False).ids for side in (left, right))
        if not (first and second) or joined.ids != first + second:
            return False
        return bool(joined.word_ids[len(first) - 1] != joined.word_ids[len(first)])


def _load(path: Path) -> tokenizers.Tokenizer:
    if not path.is_file():
        raise WorkbenchError("{name} holds no tokenizer.json. Name the folder that does.", name=path.parent.name)
    try:
        return tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # the library raises nothing narrower
        raise WorkbenchError(
            "{name} is not a readable tokenizer: {reason}. Get a fresh copy of it.",
            name=path.name,
            reason=getattr(error, "strerror", None) or str(error)[:200],
        ) from error
