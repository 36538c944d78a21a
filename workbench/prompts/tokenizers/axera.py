"""An ax-llm package's `tokenizer.txt`, rebuilt as the Hugging Face tokenizer that it was exported from.

ax-llm itself encodes some files by longest match, which gives other ids than the model was trained on.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from workbench.errors import WorkbenchError
from workbench.models.config import Config, text
from workbench.models.files import LocalFile
from workbench.models.formats.axera_tokenizer import TokenizerFile, read_tokenizer_file
from workbench.models.formats.axera_tokenizer_types import TokenizerType, tokenizer_type
from workbench.prompts.tokenizers.folder import FolderTokenizer
from workbench.prompts.tokenizers.pieces import spell_bytes

# The file does not tell markers, which a reply must not show, from added words such as Gemma's "<table>".
_MARKER = re.compile(
    r"<\|.*>|<.*\|>|</?(s|img|image|bos|eos|pad|unk|mask|IMG_CONTEXT|global-img|row_\d+_col_\d+)>"
    r"|<(start|end)_of_\w+>|<\w*(soft_token|around_image)>"
)


class PackageTokenizer(FolderTokenizer):
    """`package` is the package's config.json."""

    def __init__(self, path: Path, package: Config) -> None:
        kind, self._file = tokenizer_type(package), read_tokenizer_file(LocalFile(path))
        spellings = spell_tokens(self._file)
        bos = spellings[self._file.prefix_ids[0]] if self._file.prefix_ids else kind.bos
        try:
            backend = _rebuild(self._file, spellings, kind, bos)
        except Exception as error:  # the library raises nothing narrower
            raise WorkbenchError(
                "{name} does not hold a {kind} tokenizer: {reason}. Correct tokenizer_type in config.json, or name "
                "the original model in the tokenizer setting (WORKBENCH_TOKENIZER).",
                flags="--tokenizer",
                name=path.name,
                kind=text(package, "tokenizer_type"),
                reason=str(error)[:200],
            ) from error
        super().__init__(path, backend, {"bos_token": bos})
        self.chat_template = kind.template
        self._stop_ids = self._file.stop_ids
        del self._file  # its lists are as large as the tokenizer

    @cached_property
    def end_ids(self) -> frozenset[int]:
        return self._stop_ids


def spell_tokens(file: TokenizerFile) -> list[str]:
    """Each token as a tokenizer.json spells it."""
    if file.form != "tiktoken":
        return [token.decode() for token in file.tokens]
    return [
        token.decode(errors="replace") if index in file.special_ids else spell_bytes(token)
        for index, token in enumerate(file.tokens)
    ]


def _rebuild(file: TokenizerFile, spellings: Sequence[str], kind: TokenizerType, bos: str) -> Tokenizer:
    vocabulary: dict[str, int] = {}
    for index, spelling in enumerate(spellings):
        # The exporter fills gaps with "<unk>", and may list a special token twice. Each id needs a name of its own.
        vocabulary[f"<|unused {index}|>" if spelling in vocabulary else spelling] = index
    is_byte_level = all(character in vocabulary for character in "ĠĊ") and "<0x0A>" not in vocabulary
    if is_byte_level != bool(kind.splits) or (file.form == "tiktoken" and not kind.splits):
        raise ValueError(f"its {file.form} tokens are spelled another way")
    merges = list(file.merges or _derive_merges(file, spellings, vocabulary))
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, byte_fallback=not kind.splits, ignore_merges=kind.takes_whole_words)
    )
    if kind.splits:
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in kind.splits]
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFC()] if kind.composes_accents else [])
        tokenizer.decoder = decoders.ByteLevel()
    else:
        leading = [normalizers.Prepend("▁")] if kind.leading_space else []
        tokenizer.normalizer = normalizers.Sequence([*leading, normalizers.Replace(" ", "▁")])
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    added = {spellings[index]: index in file.stop_ids for index in sorted(file.special_ids)}
    tokenizer.add_tokens(
        [
            AddedToken(spelling, normalized=False, special=stops or bool(_MARKER.fullmatch(spelling)))
            for spelling, stops in added.items()
            if kind.splits or "▁" not in spelling  # runs of spaces come from merges, and must be shown as spaces
        ]
    )
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing(f"{bos} $A", special_tokens=[(bos, vocabulary[bos])])
    return tokenizer


def _derive_merges(
    file: TokenizerFile, spellings: Sequence[str], vocabulary: Mapping[str, int]
) -> Iterator[tuple[str, str]]:
    """Two tokens merge if together they make a third: the earlier, the better that one's score, or the lower its id."""
    order: Sequence[int] = range(len(spellings))
    if file.scores:
        # Gemma gives all its runs of spaces one score, and takes the longest that fits.
        order = sorted(order, key=lambda index: (-file.scores[index], -len(spellings[index])))
    for index in order:
        word = spellings[index]
        if index not in file.special_ids or "▁" in word:
            for cut in range(len(word) - 1, 0, -1):
                if word[:cut] in vocabulary and word[cut:] in vocabulary:
                    yield word[:cut], word[cut:]
