"""Small checkpoints of random weights, generated on demand, so that there is something to inspect offline."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from workbench.checkpoints.inspection import Inspection
from workbench.checkpoints.report import Report
from workbench.core.progress import OnProgress
from workbench.models.gguf_layout import GgufLayout
from workbench.models.refs import LocalRef
from workbench.models.schemes.laya import GROUP, SCALE
from workbench.settings import Settings

Example = Literal["int4", "damaged", "gguf"]
Arrays = dict[str, NDArray[Any]]
_LAYERS, _HIDDEN, _WIDE, _HEADS, _KV_HEADS, _VOCABULARY, _CONTEXT = 6, 128, 384, 4, 2, 1024, 8192
_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": _LAYERS,
    "hidden_size": _HIDDEN,
    "intermediate_size": _WIDE,
    "num_attention_heads": _HEADS,
    "num_key_value_heads": _KV_HEADS,
    "vocab_size": _VOCABULARY,
    "max_position_embeddings": _CONTEXT,
    "tie_word_embeddings": True,
}


def inspect_example(example: Example, settings: Settings, scratch: Path, progress: OnProgress) -> Report:
    """Writes the example and its source under `scratch`, scans it, and compares the two."""
    weights = _weights()
    source = _write_folder(scratch / "generated-fp32", weights, "fp32")
    if example == "gguf":
        path = _write_gguf(scratch / "generated-Q4_0.gguf", weights)
    elif example == "int4":
        path = _write_folder(scratch / "generated-int4", _int4(weights), "int4")
    else:
        path = _write_folder(scratch / "generated-damaged", _damaged(_int4(weights)), "int8")
    inspection = Inspection(settings, scratch, LocalRef(path), scan=True, against=LocalRef(source))
    return replace(inspection, known_shapes={name: values.shape for name, values in weights.items()}).run(progress)


def _weights() -> Arrays:
    random, narrow = np.random.default_rng(0), _HIDDEN // _HEADS * _KV_HEADS
    shapes = {f"self_attn.{name}_proj": (narrow if name in "kv" else _HIDDEN, _HIDDEN) for name in "qkvo"}
    shapes |= {"mlp.gate_proj": (_WIDE, _HIDDEN), "mlp.up_proj": (_WIDE, _HIDDEN), "mlp.down_proj": (_HIDDEN, _WIDE)}
    weights = {"model.embed_tokens": random.normal(0, 0.05, (_VOCABULARY, _HIDDEN)), "model.norm": np.ones(_HIDDEN)}
    for layer in range(_LAYERS):
        for name, shape in shapes.items():  # tails of differing weight, so that some modules lose more
            weights[f"model.layers.{layer}.{name}"] = 0.03 * random.standard_t(random.uniform(3, 12), shape)
        for name in ("input_layernorm", "post_attention_layernorm"):
            weights[f"model.layers.{layer}.{name}"] = random.normal(1, 0.1, _HIDDEN)
    return {f"{name}.weight": values.astype(np.float32) for name, values in weights.items()}


def _int4(weights: Arrays) -> Arrays:
    stored: Arrays = {name: values.astype(np.float16) for name, values in weights.items()}
    for name, groups in ((name, values.reshape(-1, GROUP)) for name, values in weights.items() if values.ndim > 1):
        scales = np.abs(groups).max(axis=1) / 7
        codes = (np.rint(groups / scales[:, None]) + 8).astype(np.uint8).ravel()
        stored |= {name: codes[::2] << 4 | codes[1::2], f"{name}.{SCALE}": scales.astype(np.float16)}
    return stored


def _damaged(stored: Arrays) -> Arrays:
    stored[f"model.layers.1.mlp.up_proj.weight.{SCALE}"][5:8] = np.nan
    stored["model.layers.2.self_attn.q_proj.weight"][1000:1512] = 0
    stored[f"model.layers.4.mlp.down_proj.weight.{SCALE}"][:100] = 0
    del stored[f"model.layers.5.self_attn.v_proj.weight.{SCALE}"]
    return stored


def _write_folder(folder: Path, stored: Arrays, precision: str) -> Path:
    folder.mkdir()
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(_CONFIG))
    (folder / "PRECISION.txt").write_text(precision)
    return folder


def _write_gguf(path: Path, weights: Arrays) -> Path:
    import gguf

    writer, layout = gguf.GGUFWriter(path, "llama"), GgufLayout("llama", _LAYERS, _HEADS, _KV_HEADS)
    writer.add_name("Generated example with random weights")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_block_count(_LAYERS)
    writer.add_context_length(_CONTEXT)
    writer.add_embedding_length(_HIDDEN)
    writer.add_feed_forward_length(_WIDE)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KV_HEADS)
    for source_name, values in weights.items():
        name = layout.gguf_name(source_name) or source_name
        matrix_type = "Q8_0" if "embd" in name or "attn_v" in name else "Q4_0"
        kind = gguf.GGMLQuantizationType["F32" if values.ndim == 1 else matrix_type]
        writer.add_tensor(name, gguf.quantize(layout.to_gguf(name, values), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
