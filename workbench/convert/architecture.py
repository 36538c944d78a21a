"""What config.json says about a decoder, what GGUF must say about it, and which tensors it must have.

Only what the tests check against llama.cpp's converter and transformers' logits is accepted.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.config import section
from workbench.models.gguf_layout import GgufLayout

ARCHITECTURES = {
    "LlamaForCausalLM": "llama",
    "MistralForCausalLM": "llama",
    "Qwen2ForCausalLM": "qwen2",
    "Qwen3ForCausalLM": "qwen3",
}
# A Llama with a vision encoder in front. Its config leaves out whatever equals transformers' defaults for a Llama.
_VISION_CLASSES = ("Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration")
_LLAMA_DEFAULTS = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
}
# Each kind of RoPE scaling, with the parameters that it needs. Any other parameter would be silently lost.
_ROPE_PARAMETERS = {
    "default": set(),
    "linear": {"factor"},
    "yarn": {"factor", "original_max_position_embeddings"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"},
}

Size = Annotated[int, msgspec.Meta(ge=1, le=1 << 24)]
Layers = Annotated[int, msgspec.Meta(ge=1, le=512)]
Positive = Annotated[float, msgspec.Meta(gt=0)]


class UnsupportedError(WorkbenchError):
    """The checkpoint is sound, and this converter does not handle it. llama.cpp's own may."""


def unsupported(what: Message) -> UnsupportedError:
    return UnsupportedError(
        "The workbench does not convert {what}. Use a GGUF of this model: look under 'Quantizations' on its "
        "huggingface.co page.",
        what=what,
    )


def unfaithful(name: str, key: str, value: object) -> WorkbenchError:
    """For a setting that llama.cpp's converter would accept and drop, so that no converter may be tried."""
    return WorkbenchError(
        "llama.cpp cannot run {name} with {key} = {value}, and would give wrong answers. Choose another model.",
        name=name,
        key=key,
        value=value,
    )


class _Config(msgspec.Struct):
    """The defaults are transformers'."""

    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Layers
    num_attention_heads: Size
    max_position_embeddings: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    rms_norm_eps: Positive = 1e-6
    rope_theta: Positive = 10000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    partial_rotary_factor: float = 1.0
    hidden_act: str = "silu"
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    sliding_window: int | None = None
    use_sliding_window: bool | None = None


@dataclass(frozen=True)
class Decoder:
    config: _Config
    layout: GgufLayout
    head_size: int
    rope_type: str
    rope: Mapping[str, float]
    sees: bool
    """Whether the checkpoint also holds a vision encoder."""

    def metadata(self) -> dict[str, int | float | str]:
        config = self.config
        values: dict[str, int | float | str] = {
            "block_count": config.num_hidden_layers,
            "context_length": config.max_position_embeddings,
            "embedding_length": config.hidden_size,
            "feed_forward_length": config.intermediate_size,
            "vocab_size": config.vocab_size,
            "attention.head_count": self.layout.heads,
            "attention.head_count_kv": self.layout.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
            "rope.dimension_count": self.head_size,
            "rope.freq_base": self.rope["rope_theta"],
        }
        if self.rope_type in ("linear", "yarn"):
            values |= {"rope.scaling.type": self.rope_type, "rope.scaling.factor": self.rope["factor"]}
        if self.rope_type == "yarn":
            values["rope.scaling.original_context_length"] = int(self.rope["original_max_position_embeddings"])
        return {f"{self.layout.architecture}.{key}": value for key, value in values.items()}

    def rope_divisors(self) -> NDArray[np.float32] | None:
        """Llama 3 slows each frequency by its own amount, which GGUF stores as a tensor."""
        if self.rope_type != "llama3":
            return None
        rope = self.rope
        frequencies = rope["rope_theta"] ** (-np.arange(0, self.head_size, 2) / self.head_size)
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return (1 / (kept + (1 - kept) / rope["factor"])).astype(np.float32)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor, under its name in the checkpoint. A tied model may leave out `lm_head.weight`."""
        config, architecture = self.config, self.layout.architecture
        width, inner = config.hidden_size, config.intermediate_size
        queries, keys = self.layout.heads * self.head_size, self.layout.kv_heads * self.head_size
        qwen2 = architecture == "qwen2"
        linears = {
            "self_attn.q_proj": (queries, width, qwen2 or config.attention_bias),
            "self_attn.k_proj": (keys, width, qwen2 or config.attention_bias),
            "self_attn.v_proj": (keys, width, qwen2 or config.attention_bias),
            "self_attn.o_proj": (width, queries, not qwen2 and config.attention_bias),
            "mlp.gate_proj": (inner, width, config.mlp_bias),
            "mlp.up_proj": (inner, width, config.mlp_bias),
            "mlp.down_proj": (width, inner, config.mlp_bias),
        }
        layer: dict[str, tuple[int, ...]] = {
            "input_layernorm.weight": (width,),
            "post_attention_layernorm.weight": (width,),
        }
        for name, (outputs, inputs, biased) in linears.items():
            layer[f"{name}.weight"] = (outputs, inputs)
            if biased:
                layer[f"{name}.bias"] = (outputs,)
        if architecture == "qwen3":
            layer["self_attn.q_norm.weight"] = layer["self_attn.k_norm.weight"] = (self.head_size,)
        model = "model.text_model" if self.sees else "model"
        return {
            f"{model}.embed_tokens.weight": (config.vocab_size, width),
            **{f"{model}.layers.{n}.{name}": shape for n in range(self.layout.layers) for name, shape in layer.items()},
            f"{model}.norm.weight": (width,),
            "lm_head.weight": (config.vocab_size, width),
        }


def read_decoder(document: Mapping[str, Any]) -> Decoder:
    """Check a config.json, and refuse by name whatever cannot be converted faithfully."""
    classes = document.get("architectures")
    name = str(classes[0] if isinstance(classes, list) and classes else document.get("model_type", "?"))
    if document.get("quantization_config") or document.get("quantization"):
        raise unsupported(Message("a checkpoint that is already quantized"))
    sees = name in _VISION_CLASSES
    if sees:
        tied = {"tie_word_embeddings": document.get("tie_word_embeddings", False)}
        document = {**_LLAMA_DEFAULTS, **tied, **section(document, "text_config")}
        name = "LlamaForCausalLM" if document["model_type"] == "llama" else name
    if name not in ARCHITECTURES:
        raise unsupported(Message("the architecture {name}", name=name[:80]))
    architecture = ARCHITECTURES[name]
    try:
        config = msgspec.convert(document, _Config, strict=False)
        rope_type, rope = _read_rope(config)
    except msgspec.ValidationError as error:
        raise WorkbenchError("config.json is not valid: {reason}. Get a fresh copy.", reason=str(error)) from error
    heads = config.num_attention_heads
    head_size = config.head_dim or (128 if architecture == "qwen3" else config.hidden_size // heads)
    slides = config.use_sliding_window if architecture != "llama" else name == "MistralForCausalLM"
    ignored = {
        "hidden_act": config.hidden_act not in ("silu", "swish"),
        "partial_rotary_factor": config.partial_rotary_factor != 1,
        "attention_bias": config.attention_bias and architecture == "qwen3",
        "mlp_bias": config.mlp_bias and architecture != "llama",
        "head_dim": architecture == "qwen2" and head_size * heads != config.hidden_size,
    }
    for key, found in ignored.items():
        if found:
            raise unfaithful(name, key, document[key])
    if slides and 0 < (config.sliding_window or 0) < config.max_position_embeddings:
        raise unsupported(Message("{name} with a sliding window", name=name))
    layout = GgufLayout(architecture, config.num_hidden_layers, heads, config.num_key_value_heads or heads)
    return Decoder(config, layout, head_size, rope_type, rope, sees)


def _read_rope(config: _Config) -> tuple[str, dict[str, float]]:
    """transformers 4 writes `rope_theta` and `rope_scaling`; version 5 puts both in `rope_parameters`."""
    given = {"rope_theta": config.rope_theta, **(config.rope_parameters or {}), **(config.rope_scaling or {})}
    legacy = given.pop("type", None)
    kind = str(given.pop("rope_type", None) or legacy or "default")
    if given.get("partial_rotary_factor") == 1:
        del given["partial_rotary_factor"]
    if kind not in _ROPE_PARAMETERS:
        raise unsupported(Message("RoPE scaling of type {kind}", kind=kind[:80]))
    if set(given) != {"rope_theta", *_ROPE_PARAMETERS[kind]}:
        keys = ", ".join(sorted(given))
        raise unsupported(Message("RoPE scaling of type {kind} with the parameters {keys}", kind=kind, keys=keys))
    return kind, msgspec.convert(given, dict[str, Positive], strict=False)
