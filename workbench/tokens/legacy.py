"""Tokenizers that come without a tokenizer.json, which only transformers can put together."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, import_extra
from workbench.models.config import ConfigFiles
from workbench.models.files import list_folder
from workbench.prompts.tokenizers.contract import Facts, Piece, Span, Tokenizer
from workbench.prompts.tokenizers.folder import FolderTokenizer
from workbench.prompts.tokenizers.pieces import align


def open_with_transformers(folder: Path) -> Tokenizer:
    transformers = import_extra("transformers", "torch")
    try:
        loaded = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:  # each tokenizer class fails in its own way
        if "trust_remote_code" in str(error):
            raise WorkbenchError(
                "This tokenizer needs the model's own code, which is never run. Use a copy with a tokenizer.json."
            ) from error
        raise WorkbenchError(
            "transformers cannot open this tokenizer: {reason}. Use a copy with a tokenizer.json.",
            reason=" ".join(str(error).replace(str(folder), "").split())[:200],
        ) from error
    # With the wrong files, transformers builds a tokenizer of special tokens alone and says nothing.
    if len(loaded) <= len(loaded.all_special_ids) + len(loaded.get_added_vocab()) + 1:
        raise WorkbenchError("transformers found no vocabulary in these files. Use a copy with a tokenizer.json.")
    special = {name: value for name, value in loaded.special_tokens_map.items() if isinstance(value, str)}
    if backend := getattr(loaded, "backend_tokenizer", None):
        return FolderTokenizer(folder, backend, special)
    return _PythonTokenizer(loaded, folder, special)


class _PythonTokenizer:
    def __init__(self, loaded: Any, folder: Path, special: dict[str, str]) -> None:
        self._loaded = loaded
        adds_bos = self.encode("a", add_special=True)[:1] == [loaded.bos_token_id]
        control = frozenset(loaded.all_special_ids) - {loaded.unk_token_id}
        configs = ConfigFiles(list_folder(folder))
        self.facts = Facts(loaded.bos_token_id, adds_bos, configs.chat_template(), special, control, configs.context())

    def encode(self, text: str, *, add_special: bool = False) -> list[int]:
        return list(self._loaded.encode(text, add_special_tokens=add_special, verbose=False))

    def offsets(self, text: str, *, add_special: bool = False) -> list[Span | None]:
        return align(text, (piece.data for piece in self.describe(self.encode(text, add_special=add_special))))

    def describe(self, ids: Iterable[int]) -> list[Piece]:
        spellings = self._loaded.convert_ids_to_tokens(list(ids))
        return [Piece(spelling, spelling.replace("▁", " ").encode()) for spelling in spellings]
