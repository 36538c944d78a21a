"""Models of each kind, small enough to have nothing but their headers right."""

import numpy as np

from tests.checkpoints.builders import write_folder, write_gguf

WIDTH = 32


def ones(*names, value=1):
    return {name: np.full((4, WIDTH), value, np.float16) for name in names}


def chat_gguf(path, value=1, metadata=(), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = ones("token_embd.weight", "blk.0.attn_q.weight", value=value)
    return write_gguf(path, tensors, {"llama.embedding_length": WIDTH, **dict(metadata)}, **options)


def projector(path, width=WIDTH):
    return write_gguf(path, ones("mm.fc.weight"), {"clip.vision.projection_dim": width}, "clip")


def importance_matrix(path):
    return write_gguf(path, ones("blk.0.attn_q.weight.in_sum2"), {"general.type": "imatrix"})


def checkpoint(folder, architecture="LlamaForCausalLM", value=1, config=(), **side_files):
    config = {"architectures": [architecture], "model_type": "llama", "vocab_size": 4, **dict(config)}
    return write_folder(folder, ones("embed.weight", value=value), config_json=config, **side_files)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
