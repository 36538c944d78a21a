"""Writing a BERT sentence encoder, such as all-MiniLM-L6-v2, a reranker or a classifier as GGUF without torch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import msgspec
import numpy as np

from workbench.convert.architecture import unsupported
from workbench.convert.bert_relatives import as_bert_config, as_bert_name, read_tokenizer
from workbench.convert.gguf_writer import GgufPlan, Output, check_tensors, matrix_type
from workbench.convert.sentence_modules import truncation_metadata
from workbench.convert.unigram import is_unigram, unigram_vocabulary
from workbench.core.progress import OnProgress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.classifier_head import CLASSIFIER_KEY, head_of
from workbench.models.config import Config, ConfigFiles, items, section, text, whole
from workbench.models.files import list_folder
from workbench.models.identify import is_reranker

_SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "max_position_embeddings",
    "type_vocab_size",
    "vocab_size",
)
# Lists of these lengths are made before the tensors can show that the config is wrong.
_LARGEST = {"vocab_size": 2_000_000, "num_hidden_layers": 512}
_POOLING = {
    "pooling_mode_mean_tokens": gguf.PoolingType.MEAN,
    "pooling_mode_cls_token": gguf.PoolingType.CLS,
    "pooling_mode_lasttoken": gguf.PoolingType.LAST,
}
# llama.cpp adds these two tables to float32 values, and takes them in no other type.
_ALWAYS_F32 = ("position_embd.weight", "token_types.weight", "cls.weight", "cls.output.weight")
_UNUSED = ("pooler.", "embeddings.position_ids")
_SEGMENTS = "embeddings.token_type_embeddings.weight"
# The two layers of a reranker's or a classifier's head.
_HEADS = {
    "bert": ("pooler.dense", "classifier"),
    "distilbert": ("pre_classifier", "classifier"),
    "xlm-roberta": ("classifier.dense", "classifier.out_proj"),
}
# RoBERTa numbers its positions from after the padding token's id.
_ROBERTA_FIRST_POSITION = 2
# With GGUF's names for them, its spelling included.
_MARKERS = {"[CLS]": "bos", "[SEP]": "seperator", "[UNK]": "unknown", "[PAD]": "padding", "[MASK]": "mask"}


def read_sizes(config: Config) -> dict[str, int]:
    """The model's sizes, by BERT's names for them."""
    config = as_bert_config(config)
    for key, known in (("hidden_act", "gelu"), ("position_embedding_type", "absolute")):
        if config.get(key, known) != known:
            raise unsupported(Message("a BERT model whose {key} is {value}", key=key, value=text(config, key)))
    sizes = {key: whole(config, key) or 0 for key in _SIZES}
    if missing := [key for key, size in sizes.items() if not 0 < size <= _LARGEST.get(key, size)]:
        raise WorkbenchError("config.json gives no usable {key}. Use the model's own config.", key=missing[0])
    return sizes


class BertConversion:
    """Making one checks the whole checkpoint, so that a refusal comes before anything is written."""

    def __init__(self, checkpoint: Checkpoint, *, wanted: str | None, headless: bool = False) -> None:
        """Matrices become F16, not Q8_0: these models are small, and Q8_0 moves a vector by a cosine of 0.999.

        `headless` leaves out whatever follows the last layer, for training new heads.
        """
        config = checkpoint.read("config.json")
        sizes, family = read_sizes(config), text(config, "model_type")
        classifier = None if headless else head_of(config)
        head = _HEADS[family] if classifier or (is_reranker(config) and not headless) else None
        metadata = _architecture(config, sizes)
        if classifier:
            metadata["bert.pooling_type"] = int(gguf.PoolingType.CLS)
            metadata["bert.classifier.output_labels"] = list(classifier.labels)
            metadata[CLASSIFIER_KEY] = msgspec.json.encode(classifier).decode()
        elif not headless:
            metadata["bert.pooling_type"] = int(gguf.PoolingType.RANK if head else _read_pooling(checkpoint))
            metadata |= truncation_metadata(checkpoint)
        tokenizer = read_tokenizer(checkpoint)
        metadata |= (unigram_vocabulary if is_unigram(tokenizer) else _vocabulary)(tokenizer, sizes["vocab_size"])
        layout = _layout(sizes, head, len(classifier.labels) if classifier else 1)
        if family == "distilbert":
            layout = [entry for entry in layout if entry[0] != _SEGMENTS]
        needed = {source for source, _, _ in layout}
        stored = {as_bert_name(name): tensor for name, tensor in checkpoint.tensors().items()}
        stored = {
            name: one for name, one in stored.items() if name in needed or not (headless or name.startswith(_UNUSED))
        }
        check_tensors(stored, {source: shape for source, _, shape in layout})
        matrices = [source for source, name, shape in layout if len(shape) > 1 and name not in _ALWAYS_F32]
        self.type = matrix_type([stored[source] for source in matrices], "F16" if wanted else None)
        outputs = [
            Output(name, stored[source], shape, self.type if source in matrices else "F32")
            for source, name, shape in layout
        ]
        if family == "distilbert":
            segments = np.zeros((1, sizes["hidden_size"]), np.float32)
            outputs.append(Output("token_types.weight", segments, segments.shape, "F32"))
        if family == "xlm-roberta":
            positions = stored[layout[1][0]].array()[_ROBERTA_FIRST_POSITION:]
            outputs[1] = replace(outputs[1], source=positions, shape=positions.shape)
            metadata["bert.context_length"] = len(positions)
        self.plan = GgufPlan("bert", checkpoint.name, self.type, metadata, outputs)
        self.size = self.plan.size

    def write(self, path: Path, progress: OnProgress) -> None:
        stage = Message("Converting {name} to {type} GGUF", name=self.plan.name, type=self.type)
        self.plan.write(path, stage, progress)


def _architecture(config: Config, sizes: dict[str, int]) -> dict[str, Any]:
    epsilon = config.get("layer_norm_eps")
    return {
        "bert.context_length": sizes["max_position_embeddings"],
        "bert.embedding_length": sizes["hidden_size"],
        "bert.feed_forward_length": sizes["intermediate_size"],
        "bert.block_count": sizes["num_hidden_layers"],
        "bert.attention.head_count": sizes["num_attention_heads"],
        "bert.attention.layer_norm_epsilon": epsilon if isinstance(epsilon, float) else 1e-12,
        "bert.attention.causal": False,
        "tokenizer.ggml.token_type_count": sizes["type_vocab_size"],
    }


def _vocabulary(tokenizer: Config, size: int) -> dict[str, Any]:
    _check_tokenizer(tokenizer, size)
    ids, normalizer = tokenizer["model"]["vocab"], tokenizer["normalizer"]
    special = {added["content"] for added in items(tokenizer, "added_tokens")}
    tokens = [f"[PAD{token}]" for token in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for piece, token in ids.items():
        if piece in special:
            tokens[token], kinds[token] = piece, gguf.TokenType.CONTROL
        else:  # a GGUF marks the pieces that start a word, where BERT marks those that continue one
            tokens[token] = piece[2:] if piece.startswith("##") else f"▁{piece}"
            kinds[token] = gguf.TokenType.NORMAL
    lowercase, strip_accents = bool(normalizer.get("lowercase")), normalizer.get("strip_accents")
    return {
        "tokenizer.ggml.model": "bert",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": list(map(int, kinds)),
        "tokenizer.ggml.normalizer.lowercase": lowercase,
        "tokenizer.ggml.normalizer.strip_accents": lowercase if strip_accents is None else bool(strip_accents),
        **{f"tokenizer.ggml.{role}_token_id": ids[marker] for marker, role in _MARKERS.items()},
    }


def _read_pooling(checkpoint: Checkpoint) -> gguf.PoolingType:
    """How tokens' vectors become the text's. Where nothing says, sentence-transformers takes their mean."""
    folder = checkpoint.folder / "1_Pooling"
    modules = checkpoint.configs.text("modules.json")
    if "1_Pooling" in modules and not (folder / "config.json").is_file():
        raise WorkbenchError(
            "{model} has no {name}. Put that file beside the weights.",
            model=checkpoint.name,
            name="1_Pooling/config.json",
        )
    config = ConfigFiles(list_folder(folder)).json("config.json") if folder.is_dir() else {}
    modes = [key for key, chosen in config.items() if key.startswith("pooling_mode_") and chosen]
    # Later versions of sentence-transformers name the mode in one value.
    if named := text(config, "pooling_mode"):
        modes = [next((key for key in _POOLING if key.startswith(f"pooling_mode_{named}")), named)]
    if len(modes) > 1 or set(modes) - _POOLING.keys():
        raise unsupported(Message("a sentence encoder that pools by {modes}", modes=", ".join(modes)))
    return _POOLING[modes[0]] if modes else gguf.PoolingType.MEAN


def _check_tokenizer(tokenizer: Config, vocabulary_size: int) -> None:
    """A GGUF keeps only the pieces and two switches, so the rest must be as in BERT's own tokenizer."""
    model, normalizer = section(tokenizer, "model"), section(tokenizer, "normalizer")
    ids = section(model, "vocab")
    added = [entry.get("content") if isinstance(entry, dict) else None for entry in items(tokenizer, "added_tokens")]
    standard = (
        model.get("continuing_subword_prefix") == "##"
        and normalizer.get("type") == "BertNormalizer"
        and normalizer.get("handle_chinese_chars")
        and all(isinstance(name, str) and name in ids for name in (*added, *_MARKERS))
        and all(type(token) is int and 0 <= token < vocabulary_size for token in ids.values())
    )
    if not standard:
        raise unsupported(Message("a BERT model whose tokenizer is not BERT's own"))


def _layout(
    sizes: dict[str, int], head: tuple[str, str] | None, outputs: int
) -> list[tuple[str, str, tuple[int, ...]]]:
    """Each tensor's name in the checkpoint, its name in the GGUF, and its shape."""
    width, inner = sizes["hidden_size"], sizes["intermediate_size"]
    layout: list[tuple[str, str, tuple[int, ...]]] = [
        ("embeddings.word_embeddings.weight", "token_embd.weight", (sizes["vocab_size"], width)),
        ("embeddings.position_embeddings.weight", "position_embd.weight", (sizes["max_position_embeddings"], width)),
        (_SEGMENTS, "token_types.weight", (sizes["type_vocab_size"], width)),
    ]

    def add_with_bias(source: str, name: str, *shape: int) -> None:
        layout.append((f"{source}.weight", f"{name}.weight", shape))
        layout.append((f"{source}.bias", f"{name}.bias", shape[:1]))

    add_with_bias("embeddings.LayerNorm", "token_embd_norm", width)
    for number in range(sizes["num_hidden_layers"]):
        layer, block = f"encoder.layer.{number}", f"blk.{number}"
        add_with_bias(f"{layer}.attention.self.query", f"{block}.attn_q", width, width)
        add_with_bias(f"{layer}.attention.self.key", f"{block}.attn_k", width, width)
        add_with_bias(f"{layer}.attention.self.value", f"{block}.attn_v", width, width)
        add_with_bias(f"{layer}.attention.output.dense", f"{block}.attn_output", width, width)
        add_with_bias(f"{layer}.attention.output.LayerNorm", f"{block}.attn_output_norm", width)
        add_with_bias(f"{layer}.intermediate.dense", f"{block}.ffn_up", inner, width)
        add_with_bias(f"{layer}.output.dense", f"{block}.ffn_down", width, inner)
        add_with_bias(f"{layer}.output.LayerNorm", f"{block}.layer_output_norm", width)
    if head:
        add_with_bias(head[0], "cls", width, width)
        add_with_bias(head[1], "cls.output", outputs, width)
    return layout
