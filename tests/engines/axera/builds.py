"""Folders laid out as Pulsar2's are, whose .axmodel files the double can run."""

import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from ml_dtypes import bfloat16
from safetensors import safe_open

DOUBLE = Path(__file__).parent / "double"
EMBEDDINGS = "model.embed_tokens.weight.bfloat16.bin"
TOKENIZER_FILES = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
# (new tokens, room for cached ones). All have a context of 447.
GROUPS = {
    "dense": [(1, 447), (128, 0), (128, 128), (128, 256)],
    "sparse": [(1, 447), (128, 0), (128, 256)],
    "one prefill": [(1, 447), (128, 0)],
    "no prefill": [(1, 447)],
    "several decodes": [(1, 130), (128, 128), (1, 447), (128, 0), (1, 260)],
}


@contextmanager
def double_installed():
    """The double is found as `axengine`, here and in any engine process that is started meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(DOUBLE)
        patch.setenv("OPENBLAS_NUM_THREADS", "1")  # its matrices are small, and idle threads spin
        try:
            yield
        finally:
            sys.modules.pop("axengine", None)


def write_tokenizer(folder, size=512):
    """A byte-level tokenizer of `size` tokens with a ChatML template."""
    spellings = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    spellings += [f"Ġw{number}" for number in range(size - 258)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({text: id for id, text in enumerate(spellings)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>", "chat_template": CHATML}))
    return folder


def write_random_llama(folder):
    """A two-layer checkpoint made without torch, for tests that need no oracle."""
    from safetensors.numpy import save_file

    sizes = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 512}
    config = {"model_type": "llama", "num_hidden_layers": 2, "rms_norm_eps": 1e-5, "rope_theta": 1e4, **sizes}
    shapes = {"model.embed_tokens": (512, 64), "lm_head": (512, 64), "model.norm": (64,)}
    for layer in ("model.layers.0", "model.layers.1"):
        shapes |= {f"{layer}.{name}_layernorm": (64,) for name in ("input", "post_attention")}
        shapes |= {f"{layer}.self_attn.{name}_proj": (32 if name in "kv" else 64, 64) for name in "qkvo"}
        shapes |= {f"{layer}.mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")}
    random = np.random.default_rng(0)
    weights = {f"{name}.weight": random.normal(len(shape) == 1, 0.15, shape) for name, shape in shapes.items()}
    write_tokenizer(folder)
    save_file({name: values.astype(bfloat16) for name, values in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_build(root, checkpoint, groups=GROUPS["dense"], layout="sibling", embeddings=EMBEDDINGS, **layer_spec):
    """Returns the folder of the layers."""
    config = json.loads((checkpoint / "config.json").read_bytes())
    config = config.get("text_config", config)
    hidden, vocabulary, count = config["hidden_size"], config["vocab_size"], config["num_hidden_layers"]
    width = config["num_key_value_heads"] * (config.get("head_dim") or hidden // config["num_attention_heads"])
    folder = root / "Model_axmodel" if layout == "sibling" else root
    folder.mkdir(parents=True, exist_ok=True)
    prefix = config["model_type"]
    template = f"{prefix}_p128_l%d_together.axmodel" if len(groups) > 1 else f"{prefix}_l%d.axmodel"
    shared = {"checkpoint": str(checkpoint), "hidden": hidden}
    for layer in range(count):
        spec = {"layer": layer, "groups": groups, "width": width, "dummy_width": hidden, "suffixed": [], **layer_spec}
        (folder / (template % layer)).write_text(json.dumps({**shared, **spec}))
    (folder / f"{prefix}_post.axmodel").write_text(json.dumps({**shared, "outputs": {"output": vocabulary}}))

    with safe_open(checkpoint / "model.safetensors", "numpy") as file:
        table = file.get_tensor(next(name for name in file.keys() if name.endswith("embed_tokens.weight")))  # noqa: SIM118
    if embeddings.endswith(".npy"):
        np.save(folder / embeddings, table.astype(np.float32))
    else:
        table.astype(np.float32 if "float32" in embeddings else bfloat16).tofile(folder / embeddings)

    if layout == "axllm":
        package = {
            "model_name": "Model",
            "tokenizer_type": "Qwen3",
            "url_tokenizer_model": "tokenizer.txt",
            "template_filename_axmodel": template,
            "axmodel_num": count,
            "filename_post_axmodel": f"{prefix}_post.axmodel",
            "filename_tokens_embed": embeddings,
            "tokens_embed_num": vocabulary,
            "tokens_embed_size": hidden,
        }
        (folder / "config.json").write_text(json.dumps(package))
        (folder / "tokenizer.txt").write_text("ax-llm's own format")
    else:
        beside = root / "Model" if layout == "sibling" else root
        beside.mkdir(exist_ok=True)
        for name in TOKENIZER_FILES:
            if (checkpoint / name).exists():
                shutil.copyfile(checkpoint / name, beside / name)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_bytes()), **changes}))
