"""What the host must know of a model beyond its shapes: whether it can be run, and which layers have a window."""

import math

from workbench.errors import WorkbenchError
from workbench.models.config import Config, items, whole
from workbench.models.formats.axera_folder import AxeraFolder

# Hugging Face model types and Pulsar2's file prefixes. RoPE, norms and biases are inside the layer files.
FAMILIES = ("llama", "smollm3", "qwen", "qwen2", "qwen3", "gemma3", "gemma3_text")
# Each of these needs work on the host that the driver does not do.
_UNSUPPORTED_KEYS = ("full_attention_interval", "num_kv_shared_layers", "hidden_size_per_layer_input", "is_embedding")
_LAYER_TYPES = ("full_attention", "sliding_attention")
_GEMMA3_PATTERN = 6


def family(parts: AxeraFolder) -> str:
    return str(parts.model.get("model_type") or parts.prefix).lower()


def check_supported(parts: AxeraFolder) -> None:
    config = {**parts.model, **parts.package}
    features = [key for key in _UNSUPPORTED_KEYS if config.get(key)]
    features += sorted({str(kind) for kind in items(config, "layer_types") if kind not in _LAYER_TYPES})
    if features or family(parts) not in FAMILIES:
        raise WorkbenchError(
            "The Axera engine runs Llama, Qwen2, Qwen2.5, Qwen3 and Gemma 3, not {name}. "
            "Start it with `axllm serve` and give that server's address as the model.",
            name=family(parts) + (f" ({', '.join(features)})" if features else ""),
        )


def attention_windows(parts: AxeraFolder, tokenizer_config: Config) -> tuple[int | None, ...]:
    """For each layer, how many tokens it sees, or None for all. The config beside the tokenizer fills any gap."""
    is_gemma = family(parts).startswith("gemma3")
    config = {**(tokenizer_config if is_gemma else {}), **parts.model, **parts.package}
    layers = range(len(parts.layers))
    if kinds := items(config, "layer_types"):
        sliding = [kind == "sliding_attention" for kind in kinds]
    elif is_gemma:
        pattern = whole(config, "sliding_window_pattern") or _GEMMA3_PATTERN
        sliding = [(layer + 1) % pattern != 0 for layer in layers]
    else:
        first = (whole(config, "max_window_layers") or 0) if config.get("use_sliding_window") else math.inf
        sliding = [layer >= first for layer in layers]
    window = whole(config, "sliding_window")
    if len(sliding) != len(layers) or (any(sliding) and not window):
        raise WorkbenchError(
            "The config does not give the sliding window of each of the {count} layers. "
            "Put sliding_window and layer_types in config.json, as in the original model's.",
            count=len(layers),
        )
    return tuple(window if slides else None for slides in sliding)
