"""The KV cache against what llama.cpp itself logs when it allocates one."""

import re
import subprocess
import sys

import gguf
import numpy as np
import pytest

from tests.checkpoints.builders import write_folder, write_gguf
from workbench.checkpoints import inspect_checkpoint
from workbench.checkpoints.fit import estimate_memory
from workbench.llama.kernels import CHOICE_VARIABLE, uses_amx
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.repacking import repacked_copies
from workbench.settings import Settings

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


def toy(path, architecture, layers, keys, shapes, matrices="F32", last_norm="output_norm"):
    """`shapes` are those of every layer's own tensors, or a list with an entry for each layer."""
    metadata = {"block_count": layers, "embedding_length": 64, "feed_forward_length": 64, "context_length": 4096}
    metadata |= {"vocab_size": 4096, "attention.layer_norm_rms_epsilon": 1e-5, "attention.head_count": 1, **keys}
    shared = dict.fromkeys(("attn_norm", "ffn_norm"), (64,))
    shared |= dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), (64, 64))
    named = {"token_embd": (4096, 64), last_norm: (64,)}
    for layer, own in enumerate(shapes if isinstance(shapes, list) else [shapes] * layers):
        named |= {f"blk.{layer}.{name}": shape for name, shape in (own | shared).items()}
    tensors = {}
    for name, shape in named.items():
        kind = gguf.GGMLQuantizationType[matrices if len(shape) > 1 else "F32"]
        suffix = "" if name.endswith((".bias", "ssm_a", "ssm_d")) else ".weight"
        tensors[name + suffix] = (gguf.quantize(np.ones(shape, np.float32), kind), kind)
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
    report = inspect_checkpoint(small_gguf, memory="517 MB")
    longest = report.fit.longest_context
    assert [report.estimate_fit(tokens, memory=517_000_000).fits for tokens in (longest, longest + 1)] == [True, False]
    assert [report.estimate_fit(1, memory=memory).longest_context for memory in (10**8, 10**11)] == [0, 8192]
    limits = [report.estimate_fit(memory=memory).limited_by for memory in (517_000_000, 10**11)]
    assert limits == ["memory", "training"]
    fit = estimate_memory(small_gguf, Settings(), report.fit.total)
    assert (fit.setups["engine"].fits, fit.to_dict()["fits"], fit.product) == (True, False, fit.setups["page"])
    assert report.estimate_fit(8193, memory=10**11).fits is False
    assert estimate_memory(small_gguf, Settings(profile="kiosk")).product.bytes > fit.product.bytes + 200_000_000
    assert estimate_memory(small_gguf, Settings(page=False)).product.bytes == fit.setups["routes"].bytes


ENGINE = """
import sys, llama_cpp as api
from pathlib import Path
from workbench.engines import llamacpp
from workbench.core.progress import no_progress
from workbench.llama.library import library
from workbench.settings import Settings
library()
log = api.llama_log_callback(lambda level, text, _: print(text.decode(errors="replace"), end=""))
api.llama_log_set(log, None)
llamacpp.GgufVocabulary = lambda model: None  # these toys have no tokenizer
llamacpp.load(Path(sys.argv[1]), Settings(**eval(sys.argv[2])), no_progress)
"""


def assert_equals_the_engine(path, **settings):
    """Against the buffers that llama.cpp logs when the chat engine loads the file. Returns the estimate."""
    settings |= {"threads": 1, "gpu_layers": 0}
    done = subprocess.run([sys.executable, "-c", ENGINE, path, repr(settings)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + done.stdout[-2000:]
    last_context = done.stdout.rpartition("constructing llama_context")[2]
    places = {"(?:REPACK|AMX) model": done.stdout, "KV": last_context, "RS": last_context}
    logged = [sum(map(float, re.findall(rf"{kind} buffer size = +([\d.]+)", log))) for kind, log in places.items()]
    fit = estimate_memory(path, Settings(**settings))
    copies = sum(
        size for _, size in repacked_copies(open_gguf(path).tensors.values(), amx=uses_amx(settings.get("amx")))
    )
    assert [copies / MIB, fit.kv_cache / MIB, fit.recurrent_state / MIB] == pytest.approx(logged, abs=0.011)
    return fit


ATTENTION = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (64, 64))
HEAD_NORMS = dict.fromkeys(("attn_q_norm", "attn_k_norm"), (64,))


@pytest.mark.slow
def test_the_engines_short_window_cache_type_and_repacking(tmp_path):
    shapes = ATTENTION | HEAD_NORMS | dict.fromkeys(("post_attention_norm", "post_ffw_norm"), (64,))
    path = toy(tmp_path / "m.gguf", "gemma3", 6, {"attention.sliding_window": 300}, shapes, matrices="Q4_0")
    fit = assert_equals_the_engine(path, context=8192, slots=3, cache_type="q8_0")
    assert fit.context == 4096


@pytest.mark.slow
def test_amx_copies_the_weights_unless_it_is_turned_off(small_gguf, monkeypatch):
    monkeypatch.delenv(CHOICE_VARIABLE, raising=False)
    if not uses_amx(None):
        pytest.skip("this CPU or this build of llama.cpp has no AMX")
    assert assert_equals_the_engine(small_gguf).repacked > small_gguf.stat().st_size / 10
    assert assert_equals_the_engine(small_gguf, amx=False).repacked == 0


@pytest.mark.slow
def test_the_engines_recurrent_state(tmp_path):
    convolution = {"shortconv.conv": (64, 3), "shortconv.in_proj": (192, 64), "shortconv.out_proj": (64, 64)}
    keys = {"attention.head_count_kv": [0, 1, 0, 0], "shortconv.l_cache": 3}
    layers = [ATTENTION | HEAD_NORMS if heads else convolution for heads in keys["attention.head_count_kv"]]
    path = toy(tmp_path / "lfm2.gguf", "lfm2", 4, keys, layers, last_norm="token_embd_norm")
    assert assert_equals_the_engine(path, slots=16).recurrent_state > MIB / 10

    keys = {"ssm.conv_kernel": 4, "ssm.inner_size": 128, "ssm.state_size": 32, "ssm.group_count": 2}
    keys |= {"ssm.time_step_rank": 8, "attention.head_count_kv": [0, 1, 0], "logit_scale": 1.0}
    mamba = {"ssm_in": (392, 64), "ssm_conv1d": (256, 4), "ssm_norm": (2, 64), "ssm_out": (64, 128)}
    mamba |= {"ssm_conv1d.bias": (256,), "ssm_dt.bias": (8,), "ssm_a": (8, 1), "ssm_d": (8, 1)}
    path = toy(tmp_path / "granite.gguf", "granitehybrid", 3, keys, [mamba, ATTENTION, mamba])
    assert assert_equals_the_engine(path).recurrent_state > MIB / 10


# A Mamba layer of these sizes keeps 3 columns of 256 + 2 x 16 values for its convolution, and a state of 256 x 16.
MAMBA = {"mamba_d_state": 16, "mamba_d_conv": 4, "mamba_expand": 2, "mamba_n_groups": 1}
DELTA = {"linear_num_key_heads": 1, "linear_key_head_dim": 16, "linear_num_value_heads": 8, "linear_value_head_dim": 32}
NEMOTRON = {"mamba_num_heads": 8, "mamba_head_dim": 32, "ssm_state_size": 16, "n_groups": 1, "conv_kernel": 4}


@pytest.mark.parametrize(
    ("model_type", "config", "attending", "recurrent"),
    [
        ("nemotron_h", {"hybrid_override_pattern": "M-M*M-M-", **NEMOTRON}, 1, 4),
        (
            "nemotron_h",
            {"layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"] * 2, **NEMOTRON},
            2,
            2,
        ),
        ("jamba", {"attn_layer_period": 4, "attn_layer_offset": 2, **MAMBA}, 2, 6),
        ("bamba", {"attn_layer_indices": [1, 4, 6], **MAMBA}, 3, 5),
        ("granitemoehybrid", {"layer_types": ["mamba"] * 7 + ["attention"], **MAMBA}, 1, 7),
        ("zamba2", {"layers_block_type": ["mamba", "hybrid"] * 4, **MAMBA}, 4, 8),
        ("falcon_h1", MAMBA, 8, 8),
        ("mamba2", MAMBA, 0, 8),
        ("qwen3_5_text", DELTA, 2, 6),
        ("plamo2", {"mamba_step": 2, **MAMBA}, 4, 4),
        ("lfm2", {"full_attn_idxs": [2, 5]}, 2, 0),
        ("kimi_linear", {"linear_attn_config": {"full_attn_layers": [4, 8]}}, 2, 0),
        ("llama", {}, 8, 0),
    ],
)
def test_each_way_that_a_config_places_its_attention(model_type, config, attending, recurrent, tmp_path):
    config = config | {"model_type": model_type, "num_hidden_layers": 8, "hidden_size": 128}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    folder = write_folder(tmp_path, {"w": np.ones(2)}, config_json=config)
    fit = inspect_checkpoint(folder, context=4096, settings=Settings(slots=1, draft_tokens=0)).fit
    assert (fit.kv_cache, fit.recurrent_state) == (attending * MIB, recurrent * 4 * (3 * 288 + 256 * 16))


def test_a_checkpoint_is_charged_for_the_file_that_chat_makes_of_it(small_checkpoint, small_gguf):
    checkpoint, converted = (inspect_checkpoint(model, context=2048).fit for model in (small_checkpoint, small_gguf))
    assert checkpoint.weights == converted.weights
