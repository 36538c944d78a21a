"""The vision half of an Idefics3 or SmolVLM checkpoint as a projector: a second GGUF, which turns pictures to rows."""

from collections.abc import Mapping
from typing import Annotated

import gguf
import msgspec

from workbench.convert.architecture import Layers, Positive, Size, unfaithful
from workbench.convert.gguf_writer import GgufPlan, Output, check_tensors
from workbench.errors import WorkbenchError
from workbench.models.checkpoint import Checkpoint
from workbench.models.config import section
from workbench.models.tensor import Tensor

PREFIXES = ("model.vision_model.", "model.connector.")
_PerChannel = Annotated[list[float], msgspec.Meta(min_length=3, max_length=3)]


class _Encoder(msgspec.Struct):
    """The defaults, here and below, are transformers'. SmolVLM2's config.json leaves many keys out."""

    hidden_size: Size = 1152
    intermediate_size: Size = 3072
    num_hidden_layers: Layers = 12
    num_attention_heads: Size = 16
    image_size: Size = 224
    patch_size: Size = 32
    layer_norm_eps: Positive = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"


class _Model(msgspec.Struct):
    vision_config: _Encoder = msgspec.field(default_factory=_Encoder)
    scale_factor: Size = 2


class _Edge(msgspec.Struct):
    longest_edge: Size = 4 * 364


class _Preprocessor(msgspec.Struct):
    image_mean: _PerChannel
    image_std: _PerChannel
    size: _Edge = msgspec.field(default_factory=_Edge)


def plan_projector(checkpoint: Checkpoint, tensors: Mapping[str, Tensor], text_width: int) -> GgufPlan:
    """`tensors` are those whose names start with `PREFIXES`. Matrices become F16, whatever the text half becomes."""
    try:
        model = msgspec.convert(checkpoint.read("config.json"), _Model, strict=False)
    except msgspec.ValidationError as error:
        raise WorkbenchError("config.json is not valid: {reason}. Get a fresh copy.", reason=str(error)) from error
    encoder, preprocessor = model.vision_config, _read_preprocessor(checkpoint)
    if encoder.hidden_act != "gelu_pytorch_tanh":
        raise unfaithful(checkpoint.name, "vision_config.hidden_act", encoder.hidden_act)
    shapes = _shapes(model, text_width)
    check_tensors(tensors, shapes)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, encoder.num_hidden_layers)
    outputs = []
    for source_name, shape in shapes.items():
        name = names.get_name(source_name, try_suffixes=(".weight", ".bias")) or ""
        type_name = "F32" if len(shape) == 1 or ".embeddings." in source_name else "F16"
        outputs.append(Output(name, tensors[source_name], shape, type_name))
    metadata = {
        "clip.has_vision_encoder": True,
        "clip.projector_type": "idefics3",
        "clip.use_gelu": True,
        "clip.vision.projection_dim": text_width,
        "clip.vision.image_size": encoder.image_size,
        "clip.vision.patch_size": encoder.patch_size,
        "clip.vision.embedding_length": encoder.hidden_size,
        "clip.vision.feed_forward_length": encoder.intermediate_size,
        "clip.vision.block_count": encoder.num_hidden_layers,
        "clip.vision.attention.head_count": encoder.num_attention_heads,
        "clip.vision.attention.layer_norm_epsilon": encoder.layer_norm_eps,
        "clip.vision.projector.scale_factor": model.scale_factor,
        "clip.vision.image_mean": preprocessor.image_mean,
        "clip.vision.image_std": preprocessor.image_std,
        "clip.vision.preproc_image_size": preprocessor.size.longest_edge,
    }
    return GgufPlan("clip", checkpoint.name, "F16", metadata, outputs, kind="mmproj")


def _read_preprocessor(checkpoint: Checkpoint) -> _Preprocessor:
    """transformers 4 saves it as a file of its own, and version 5 as a part of processor_config.json."""
    nested = section(checkpoint.configs.json("processor_config.json"), "image_processor")
    try:
        return msgspec.convert(nested or checkpoint.read("preprocessor_config.json"), _Preprocessor, strict=False)
    except msgspec.ValidationError as error:
        raise WorkbenchError(
            "The image processor's config is not valid: {reason}. Get a fresh copy.", reason=str(error)
        ) from error


def _shapes(model: _Model, text_width: int) -> dict[str, tuple[int, ...]]:
    encoder = model.vision_config
    width, inner, patch = encoder.hidden_size, encoder.intermediate_size, encoder.patch_size
    layer: dict[str, tuple[int, ...]] = {
        **{f"self_attn.{name}_proj": (width, width) for name in ("q", "k", "v", "out")},
        "layer_norm1": (width,),
        "mlp.fc1": (inner, width),
        "mlp.fc2": (width, inner),
        "layer_norm2": (width,),
    }
    modules: dict[str, tuple[int, ...]] = {"embeddings.patch_embedding": (width, 3, patch, patch)}
    for number in range(encoder.num_hidden_layers):
        modules |= {f"encoder.layers.{number}.{name}": shape for name, shape in layer.items()}
    modules["post_layernorm"] = (width,)
    shapes: dict[str, tuple[int, ...]] = {
        "model.vision_model.embeddings.position_embedding.weight": ((encoder.image_size // patch) ** 2, width),
        "model.connector.modality_projection.proj.weight": (text_width, width * model.scale_factor**2),
    }
    for name, shape in modules.items():
        shapes |= {f"model.vision_model.{name}.weight": shape, f"model.vision_model.{name}.bias": shape[:1]}
    return shapes
