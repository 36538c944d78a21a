"""The KV cache and recurrent state that llama.cpp allocates for a model, from GGUF metadata or a config."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from workbench.checkpoints import hybrids
from workbench.models.config import Config, items, language_model, text, whole
from workbench.models.formats.gguf_file import LongArray

# Bytes for 32 values.
CACHE_TYPES = {"f16": 64, "q8_0": 34, "q5_1": 24, "q5_0": 22, "q4_1": 20, "q4_0": 18, "bf16": 64, "f32": 128}
BATCH = 512
CELL_STEP = 256
_MOST_LAYERS = 4096
# Every n-th layer sees the whole context, in architectures whose files need not say so.
_WINDOW_PERIODS = {"gemma2": 2, "gpt-oss": 2, "cohere2": 4, "olmo2": 4, "exaone4": 4, "gemma3n": 5, "gemma3": 6}


class Layer(NamedTuple):
    values: int
    """Of K and V together, for each cached token."""
    sliding: bool


@dataclass(frozen=True)
class Dimensions:
    layers: dict[Layer, int]
    """How many caching layers there are of each kind. An encoder has none."""
    window: int
    hidden: int
    heads: int
    feed_forward: int
    """The width that one token passes through, over all its experts."""
    vocabulary: int
    trained_context: int | None
    recurrent_layers: int
    state_values: int
    """What each recurrent layer keeps for one conversation; 0 where the files do not say."""
    can_undo_drafts: bool
    from_config: bool = False

    def kv_bytes(self, context: int, cache_type: str, window_cells: int) -> int:
        """A sliding-window layer caches at most `window_cells` tokens."""
        cells = padded_cells(context)
        sliding = padded_cells(min(cells, window_cells))
        values = sum(
            count * layer.values * (sliding if layer.sliding else cells) for layer, count in self.layers.items()
        )
        return values * CACHE_TYPES[cache_type] // 32


def padded_cells(context: int) -> int:
    return -(-context // CELL_STEP) * CELL_STEP


def vocabulary_size(metadata: Config) -> int | None:
    tokens = metadata.get("tokenizer.ggml.tokens")
    return len(tokens) if isinstance(tokens, list | LongArray) else None


def from_gguf(metadata: Config) -> Dimensions | None:
    architecture = text(metadata, "general.architecture")
    keys = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
    return _dimensions(architecture, keys, vocabulary_size(metadata) or 0, None)


def from_config(config: Config) -> Dimensions | None:
    """Restates the config in GGUF's keys, as a conversion would."""
    names = " ".join(map(str, items(config, "architectures")))
    config = language_model(config)
    architecture = text(config, "model_type").removesuffix("_text").replace("_", "-")
    kinds = items(config, "layer_types")
    heads = whole(config, "num_attention_heads", "n_head")
    kv_heads = 1 if config.get("multi_query") is True else whole(config, "num_key_value_heads") or heads
    head_width = whole(config, "head_dim", "attention_head_dim", "hidden_size_per_head")
    keys = {
        "block_count": whole(config, "num_hidden_layers", "n_layer") or len(hybrids.listed_layers(config)),
        "context_length": whole(config, "max_position_embeddings", "n_positions"),
        "embedding_length": whole(config, "hidden_size", "n_embd"),
        "feed_forward_length": whole(config, "intermediate_size", "n_inner"),
        "expert_feed_forward_length": whole(config, "moe_intermediate_size"),
        "expert_used_count": whole(config, "num_experts_per_tok"),
        "attention.causal": "CausalLM" in names or "LMHead" in names or "num_key_value_heads" in config,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_width,
        "attention.value_length": head_width,
        "attention.sliding_window": whole(config, "sliding_window"),
        "attention.sliding_window_pattern": [kind == "sliding_attention" for kind in kinds]
        or whole(config, "sliding_window_pattern"),
        "attention.shared_kv_layers": whole(config, "num_kv_shared_layers"),
    }
    if rank := whole(config, "kv_lora_rank"):
        width = rank + (whole(config, "qk_rope_head_dim") or 0)
        keys["attention.key_length"] = keys["attention.key_length_mla"] = width
        keys["attention.head_count_kv"] = 1
    keys.update(hybrids.state_keys(config, architecture))
    return _dimensions(architecture, keys, whole(config, "vocab_size") or 0, config)


def _dimensions(architecture: str, keys: Config, vocabulary: int, config: Config | None) -> Dimensions | None:
    count, hidden = whole(keys, "block_count"), whole(keys, "embedding_length")
    if not count or not hidden or count > _MOST_LAYERS:
        return None
    count -= min(count - 1, whole(keys, "nextn_predict_layers") or 0)

    def per_layer(key: str, default: list[int]) -> list[int]:
        listed = items(keys, key) or [keys.get(key)] * count
        is_usable = len(listed) >= count and all(map(_is_count, listed))
        return list(map(int, listed[:count])) if is_usable else default

    heads = per_layer("attention.head_count", [0] * count)
    kv_heads = per_layer("attention.head_count_kv", heads)
    widths = per_layer("feed_forward_length", [4 * hidden] * count)
    if config is None:
        mixers = hybrids.gguf_mixers(keys, architecture, kv_heads, widths)
    else:
        mixers = hybrids.config_mixers(config, architecture, count)
    kv_heads = [number if mixer.attends else 0 for number, mixer in zip(kv_heads, mixers, strict=True)]
    window = 0 if architecture == "phi3" else whole(keys, "attention.sliding_window") or 0
    period = whole(keys, "attention.sliding_window_pattern") or _WINDOW_PERIODS.get(architecture, 1)
    sliding = [int((index + 1) % period != 0) for index in range(count)]
    if items(keys, "attention.sliding_window_pattern"):
        sliding = per_layer("attention.sliding_window_pattern", sliding)

    def layer(index: int) -> Layer:
        slides = bool(window and sliding[index])
        key, value = (
            whole(keys, f"attention.{part}_length{'_swa' if slides else ''}", f"attention.{part}_length")
            or hidden // max(1, *heads)
            for part in ("key", "value")
        )
        return Layer(kv_heads[index] * (key if whole(keys, "attention.key_length_mla") else key + value), slides)

    causal = keys.get("attention.causal") is not False
    caching = count - (whole(keys, "attention.shared_kv_layers") or 0) if causal else 0
    experts = whole(keys, "expert_used_count") or 1
    widest = max(widths)
    return Dimensions(
        layers=dict(Counter(layer(index) for index in range(caching) if kv_heads[index])),
        window=window,
        hidden=hidden,
        heads=max(heads),
        feed_forward=max(widest, experts * (whole(keys, "expert_feed_forward_length") or widest)),
        vocabulary=vocabulary,
        trained_context=whole(keys, "context_length"),
        recurrent_layers=sum(mixer.recurrent for mixer in mixers) if causal else 0,
        state_values=hybrids.state_values(keys, architecture, hidden, max(heads)),
        can_undo_drafts=hybrids.can_undo_drafts(architecture),
        from_config=config is not None,
    )


def _is_count(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < 1 << 32
