"""DistilBERT and older checkpoints in today's BERT's terms. They compute the same, under other names."""

from workbench.models.checkpoint import Checkpoint
from workbench.models.config import Config

_DISTILBERT_KEYS = {
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "hidden_act": "activation",
}
_RENAMED = {
    "transformer.layer.": "encoder.layer.",
    ".q_lin.": ".self.query.",
    ".k_lin.": ".self.key.",
    ".v_lin.": ".self.value.",
    ".out_lin.": ".output.dense.",
    ".sa_layer_norm.": ".attention.output.LayerNorm.",
    ".ffn.lin1.": ".intermediate.dense.",
    ".ffn.lin2.": ".output.dense.",
    ".output_layer_norm.": ".output.LayerNorm.",
    "LayerNorm.gamma": "LayerNorm.weight",
    "LayerNorm.beta": "LayerNorm.bias",
}
_MARKERS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def as_bert_config(config: Config) -> Config:
    if config.get("model_type") != "distilbert":
        return config
    return {**config, "type_vocab_size": 1, **{ours: config.get(own) for ours, own in _DISTILBERT_KEYS.items()}}


def as_bert_name(name: str) -> str:
    name = name.removeprefix("bert.").removeprefix("roberta.").removeprefix("distilbert.")
    for old, new in _RENAMED.items():
        name = name.replace(old, new)
    return name


def read_tokenizer(checkpoint: Checkpoint) -> Config:
    """tokenizer.json, or the same from vocab.txt, which is all that older checkpoints have."""
    configs = checkpoint.configs
    if configs.has("tokenizer.json") or not configs.has("vocab.txt"):
        return checkpoint.read("tokenizer.json")
    pieces, options = configs.text("vocab.txt").removesuffix("\n").split("\n"), configs.json("tokenizer_config.json")
    ids = {piece.removesuffix("\r"): token for token, piece in enumerate(pieces)}
    return {
        "model": {"vocab": ids, "continuing_subword_prefix": "##"},
        "normalizer": {
            "type": "BertNormalizer",
            "handle_chinese_chars": options.get("tokenize_chinese_chars", True),
            "lowercase": options.get("do_lower_case", True),
            "strip_accents": options.get("strip_accents"),
        },
        "added_tokens": [{"content": marker} for marker in _MARKERS],
    }
