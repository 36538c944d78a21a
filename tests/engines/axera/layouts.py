"""Tiny random models of the layouts that need work on the host, and ax-llm packages of them for the double."""

import json
import shutil

import numpy as np
import tokenizers
from ml_dtypes import bfloat16
from safetensors.numpy import load_file

from tests.engines.axera.builds import GROUPS, edit_json, write_build, write_tokenizer
from tests.engines.axera.tokenizer_files import Vocabulary

MARKERS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<img>", "</img>", "<IMG_CONTEXT>"]
IDS = {marker: 512 - len(MARKERS) + number for number, marker in enumerate(MARKERS)}
ENCODER = "vision.axmodel"
TEXT = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 512,
    "initializer_range": 0.1,
}
QWEN = {
    "image_token_id": IDS["<|image_pad|>"],
    "vision_start_token_id": IDS["<|vision_start|>"],
    "vision_config": {
        "depth": 3,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_heads": 2,
        "out_hidden_size": 64,
        "num_position_embeddings": 64,
        "initializer_range": 0.1,
    },
}
CONFIGS = {
    "qwen3_5": {
        **QWEN,
        "text_config": {
            **TEXT,
            "layer_types": ["linear_attention", "full_attention"] * 2,
            "head_dim": 32,
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "rope_parameters": {"rope_theta": 100.0, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
        },
    },
    "qwen3_vl": {
        **QWEN,
        "vision_config": {**QWEN["vision_config"], "deepstack_visual_indexes": [0, 1, 2]},
        "text_config": {**TEXT, "head_dim": 16, "rope_parameters": {"rope_theta": 100.0, "mrope_section": [4, 2, 2]}},
    },
    "internvl": {
        "image_token_id": IDS["<IMG_CONTEXT>"],
        "text_config": {**TEXT, "model_type": "qwen2", "num_hidden_layers": 2},
        "vision_config": {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2},
    },
    "gemma4_text": {
        **TEXT,
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention", "full_attention"] * 3,
        "sliding_window": 40,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 16,
        "vocab_size_per_layer_input": 512,
        "head_dim": 16,
        "global_head_dim": 32,
    },
}
SLOTS = {"internvl": "<IMG_CONTEXT>\n", "gemma4_text": ""}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ SLOT if part.type == 'image' else part.text }}{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n"
)


def write_checkpoint(kind, folder):
    """Returns transformers' model, whose weights are all exact in bfloat16."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    torch.manual_seed(0)
    auto = AutoModelForCausalLM if kind == "gemma4_text" else AutoModelForImageTextToText
    model = auto.from_config(AutoConfig.for_model(kind, **json.loads(json.dumps(CONFIGS[kind])))).eval()
    for name, weights in model.named_parameters():
        # Norms and biases start as constants, which would hide their being left out.
        values = weights.data + (weights.ndim == 1) * 0.1 * torch.randn_like(weights)
        if name.endswith("A_log"):  # as made, a head forgets within a token or two, and a wrong state would not show
            values = values * 0 - 4
        if kind == "gemma4_text" and "q_norm" in name:  # its scores are not scaled, and sharp ones magnify rounding
            values = values / 4
        weights.data = values.bfloat16().float()
    model.save_pretrained(folder)
    write_tokenizer(folder, 512 - len(MARKERS))
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    slot = SLOTS.get(kind, "<|vision_start|><|image_pad|><|vision_end|>")
    edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE.replace("SLOT", json.dumps(slot)))
    return model


def write_package(folder, checkpoint, groups=GROUPS["dense"], recurrent=None, **encoder):
    """`recurrent` changes the recurrent layers' spec, and `encoder` the vision encoder's."""
    whole = json.loads((checkpoint / "config.json").read_bytes())
    config = whole.get("text_config", whole)
    write_build(folder, checkpoint, groups, layout="axllm", axes=3 if "qwen3" in whole["model_type"] else 1)
    (folder / "tokenizer.txt").unlink()
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.json"):
        if (checkpoint / name).exists():
            shutil.copyfile(checkpoint / name, folder / name)
    template = json.loads((folder / "config.json").read_bytes())["template_filename_axmodel"]
    layers = [folder / (template % number) for number in range(config["num_hidden_layers"])]
    if whole["model_type"] == "qwen3_5":
        edit_json(folder / "config.json", full_attention_interval=2)
        # In bfloat16, rounding the state after each of a hundred tokens is enough to pass the tests' bound.
        spec = {"states": [(1, 3, 96), (1, 4, 16, 8)], "state_type": "float32", "axes": 1}
        for path in layers[::2]:
            edit_json(path, **spec | (recurrent or {}))
    if whole["model_type"] == "gemma4_text":
        _add_gemma4(folder, checkpoint, config, layers)
    else:
        _add_encoder(folder, checkpoint, whole["model_type"], encoder)
    return folder


def as_published(folder, tokenizer_type):
    """With a tokenizer.txt in place of the Hugging Face files."""
    (folder / "tokenizer.txt").write_bytes(Vocabulary.of_folder(folder).export("BPE"))
    for path in [*folder.glob("tokenizer*.json"), *folder.glob("chat_template.json")]:
        path.unlink()
    edit_json(folder / "config.json", tokenizer_type=tokenizer_type)
    return folder


def _add_gemma4(folder, checkpoint, config, layers):
    for number, path in enumerate(layers):
        own = {"extra_inputs": ["per_layer_input"], "extra_width": 16}
        edit_json(path, width=64 if number % 2 else 32, borrows=number >= 4, **own)
    weights = load_file(checkpoint / "model.safetensors")
    weights["model.embed_tokens_per_layer.weight"].astype(bfloat16).tofile(folder / "per_layer.bfloat16.bin")
    for name in ("per_layer_model_projection.weight", "per_layer_projection_norm.weight"):
        np.save(folder / f"{name}.npy", weights[f"model.{name}"])
    edit_json(
        folder / "config.json",
        vlm_type="Gemma4VL",
        filename_tokens_embed_per_layer="per_layer.bfloat16.bin",
        text_config={key: config[key] for key in ("layer_types", "sliding_window", "num_kv_shared_layers")},
    )


def _add_encoder(folder, checkpoint, kind, changes):
    spec = {"takes": "uint8", "gives": "float32", "count": 1}
    if kind == "internvl":
        spec |= {"shape": (1, 448, 448, 3), "rows": (1, 256, 64)}
        stated = {"vlm_type": "InternVL3"}
    elif kind == "idefics3":
        spec |= {"shape": (1, 512, 512, 3), "rows": (1, 64, 576)}
        stated = {"vlm_type": "SmolVLM2"}
    else:
        spec |= {"shape": (1, 576, 512, 3), "rows": (144, 64), "patches": (24, 24), "count": 1 + 3 * ("vl" in kind)}
        stated = {"vlm_type": "Qwen3VL", "vision_width": 384, "vision_height": 384}
    (folder / ENCODER).write_text(json.dumps({"encoder": str(checkpoint), **spec, **changes}))
    edit_json(folder / "config.json", filename_image_encoder_axmodel=ENCODER, **stated)
