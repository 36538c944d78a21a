"""A checkpoint's tokenizer.json as GGUF metadata.

llama.cpp does not read a pre-tokenizer: it has a fixed set, picked by name. The name is found here from what the
file's pre-tokenizer does, so that a fine-tune with added tokens is still recognised.
"""

import re
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any

from workbench.convert.architecture import unsupported
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_PRE_TOKENIZERS = {
    ("words and bytes",): "gpt-2",
    ("single digits", "words and bytes"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}"), "bytes"): "qwen2",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"), "bytes"): "llama-bpe",
}
_SPECIAL_KEYS = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_MARKER = re.compile(r"<[|｜].*[|｜]>|<pad>")
_NEVER_MERGED = -1e9


class _Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def read_vocabulary(checkpoint: Checkpoint, size: int) -> dict[str, Any]:
    """The `tokenizer.*` keys, for a model whose embedding has `size` rows."""
    if not (checkpoint.folder / "tokenizer.json").is_file():
        raise unsupported(Message("a checkpoint that has no tokenizer.json"))
    tokenizer = checkpoint.read("tokenizer.json")
    options = checkpoint.configs.json("tokenizer_config.json")
    try:
        values = _describe_model(tokenizer)
        ids = {**tokenizer["model"]["vocab"], **{token["content"]: token["id"] for token in _added(tokenizer)}}
        values |= _list_tokens(tokenizer, ids, size) | _special_ids(checkpoint, tokenizer, options, ids, size)
        merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in tokenizer["model"]["merges"]]
        if values["model"] == "gpt2":
            values["merges"] = [" ".join(part.replace(" ", "Ġ") for part in merge) for merge in merges]
        else:
            values["scores"] = _scores(values["tokens"], merges)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise WorkbenchError("The checkpoint's tokenizer files are damaged. Get a fresh copy of them.") from error
    template = checkpoint.configs.chat_template()
    metadata = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    return metadata | ({"tokenizer.chat_template": template} if template else {})


def _describe_model(tokenizer: Mapping[str, Any]) -> dict[str, Any]:
    model = tokenizer["model"]
    if model.get("type", "BPE") != "BPE":
        raise unsupported(Message("a tokenizer of the kind {kind}", kind=str(model["type"])[:80]))
    normalizers = list(_steps(tokenizer.get("normalizer"), "normalizers"))
    splitters = list(_steps(tokenizer.get("pre_tokenizer"), "pretokenizers"))
    kinds = [step["type"] for step in (*normalizers, *splitters)]
    if model.get("byte_fallback"):
        if kinds in (["Prepend", "Replace"], ["Replace"], ["Metaspace"]):
            prefixed = kinds[0] == "Prepend" or any(step.get("prepend_scheme") != "never" for step in splitters)
            return {"model": "llama", "pre": "default", "add_space_prefix": prefixed}
    elif all(step["type"] == "NFC" for step in normalizers) and (
        name := _PRE_TOKENIZERS.get(tuple(map(_effect, splitters)))
    ):
        return {"model": "gpt2", "pre": name}
    raise unsupported(Message("a BPE tokenizer that splits text this way ({steps})", steps=", ".join(kinds)[:200]))


def _steps(step: Mapping[str, Any] | None, members: str) -> Iterator[Mapping[str, Any]]:
    if step and step["type"] == "Sequence":
        for member in step[members]:
            yield from _steps(member, members)
    elif step:
        yield step


def _effect(step: Mapping[str, Any]) -> str:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "words and bytes" if step.get("use_regex", True) else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            return "single digits"
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return pattern
    return "other"


def _added(tokenizer: Mapping[str, Any]) -> list[dict[str, Any]]:
    return tokenizer.get("added_tokens") or []


def _list_tokens(tokenizer: Mapping[str, Any], ids: Mapping[str, int], size: int) -> dict[str, Any]:
    if (count := max(ids.values()) + 1) > size:
        raise WorkbenchError(
            "The tokenizer has {count:,} tokens and the model only {size:,}. Use the model's own tokenizer.json.",
            count=count,
            size=size,
        )
    tokens, kinds = [f"[PAD{index}]" for index in range(size)], [_Kind.UNUSED] * size
    falls_back = tokenizer["model"].get("byte_fallback")
    for text, index in ids.items():
        tokens[index], kinds[index] = text, _Kind.BYTE if falls_back and _BYTE.fullmatch(text) else _Kind.NORMAL
    for token in _added(tokenizer):
        control = token.get("special") or _MARKER.fullmatch(token["content"])
        kinds[token["id"]] = _Kind.CONTROL if control else _Kind.USER_DEFINED
    if falls_back and (unknown := tokenizer["model"].get("unk_token")) in ids:
        kinds[ids[unknown]] = _Kind.UNKNOWN
    return {"tokens": tokens, "token_type": [int(kind) for kind in kinds]}


def _scores(tokens: list[str], merges: list[list[str]]) -> list[float]:
    """SentencePiece merges whichever pair makes the best-scored token, so the order of merges gives the scores."""
    ranks: dict[str, float] = {}
    for merge in merges:
        ranks.setdefault("".join(merge), -float(len(ranks)))
    return [ranks.get(token, _NEVER_MERGED) for token in tokens]


def _special_ids(
    checkpoint: Checkpoint, tokenizer: Mapping[str, Any], options: Mapping[str, Any], ids: Mapping[str, int], size: int
) -> dict[str, Any]:
    configs = [checkpoint.configs.json(name) for name in ("config.json", "generation_config.json")]

    def configured(kind: str) -> list[int]:
        listed = [config.get(f"{kind}_token_id") for config in configs]
        flat = [index for entry in listed for index in (entry if isinstance(entry, list) else [entry])]
        return [index for index in flat if isinstance(index, int) and 0 <= index < size]

    values: dict[str, Any] = {}
    for kind, key in _SPECIAL_KEYS.items():
        named = options.get(f"{kind}_token")
        text: Any = named.get("content") if isinstance(named, dict) else named
        if found := [ids[text]] if text in ids else configured(kind):
            values[f"{key}_token_id"] = found[0]
    # GGUF has room for two more ids that end a reply; llama.cpp also knows the usual ones by their text.
    other_ends = dict.fromkeys(index for index in configured("eos") if index != values.get("eos_token_id"))
    values |= zip(("eot_token_id", "eom_token_id"), other_ends, strict=False)

    steps = _steps(tokenizer.get("post_processor"), "processors")
    template: Any = next((step["single"] for step in steps if step["type"] == "TemplateProcessing"), [{}])
    for kind, piece in (("bos", template[0]), ("eos", template[-1])):
        values[f"add_{kind}_token"] = "SpecialToken" in piece or options.get(f"add_{kind}_token") is True
    return values
