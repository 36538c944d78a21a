"""A GGUF file's tokenizer, which is llama.cpp's vocabulary: the one that the chat engine counts with."""

import re
from collections.abc import Iterable
from pathlib import Path

from workbench.llama.model import Model
from workbench.prompts.markers import BREAK, without_breaks
from workbench.prompts.tokenizers.contract import Facts, Piece, Span
from workbench.prompts.tokenizers.pieces import align


class GgufTokenizer:
    """llama.cpp aborts the process on some files and texts, so open this through `Isolated`."""

    def __init__(self, path: Path) -> None:
        self._model = model = Model(path, vocabulary_only=True)
        named = {"bos_token": model.bos_id, "eos_token": model.eos_id}
        self.facts = Facts(
            model.bos_id,
            model.adds_bos,
            model.chat_template,
            {name: model.token_text(token) for name, token in named.items() if token is not None},
            frozenset(filter(model.is_control, range(model.vocabulary_size))),
            model.trained_context or None,
            model.markers,
        )

    def encode(self, text: str, *, add_special: bool = False) -> list[int]:
        return self._model.encode(text, add_special=True) if add_special else encode_prompt(self._model, text)

    def offsets(self, text: str, *, add_special: bool = False) -> list[Span | None]:
        ids = self.encode(text, add_special=add_special)
        pieces = {token: self._model.piece(token) for token in set(ids)}
        added = int(add_special and self._model.adds_bos and bool(ids))
        return [*[None] * added, *align(without_breaks(text), (pieces[token] for token in ids[added:]))]

    def describe(self, ids: Iterable[int]) -> list[Piece]:
        return [Piece(self._model.token_text(token), self._model.piece(token)) for token in ids]


def encode_prompt(model: Model, text: str) -> list[int]:
    """llama.cpp cuts a text at its markers and encodes each part alone. A part with a break is plain text."""
    if BREAK not in text:
        return model.encode(text)
    longest_first = sorted((marker for marker in model.markers if marker in text), key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})", text)
    ids, unbroken = [], ""
    for part in parts:
        if BREAK in part:
            ids += model.encode(unbroken) + model.encode(without_breaks(part), parse_special=False)
            unbroken = ""
        else:
            unbroken += part
    return ids + model.encode(unbroken)
