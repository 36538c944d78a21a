"""The converter against llama.cpp's own, and against transformers' logits."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.convert.tiny import PASSAGE, edit_json, llama_logits, torch_logits, write_decoder, write_vision_model
from workbench.convert.cache import cached_gguf
from workbench.errors import WorkbenchError
from workbench.llama.model import Model
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.identify import projector_of

pytestmark = pytest.mark.slow

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
YARN = {"factor": 4.0, "original_max_position_embeddings": 64}
CASES = {
    "llama": {"shard_size": "100KB", "dtype": "bfloat16"},
    "llama-tied": {"tie_word_embeddings": True, "num_key_value_heads": 4, "dtype": "float16"},
    "llama-biased": {"attention_bias": True, "mlp_bias": True, "head_dim": 32, "intermediate_size": 80},
    "llama3": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}},
    "llama-linear": {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}},
    "mistral": {"family": "Mistral", "sliding_window": None},
    "qwen2": {"family": "Qwen2", "tie_word_embeddings": True},
    "qwen2-yarn": {"family": "Qwen2", "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, **YARN}},
    "qwen3": {"family": "Qwen3", "head_dim": 32},
}
VISION_CASES = ("Idefics3", "SmolVLM")
# One process for all, since importing takes most of its time. It knows real tokenizers only, so tiny ones are left out.
THEIR_CONVERTER = """
import sys
import convert_hf_to_gguf
from conversion import llama, qwen

real, *tiny = sys.argv[2:]
folder = sys.argv[1]
for number, source in enumerate([real, *tiny]):
    sys.argv = ["convert", source, "--outtype", "q8_0", "--outfile", f"{folder}/{number}.gguf"]
    convert_hf_to_gguf.main()
    if source.endswith(("Idefics3", "SmolVLM")):
        sys.argv = ["convert", source, "--mmproj", "--outtype", "f16", "--outfile", f"{folder}/{number}.mmproj.gguf"]
        convert_hf_to_gguf.main()
    llama.LlamaModel.set_vocab = qwen.Qwen2Model.set_vocab = lambda model: model._set_vocab_none()
"""


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    decoders = {name: (root / name, write_decoder(root / name, **options)) for name, options in CASES.items()}
    return decoders | {name: (write_vision_model(root / name, name), None) for name in VISION_CASES}


@pytest.fixture(scope="module")
def theirs(checkpoints, small_checkpoint, llama_source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    sources = [small_checkpoint, *(path for path, _ in checkpoints.values())]
    command = [sys.executable, "-B", "-c", THEIR_CONVERTER, folder, *sources]
    done = subprocess.run(command, cwd=llama_source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return {name: folder / f"{number}.gguf" for number, name in enumerate(["real", *checkpoints])}


def assert_same_model(ours, theirs):
    ours, theirs = open_gguf(ours), open_gguf(theirs)
    assert ours.tensors.keys() == theirs.tensors.keys()
    for name, expected in theirs.tensors.items():
        found = ours.tensors[name]
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
        if name == "rope_freqs.weight":
            np.testing.assert_allclose(found.array(), expected.array(), rtol=1e-5)
        else:
            assert np.array_equal(found.raw(), expected.raw()), name
    architecture = theirs.metadata["general.architecture"]
    keys = [key for key in theirs.metadata if key.startswith((architecture, "general.file_type", "general.arch"))]
    assert {key: ours.metadata.get(key) for key in keys} == {key: theirs.metadata[key] for key in keys}


@pytest.mark.parametrize("case", CASES)
def test_tensors_and_metadata_equal_llama_cpps(case, checkpoints, theirs, tmp_path):
    assert_same_model(cached_gguf(checkpoints[case][0], tmp_path, name=case), theirs[case])


@pytest.mark.parametrize("case", VISION_CASES)
def test_a_vision_model_and_its_projector_equal_llama_cpps(case, checkpoints, theirs, tmp_path):
    ours = cached_gguf(checkpoints[case][0], tmp_path, name=case)
    assert_same_model(ours, theirs[case])
    assert_same_model(projector_of(ours), projector_of(theirs[case]))


@pytest.mark.parametrize("case", CASES)
def test_logits_equal_transformers(case, checkpoints, tmp_path):
    import transformers

    folder, _ = checkpoints[case]
    ids = np.random.default_rng(0).integers(2, 500, 100).tolist()
    expected = torch_logits(transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32"), ids)
    found = llama_logits(cached_gguf(folder, tmp_path, name=case, lossless=True), ids)
    tolerance = 0.03 if CASES[case].get("dtype") == "bfloat16" else 0.005  # llama.cpp then rounds activations too
    assert np.linalg.norm(found - expected) / np.linalg.norm(expected) < tolerance


def test_a_real_model_equals_llama_cpps(small_gguf, theirs):
    assert_same_model(small_gguf, theirs["real"])
    ours, expected = (Model(path, vocabulary_only=True) for path in (small_gguf, theirs["real"]))
    for fact in ("vocabulary_size", "bos_id", "eos_id", "adds_bos", "end_ids", "chat_template"):
        assert getattr(ours, fact) == getattr(expected, fact), fact
    tokens = range(ours.vocabulary_size)
    assert [ours.piece(token, special=False) for token in tokens] == [expected.piece(t, special=False) for t in tokens]
    text = f"<|im_start|>{PASSAGE}<|im_end|>"
    assert ours.encode(text) == expected.encode(text)


def test_a_real_model_predicts_what_transformers_does(small_gguf, small_checkpoint):
    import torch
    import transformers

    ids = Model(small_gguf, vocabulary_only=True).encode(PASSAGE)[:48]
    model = transformers.AutoModelForCausalLM.from_pretrained(small_checkpoint, dtype="float32")
    expected, found = (
        torch.tensor(logits).log_softmax(-1) for logits in (torch_logits(model, ids), llama_logits(small_gguf, ids))
    )
    assert torch.nn.functional.kl_div(found, expected, log_target=True, reduction="batchmean") < 0.01


def test_a_config_of_transformers_4_gives_the_same_file(checkpoints, tmp_path):
    write_decoder(tmp_path / "old", **CASES["llama3"])
    scaling = {"rope_type": "llama3", **LLAMA3}
    edit_json(tmp_path / "old/config.json", rope_parameters=None, rope_theta=500, rope_scaling=scaling)
    old, new = (cached_gguf(folder, tmp_path, name="m") for folder in (tmp_path / "old", checkpoints["llama3"][0]))
    assert old.read_bytes() == new.read_bytes()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architectures": ["GemmaForCausalLM"]}, "GemmaForCausalLM.*'torch' extra"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, "RoPE scaling of type dynamic"),
        ({"rope_parameters": {"rope_type": "yarn", "mscale": 2, **YARN}}, "yarn with the parameters.*mscale"),
        ({"hidden_act": "gelu"}, "hidden_act = gelu.*wrong answers"),
        ({"architectures": ["MistralForCausalLM"], "sliding_window": 16}, "with a sliding window"),
        ({"quantization_config": {"quant_method": "gptq"}}, "already quantized"),
        ({"architectures": ["T5ForConditionalGeneration"], "is_encoder_decoder": True}, "encoder-decoder"),
        ({"hidden_size": "wide"}, "config.json is not valid.*hidden_size"),
        ({"num_hidden_layers": 2}, "lacks the tensor model.layers.1"),
        ({"intermediate_size": 32}, r"gate_proj.weight has the shape \[256, 256\].*\[32, 256\]"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(changes, words, tiny, settings, no_torch):
    edit_json(tiny / "config.json", **changes)
    with pytest.raises(WorkbenchError, match=words):
        cached_gguf(tiny, settings.cache, name="tiny")
    assert not list(settings.cache.rglob("*.gguf"))


def test_damaged_weights_leave_no_model(tiny, settings):
    tensors = load_file(tiny / "model.safetensors")
    tensors["lm_head.weight"][-1, -1] = np.nan
    save_file(tensors, tiny / "model.safetensors")
    with pytest.raises(WorkbenchError, match=r"lm_head\.weight holds NaN"):
        cached_gguf(tiny, settings.cache, name="tiny")
    assert not list(settings.cache.rglob("*.gguf"))


def test_json_saved_with_a_byte_order_mark_gives_the_same_file(tiny, settings):
    plain = cached_gguf(tiny, settings.cache, name="tiny").read_bytes()
    for path in tiny.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert cached_gguf(tiny, settings.cache, name="tiny").read_bytes() == plain
