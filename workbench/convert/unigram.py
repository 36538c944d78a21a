"""XLM-RoBERTa's vocabulary, which multilingual encoders use, as a GGUF's metadata."""

import base64
from typing import Any

import gguf

from workbench.convert.architecture import unsupported
from workbench.messages import Message
from workbench.models.config import Config, items, section, text

# With GGUF's names for them, its spelling included.
_MARKERS = {"bos": "<s>", "eos": "</s>", "seperator": "</s>", "unknown": "<unk>", "padding": "<pad>"}


def is_unigram(tokenizer: Config) -> bool:
    return text(section(tokenizer, "model"), "type") == "Unigram"


def unigram_vocabulary(tokenizer: Config, size: int) -> dict[str, Any]:
    """`size` is the number of rows in the model's table, which may have some to spare."""
    normalizer = section(tokenizer, "normalizer")
    steps = items(normalizer, "normalizers") or [normalizer]
    try:
        entries = [(str(piece), float(score)) for piece, score in items(section(tokenizer, "model"), "vocab")]
        ids = {piece: token for token, (piece, _) in enumerate(entries)}
        markers = {f"tokenizer.ggml.{role}_token_id": ids[marker] for role, marker in _MARKERS.items()}
        character_map = base64.b64decode(steps[0]["precompiled_charsmap"])
        special = [ids[added["content"]] for added in items(tokenizer, "added_tokens")]
        is_standard = len(entries) <= size and all(step["type"] == "Replace" for step in steps[1:])
    except (LookupError, TypeError, ValueError):
        is_standard = False
    if not is_standard:
        raise unsupported(Message("a BERT model whose tokenizer is not BERT's own"))
    spare = range(len(entries), size)
    kinds = [gguf.TokenType.NORMAL] * len(entries) + [gguf.TokenType.UNUSED] * len(spare)
    for token in special:
        kinds[token] = gguf.TokenType.CONTROL
    kinds[ids["<unk>"]] = gguf.TokenType.UNKNOWN
    return {
        "tokenizer.ggml.model": "t5",
        "tokenizer.ggml.tokens": [piece for piece, _ in entries] + [f"[PAD{token}]" for token in spare],
        "tokenizer.ggml.scores": [score for _, score in entries] + [0.0] * len(spare),
        "tokenizer.ggml.token_type": list(map(int, kinds)),
        "tokenizer.ggml.precompiled_charsmap": character_map,
        "tokenizer.ggml.add_space_prefix": True,
        "tokenizer.ggml.remove_extra_whitespaces": True,
        "tokenizer.ggml.add_bos_token": True,
        "tokenizer.ggml.add_eos_token": True,
        **markers,
    }
