"""BERT's tokenizer, rebuilt from a GGUF's vocabulary.

llama.cpp's own WordPiece drops the letters that Korean syllables are split into, so its vectors for Korean are wrong.
"""

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from workbench.llama.model import Model

_WORD_START = "▁"
# Where a file names no id, llama.cpp assumes BERT's.
_UNKNOWN_ID, _START_ID, _SEPARATOR_ID = 100, 101, 102


def uses_wordpiece(model: Model) -> bool:
    return model.metadata("tokenizer.ggml.model") == "bert"


def rebuild_wordpiece(model: Model) -> Tokenizer:
    """It adds [CLS] and [SEP], and neither pads nor truncates."""
    unknown = int(model.metadata("tokenizer.ggml.unknown_token_id") or _UNKNOWN_ID)
    start = _START_ID if model.bos_id is None else model.bos_id
    separator = int(model.metadata("tokenizer.ggml.seperator_token_id") or _SEPARATOR_ID)  # GGUF's own spelling
    special = {unknown, start, separator, *filter(model.is_control, range(model.vocabulary_size))}
    pieces = [model.token_text(token) for token in range(model.vocabulary_size)]
    for token, piece in enumerate(pieces):
        if token not in special:
            pieces[token] = piece[1:] if piece.startswith(_WORD_START) else f"##{piece}"

    # Most files do not say whether the model is uncased, but only a cased vocabulary has capitals.
    lowercase = _switch(model, "lowercase", default="A" not in pieces)
    ids = {piece: token for token, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token=pieces[unknown]))
    tokenizer.normalizer = normalizers.BertNormalizer(
        lowercase=lowercase, strip_accents=_switch(model, "strip_accents", default=lowercase)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing((pieces[separator], separator), (pieces[start], start))
    tokenizer.add_special_tokens([pieces[token] for token in sorted(special)])
    return tokenizer


def _switch(model: Model, name: str, *, default: bool) -> bool:
    value = model.metadata(f"tokenizer.ggml.normalizer.{name}")
    return default if value is None else value == "true"
