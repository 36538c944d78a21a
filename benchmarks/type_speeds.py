"""How long each block type takes to read a prompt, as a multiple of Q8_0's time. Calibration's table comes from this.

python -m benchmarks.type_speeds [--rounds N]

Each type gets a random model of two layers. LLAMA_CPU_KERNELS=haswell gives the times of a CPU with only AVX2.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from benchmarks.timing import alternate
from tests.checkpoints.builders import write_gguf
from workbench.convert.calibration.mix import TYPES
from workbench.core.machine import usable_threads
from workbench.llama.blocks import block_type
from workbench.llama.context import Context, Feed
from workbench.llama.model import Model

WIDTH, LAYERS, TOKENS = 1024, 2, 128
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def random_model(path: Path, kind: str) -> Path:
    rows = np.random.default_rng(0).normal(0, 0.02, (32, WIDTH)).astype(np.float32)
    packed = np.tile(block_type(kind).pack(rows, np.ones(WIDTH, np.float32)), (WIDTH // len(rows), 1))
    plain = gguf.GGMLQuantizationType.F32
    norm = (np.ones(WIDTH, np.float32), plain)
    tensors = {"token_embd.weight": (rows, plain), "output_norm.weight": norm}
    for layer in range(LAYERS):
        tensors |= {f"blk.{layer}.{name}.weight": (packed, gguf.GGMLQuantizationType[kind]) for name in MATRICES}
        tensors |= {f"blk.{layer}.{name}.weight": norm for name in ("attn_norm", "ffn_norm")}
    sizes = {"block_count": LAYERS, "embedding_length": WIDTH, "feed_forward_length": WIDTH, "context_length": 512}
    sizes |= {"vocab_size": len(rows), "attention.head_count": 8, "attention.layer_norm_rms_epsilon": 1e-5}
    metadata = {f"llama.{key}": value for key, value in sizes.items()} | {"tokenizer.ggml.model": "none"}
    return write_gguf(path, tensors, metadata, "llama")


def seconds(context: Context) -> float:
    context.keep(0, 0)
    started = time.perf_counter()
    context.decode([Feed(0, 0, [token % 32 for token in range(TOKENS)], 1)])
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        models = {kind: Model(random_model(Path(folder, kind), kind)) for kind in TYPES}
        contexts = {kind: Context(model, cells=TOKENS, threads=usable_threads()) for kind, model in models.items()}
        times = alternate({kind: partial(seconds, context) for kind, context in contexts.items()}, rounds)
    print(", ".join(f"{kind} {taken / times['Q8_0']:.2f}" for kind, taken in times.items()))


if __name__ == "__main__":
    main()
