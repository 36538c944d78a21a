"""The KV cache against what llama.cpp itself logs when it allocates one."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tests.checkpoints.builders import write_gguf
from workbench.checkpoints import inspect_checkpoint

MIB = 2**20
ALLOCATE = """
import sys, llama_cpp as api
api.llama_backend_init()
model = api.llama_model_load_from_file(sys.argv[1].encode(), api.llama_model_default_params())
for context, kind, full in eval(sys.argv[2]):
    params = api.llama_context_default_params()
    params.n_ctx, params.swa_full, params.n_threads, params.n_threads_batch = context, full, 1, 1
    params.type_k = params.type_v = getattr(api, "GGML_TYPE_" + kind.upper())
    api.llama_free(api.llama_init_from_model(model, params))
    print("NEXT", file=sys.stderr, flush=True)
"""


def assert_equals_llama_cpp(path, cases):
    log = subprocess.run([sys.executable, "-c", ALLOCATE, path, repr(cases)], capture_output=True, text=True).stderr
    logged = [sum(map(float, re.findall(r"KV buffer size = +([\d.]+)", part))) for part in log.split("NEXT")[:-1]]
    report = inspect_checkpoint(path)
    ours = [report.estimate_fit(context, kind, full_window=full).kv_cache / MIB for context, kind, full in cases]
    assert ours == pytest.approx(logged, abs=0.011), log[-2000:]


def toy(path, architecture, layers, keys, shapes):
    metadata = {"block_count": layers, "embedding_length": 64, "feed_forward_length": 64, "context_length": 4096}
    metadata |= {"vocab_size": 32, "attention.layer_norm_rms_epsilon": 1e-5, "attention.head_count": 1, **keys}
    shapes |= dict.fromkeys(("attn_norm", "ffn_norm"), (64,)) | dict.fromkeys(
        ("ffn_gate", "ffn_up", "ffn_down"), (64, 64)
    )
    named = {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in shapes.items()}
    named |= {"token_embd": (32, 64), "output_norm": (64,)}
    tensors = {f"{name}.weight": np.ones(shape, np.float32) for name, shape in named.items()}
    metadata = {f"{architecture}.{key}": value for key, value in metadata.items()} | {"tokenizer.ggml.model": "none"}
    return write_gguf(path, tensors, metadata, architecture)


def test_smollm2(small_gguf, small_checkpoint):
    assert_equals_llama_cpp(small_gguf, [(2048, "f16", True), (2048, "q8_0", True), (700, "q4_0", True)])
    assert inspect_checkpoint(small_checkpoint, context=2048).fit.kv_cache == 45 * MIB


def test_sliding_windows(tmp_path):
    shapes = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (64, 64))
    shapes |= dict.fromkeys(("attn_q_norm", "attn_k_norm", "post_attention_norm", "post_ffw_norm"), (64,))
    path = toy(tmp_path / "m.gguf", "gemma3", 6, {"attention.sliding_window": 300}, shapes)
    assert_equals_llama_cpp(path, [(2048, "f16", False), (2048, "f16", True), (512, "f16", False)])


def test_latent_attention(tmp_path):
    lengths = {"key_length": 96, "value_length": 64, "key_length_mla": 48, "value_length_mla": 16}
    keys = {f"attention.{key}": value for key, value in (lengths | {"kv_lora_rank": 64, "q_lora_rank": 32}).items()}
    keys |= {"rope.dimension_count": 32, "leading_dense_block_count": 2, "expert_feed_forward_length": 64}
    keys |= {"expert_shared_count": 1}
    shapes = {"attn_q_a": (32, 64), "attn_q_a_norm": (32,), "attn_q_b": (48, 32), "attn_kv_a_mqa": (96, 64)}
    shapes |= {"attn_kv_a_norm": (64,), "attn_k_b": (1, 64, 16), "attn_v_b": (1, 16, 64), "attn_output": (64, 16)}
    assert_equals_llama_cpp(toy(tmp_path / "m.gguf", "deepseek2", 2, keys, shapes), [(2048, "f16", True)])


@pytest.mark.parametrize(
    ("keys", "caching"),
    [
        ({"attention.head_count_kv": [1, 0, 2, 0]}, 3),
        ({"attention.shared_kv_layers": 1}, 3),
        ({"full_attention_interval": 4}, 1),
    ],
)
def test_layers_that_cache_nothing(keys, caching, tmp_path):
    report = inspect_checkpoint(toy(tmp_path / "m.gguf", "toy", 4, keys, {}), context=2048)
    assert report.fit.kv_cache == caching * MIB // 2


def test_the_longest_context_fits_and_the_next_does_not(small_gguf):
    report = inspect_checkpoint(small_gguf, memory="330 MB")
    longest = report.fit.longest_context
    assert [report.estimate_fit(tokens, memory=330_000_000).fits for tokens in (longest, longest + 1)] == [True, False]
    assert [report.estimate_fit(1, memory=memory).longest_context for memory in (10**8, 10**11)] == [0, 8192]
