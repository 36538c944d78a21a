"""Writing a BERT sentence encoder, such as all-MiniLM-L6-v2, as GGUF without torch."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np

from workbench.convert.architecture import unsupported
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.config import Config, ConfigFiles, items, section, text, whole
from workbench.models.files import list_folder
from workbench.models.identify import checkpoint_kind
from workbench.models.tensor import Tensor

_SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "max_position_embeddings",
    "type_vocab_size",
    "vocab_size",
)
_POOLING = {
    "pooling_mode_mean_tokens": gguf.PoolingType.MEAN,
    "pooling_mode_cls_token": gguf.PoolingType.CLS,
    "pooling_mode_lasttoken": gguf.PoolingType.LAST,
}
# llama.cpp adds these two tables to float32 values, and takes them in no other type.
_ALWAYS_F32 = ("position_embd.weight", "token_types.weight")
_MARKERS = ("[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]")
_HEADER_ALLOWANCE = 5_000_000


def is_bert(config: Config) -> bool:
    """Whether it is BERT without a head. With one, it is a classifier or a masked language model."""
    return config.get("model_type") == "bert" and checkpoint_kind(config) == "embedding"


def check_config(config: Config) -> dict[str, int]:
    """The model's sizes, by the config's own names."""
    for key, known in (("hidden_act", "gelu"), ("position_embedding_type", "absolute")):
        if config.get(key, known) != known:
            raise unsupported(Message("a BERT model whose {key} is {value}", key=key, value=text(config, key)))
    sizes = {key: whole(config, key) or 0 for key in _SIZES}
    if missing := [key for key, size in sizes.items() if not size]:
        raise WorkbenchError("config.json gives no {key}. Use the model's own config.", key=missing[0])
    return sizes


class BertConversion:
    """Making one checks the whole checkpoint, so that a refusal comes before anything is written."""

    def __init__(self, checkpoint: Checkpoint, *, lossless: bool) -> None:
        """Matrices become F16, not Q8_0: these models are small, and Q8_0 moves a vector by a cosine of 0.999."""
        self._name = checkpoint.name
        self._config = checkpoint.read("config.json")
        self._sizes = check_config(self._config)
        self._pooling = _read_pooling(checkpoint)
        self._tokenizer = _checked_tokenizer(checkpoint.read("tokenizer.json"), self._sizes["vocab_size"])
        self._tensors = _checked_tensors(checkpoint.tensors(), self._sizes)
        self.type = "F32" if lossless else "F16"
        self.size = _HEADER_ALLOWANCE + sum(
            tensor.count * self._dtype(name, tensor).itemsize for name, tensor in self._tensors.items()
        )

    def write(self, path: Path, progress: OnProgress) -> None:
        stage = Message("Converting {name} to {type} GGUF", name=self._name, type=self.type)
        writer = gguf.GGUFWriter(path, "bert")
        try:
            self._add_architecture(writer)
            self._add_vocabulary(writer)
            for name, tensor in self._tensors.items():
                dtype = self._dtype(name, tensor)
                writer.add_tensor_info(name, tensor.shape or (), dtype, tensor.count * dtype.itemsize)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for done, (name, tensor) in enumerate(self._tensors.items()):
                progress(Progress(stage, done, len(self._tensors)))
                values = tensor.values(0, tensor.count).astype(self._dtype(name, tensor))
                if not np.isfinite(values).all():
                    raise WorkbenchError(
                        "{tensor} holds NaN or infinite values, so the checkpoint is damaged. Get a fresh copy.",
                        tensor=tensor.name,
                    )
                writer.write_tensor_data(values)
        finally:
            writer.close()

    def _dtype(self, name: str, tensor: Tensor) -> np.dtype[Any]:
        halved = self.type == "F16" and len(tensor.shape or ()) > 1 and name not in _ALWAYS_F32
        return np.dtype(np.float16 if halved else np.float32)

    def _add_architecture(self, writer: gguf.GGUFWriter) -> None:
        sizes = self._sizes
        writer.add_type("model")
        writer.add_name(self._name.rpartition("/")[2].encode(errors="replace").decode())
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16 if self.type == "F16" else gguf.LlamaFileType.ALL_F32)
        writer.add_context_length(sizes["max_position_embeddings"])
        writer.add_embedding_length(sizes["hidden_size"])
        writer.add_feed_forward_length(sizes["intermediate_size"])
        writer.add_block_count(sizes["num_hidden_layers"])
        writer.add_head_count(sizes["num_attention_heads"])
        epsilon = self._config.get("layer_norm_eps")
        writer.add_layer_norm_eps(epsilon if isinstance(epsilon, float) else 1e-12)
        writer.add_causal_attention(False)
        writer.add_pooling_type(self._pooling)
        writer.add_token_type_count(sizes["type_vocab_size"])

    def _add_vocabulary(self, writer: gguf.GGUFWriter) -> None:
        ids = self._tokenizer["model"]["vocab"]
        special = {added["content"] for added in items(self._tokenizer, "added_tokens")}
        tokens = [f"[PAD{token}]" for token in range(self._sizes["vocab_size"])]
        kinds = [gguf.TokenType.UNUSED] * len(tokens)
        for piece, token in ids.items():
            if piece in special:
                tokens[token], kinds[token] = piece, gguf.TokenType.CONTROL
            else:  # a GGUF marks the pieces that start a word, where BERT marks those that continue one
                tokens[token] = piece[2:] if piece.startswith("##") else f"▁{piece}"
                kinds[token] = gguf.TokenType.NORMAL
        writer.add_tokenizer_model("bert")
        writer.add_token_list(tokens)
        writer.add_token_types(kinds)
        writer.add_bos_token_id(ids["[CLS]"])
        writer.add_sep_token_id(ids["[SEP]"])
        writer.add_unk_token_id(ids["[UNK]"])
        writer.add_pad_token_id(ids["[PAD]"])
        writer.add_mask_token_id(ids["[MASK]"])
        normalizer = self._tokenizer["normalizer"]
        lowercase, strip_accents = bool(normalizer.get("lowercase")), normalizer.get("strip_accents")
        writer.add_bool("tokenizer.ggml.normalizer.lowercase", lowercase)
        writer.add_bool(
            "tokenizer.ggml.normalizer.strip_accents", lowercase if strip_accents is None else bool(strip_accents)
        )


def _read_pooling(checkpoint: Checkpoint) -> gguf.PoolingType:
    """How tokens' vectors become the text's. Where nothing says, sentence-transformers takes their mean."""
    folder = checkpoint.folder / "1_Pooling"
    modules = checkpoint.configs.text("modules.json")
    if ".Dense" in modules:
        raise unsupported(Message("a sentence encoder with a dense layer after its pooling"))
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


def _checked_tokenizer(tokenizer: dict[str, Any], vocabulary_size: int) -> dict[str, Any]:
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
    return tokenizer


def _checked_tensors(stored: dict[str, Tensor], sizes: dict[str, int]) -> dict[str, Tensor]:
    """By their names in the GGUF. The pooler's weights, which embeddings do not use, are left out."""
    width, inner = sizes["hidden_size"], sizes["intermediate_size"]
    found = {name.removeprefix("bert."): tensor for name, tensor in stored.items()}
    tensors = {}

    def take(source: str, target: str, *shape: int) -> None:
        if not (tensor := found.get(source)):
            raise WorkbenchError("The checkpoint lacks the tensor {tensor}. Get a fresh copy.", tensor=source)
        if tensor.scheme:
            raise unsupported(Message("quantized weights ({tensor} is {type})", tensor=source, type=tensor.type))
        if tensor.shape != shape:
            raise WorkbenchError(
                "{tensor} has the shape {found}, and config.json implies {expected}. Use the model's own config.",
                tensor=source,
                found=list(tensor.shape or ()),
                expected=list(shape),
            )
        tensors[target] = tensor

    def take_with_bias(source: str, target: str, *shape: int) -> None:
        take(f"{source}.weight", f"{target}.weight", *shape)
        take(f"{source}.bias", f"{target}.bias", shape[0])

    take("embeddings.word_embeddings.weight", "token_embd.weight", sizes["vocab_size"], width)
    take("embeddings.position_embeddings.weight", "position_embd.weight", sizes["max_position_embeddings"], width)
    take("embeddings.token_type_embeddings.weight", "token_types.weight", sizes["type_vocab_size"], width)
    take_with_bias("embeddings.LayerNorm", "token_embd_norm", width)
    for number in range(sizes["num_hidden_layers"]):
        for source, target, *shape in (
            ("attention.self.query", "attn_q", width, width),
            ("attention.self.key", "attn_k", width, width),
            ("attention.self.value", "attn_v", width, width),
            ("attention.output.dense", "attn_output", width, width),
            ("attention.output.LayerNorm", "attn_output_norm", width),
            ("intermediate.dense", "ffn_up", inner, width),
            ("output.dense", "ffn_down", width, inner),
            ("output.LayerNorm", "layer_output_norm", width),
        ):
            take_with_bias(f"encoder.layer.{number}.{source}", f"blk.{number}.{target}", *shape)
    return tensors
