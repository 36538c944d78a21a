"""What the host must know of a model beyond its shapes: whether it can be run, and what kind each layer is."""

import math
from dataclasses import dataclass

import msgspec

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.config import Config, items, language_model, whole
from workbench.models.formats.axera_folder import AxeraFolder
from workbench.models.formats.axera_vision import PackageVision, package_vision, vision_kind

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
# Hugging Face model types and Pulsar2's file prefixes, less any "_text". RoPE, norms and biases are in the layers.
FAMILIES = ("llama", "smollm3", "qwen", "qwen2", "qwen3", "qwen3_vl", "qwen3_5", "gemma3", "gemma4")
# What needs work on the host, and the one family for which that work is known.
_FEATURES = {
    "full_attention_interval": "qwen3_5",
    LINEAR: "qwen3_5",
    "num_kv_shared_layers": "gemma4",
    "hidden_size_per_layer_input": "gemma4",
}
_GEMMA3_PATTERN = 6
_USUAL_EPSILON = 1e-6


@dataclass(frozen=True, kw_only=True)
class LayerKind:
    window: int | None = None
    """How many tokens it sees, or None for all."""
    recurrent: bool = False
    """It keeps a running state in place of a row for each token."""
    cache_of: int | None = None
    """The earlier layer whose keys and values it reads, having none of its own."""
    has_own_input: bool = False


@dataclass(frozen=True, kw_only=True)
class Architecture:
    layers: tuple[LayerKind, ...]
    norm_epsilon: float
    vision: PackageVision | None
    why_blind: Message | None
    """Set for a vision package that runs for text only."""


def family(parts: AxeraFolder) -> str:
    return str(parts.model.get("model_type") or parts.prefix).lower()


def check_supported(parts: AxeraFolder) -> None:
    config, name = _config(parts, {}), family(parts).removesuffix("_text")
    features = [key for key in _FEATURES if config.get(key)]
    features += sorted({str(kind) for kind in items(config, "layer_types") if kind not in (FULL, SLIDING)})
    unknown = [feature for feature in features if _FEATURES.get(feature) != name]
    if unknown or name not in FAMILIES:
        raise WorkbenchError(
            "The Axera engine runs Llama, Qwen2, Qwen2.5, Qwen3, Qwen3-VL, Qwen3.5, Gemma 3 and Gemma 4, not {name}. "
            "Start it with `axllm serve` and give that server's address as the model.",
            name=family(parts) + (f" ({', '.join(unknown)})" if unknown else ""),
        )


def read_architecture(parts: AxeraFolder, tokenizer_config: Config) -> Architecture:
    """The config beside the tokenizer fills any gap."""
    name = family(parts).removesuffix("_text")
    config = _config(parts, tokenizer_config if name in ("gemma3", "gemma4", "qwen3_5") else {})
    types, window = _layer_types(name, config, len(parts.layers)), whole(config, "sliding_window")
    lenders = _lenders(types, whole(config, "num_kv_shared_layers") or 0)
    if len(types) != len(parts.layers) or (SLIDING in types and not window) or set(types) == {LINEAR} or -1 in lenders:
        raise WorkbenchError(
            "The config does not give the type and the sliding window of each of the {count} layers. "
            "Copy layer_types, and any sliding_window and num_kv_shared_layers, from the original model's config.json.",
            count=len(parts.layers),
        )
    layers = tuple(
        LayerKind(
            window=window if kind == SLIDING else None,
            recurrent=kind == LINEAR,
            cache_of=lender,
            has_own_input=name == "gemma4",
        )
        for kind, lender in zip(types, lenders, strict=True)
    )
    vision = package_vision(parts.package) if parts.encoder and name != "gemma4" else None
    why_blind = None if vision else _why_blind(parts.package)
    return Architecture(layers=layers, norm_epsilon=_epsilon(config), vision=vision, why_blind=why_blind)


def _config(parts: AxeraFolder, fallback: Config) -> Config:
    return {**fallback, **parts.model, **language_model(parts.package)}


def _layer_types(name: str, config: Config, count: int) -> list[str]:
    """Empty where the config does not tell."""
    numbers = range(1, count + 1)
    if stated := items(config, "layer_types"):
        return [str(kind) for kind in stated] if all(kind in (FULL, SLIDING, LINEAR) for kind in stated) else []
    if name == "qwen3_5":
        interval = whole(config, "full_attention_interval")
        return [LINEAR if number % interval else FULL for number in numbers] if interval else []
    if name == "gemma3":
        pattern = whole(config, "sliding_window_pattern") or _GEMMA3_PATTERN
        return [SLIDING if number % pattern else FULL for number in numbers]
    if name == "gemma4":
        return []
    unwindowed = (whole(config, "max_window_layers") or 0) if config.get("use_sliding_window") else math.inf
    return [SLIDING if number > unwindowed else FULL for number in numbers]


def _lenders(types: list[str], shared: int) -> list[int | None]:
    """The last `shared` layers each read the last unshared layer of their type; -1 if there is none."""
    unshared = types[: max(0, len(types) - shared)]
    last_of = {kind: number for number, kind in enumerate(unshared)}
    return [*(None for _ in unshared), *(last_of.get(kind, -1) for kind in types[len(unshared) :])]


def _epsilon(config: Config) -> float:
    try:
        return msgspec.convert(config.get("rms_norm_eps"), float, strict=False)
    except ValueError:
        return _USUAL_EPSILON


def _why_blind(package: Config) -> Message | None:
    if package_vision(package):
        return Message("This package's vision encoder is missing, so it reads only text. Download the model again.")
    if kind := vision_kind(package):
        return Message(
            "The Axera engine shows pictures to SmolVLM2, InternVL3 and Qwen3-VL packages, not to {kind}. "
            "Send text, or start it with `axllm serve` and give that server's address as the model.",
            kind=kind,
        )
    return None
