"""What the names of files say: which belong to one model, and which are of a given type. No file is opened."""

import re
from collections.abc import Iterable, Sequence

SPLIT = re.compile(r"(?P<stem>.+)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE | re.ASCII)
SHARD = re.compile(r"(?P<stem>.+)-(?P<number>\d{1,6})-of-(?P<count>\d{1,6})\.safetensors", re.IGNORECASE | re.ASCII)
INDEX_SUFFIX = ".safetensors.index.json"
OWN_PROJECTOR_SUFFIX = ".mmproj.gguf"
WEIGHT_SUFFIXES = (".gguf", ".safetensors", INDEX_SUFFIX)

# The small files of a Hugging Face model that the workbench reads. Never code, and never pickles.
CONFIG_FILES = (
    "config.json",
    "generation_config.json",
    "dual_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)
# What transformers builds a tokenizer from when there is no tokenizer.json.
VOCABULARY_FILES = (
    "tokenizer.model",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "source.spm",
    "target.spm",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "added_tokens.json",
)
TOKENIZER_FILES = ("tokenizer.json", *VOCABULARY_FILES)
SIDE_FILES = (*CONFIG_FILES, *TOKENIZER_FILES)
# How a sentence-transformers model makes one vector of a text.
DENSE_FOLDERS = ("2_Dense", "3_Dense")
POOLING_FILES = (
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    *(f"{folder}/{name}" for folder in DENSE_FOLDERS for name in ("config.json", "model.safetensors")),
)


def split_parts(name: str) -> list[str]:
    """The names of all the parts of a GGUF, given any one; a file that is not split is its own only part."""
    split = SPLIT.fullmatch(name)
    if not split or not 1 <= int(split["number"]) <= int(split["count"]):
        return [name]
    numbers = range(1, int(split["count"]) + 1)
    return [f"{split['stem']}-{number:05}-of-{split['count']}{split['suffix']}" for number in numbers]


def own_projector(name: str) -> str:
    """What the workbench calls the projector that it puts beside a GGUF. Models with other names do not take it."""
    split = SPLIT.fullmatch(name)
    return (split["stem"] if split else re.sub(r"(?i)\.gguf$", "", name)) + OWN_PROJECTOR_SUFFIX


def gguf_sets(names: Iterable[str]) -> list[str]:
    """One name for each GGUF among the files: of a split, the first part that is there."""
    sets: dict[str, str] = {}
    for name in sorted(names):
        if name.lower().endswith(".gguf"):
            sets.setdefault(split_parts(name)[0], name)
    return list(sets.values())


def safetensors_sets(names: Sequence[str]) -> list[str]:
    """One name for each checkpoint among the files of a folder (its index, first shard or only file), best first."""
    sets: dict[str, str] = {}
    for name in sorted(names):
        if name.lower().endswith(INDEX_SUFFIX):
            sets[name[: -len(INDEX_SUFFIX)]] = name
        elif shard := SHARD.fullmatch(name):
            sets.setdefault(shard["stem"], name)
    for name in sorted(names):
        if name.lower().endswith(".safetensors") and not SHARD.fullmatch(name):
            # As in transformers, a whole file wins over an index of the same name.
            sets[name[: -len(".safetensors")]] = name
    return [sets[stem] for stem in sorted(sets, key=lambda stem: (stem.lower() != "model", stem))]


def safetensors_parts(name: str, names: Iterable[str]) -> list[str]:
    """The index and shards among `names` that go with one of them; a whole file is its own only part."""

    def stem(part: str) -> str:
        shard = SHARD.fullmatch(part)
        return shard["stem"] if shard else part.removesuffix(INDEX_SUFFIX)

    return [other for other in names if stem(other) == stem(name)]


def with_quant(names: Sequence[str], quant: str) -> list[str]:
    """The files whose names say that they are of this type. Q4_K is not Q4_K_M, nor F16 BF16."""
    pattern = re.compile(rf"(?<![^\W_]){re.escape(quant)}(?!\w)", re.IGNORECASE)
    matches = [name for name in names if pattern.search(name)]
    whole = [name for name in matches if not SPLIT.fullmatch(name)] or matches
    # Of x-Q4_0 and x-UD-Q4_0, the plain one is meant.
    return [name for name in whole if f"-ud-{quant}".lower() not in name.lower()] or whole


def name_some(names: Sequence[str]) -> str:
    return ", ".join(names[:30]) + (", …" if len(names) > 30 else "") or "-"
