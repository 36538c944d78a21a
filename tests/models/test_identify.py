"""What a file is, told from what it holds while its name says something else."""

import gguf
import pytest

from tests.checkpoints.builders import laya, weights, write_folder, write_gguf
from tests.models.samples import chat_gguf, checkpoint, importance_matrix, ones, projector
from workbench.models.files import list_folder
from workbench.models.identify import identify_checkpoint, identify_gguf, is_side_file

LAYER = "blk.0.attn_q.weight"
POOLING = gguf.Keys.LLM.POOLING_TYPE


@pytest.mark.parametrize(
    ("kind", "architecture", "tensors", "metadata"),
    [
        ("chat", "llama", [LAYER], {}),
        ("chat", "qwen35", [LAYER, "blk.4.nextn.eh_proj.weight"], {}),
        ("chat", "gemma3n", [LAYER, "per_layer_token_embd.weight"], {}),
        ("embedding", "qwen3", [LAYER], {POOLING.format(arch="qwen3"): gguf.PoolingType.LAST.value}),
        ("classifier", "bert", [LAYER], {POOLING.format(arch="bert"): gguf.PoolingType.RANK.value}),
        ("projector", "clip", ["mm.fc.weight"], {}),
        ("importance matrix", "llama", [f"{LAYER}.in_sum2"], {"general.type": gguf.GGUFType.IMATRIX}),
        ("adapter", "llama", [f"{LAYER}.lora_a"], {"general.type": gguf.GGUFType.ADAPTER}),
        ("draft head", "eagle3", [LAYER], {}),
        ("draft head", "qwen35", ["token_embd.weight", "blk.4.nextn.eh_proj.weight"], {}),
        ("per-layer embeddings", "gemma3n", ["per_layer_token_embd.weight"], {}),
    ],
)
def test_a_gguf_is_what_its_header_says(tmp_path, kind, architecture, tensors, metadata):
    is_model = kind in ("chat", "embedding", "classifier")
    name = "mmproj-imatrix.gguf" if is_model else "model-Q4_K_M.gguf"
    write_gguf(tmp_path / name, ones(*tensors), metadata, architecture)
    identity = identify_gguf(list_folder(tmp_path), name)
    assert (identity.kind, identity.precision, identity.is_model) == (kind, "F16", is_model)
    assert is_side_file(list_folder(tmp_path), name) != is_model


def test_only_a_projector_that_fits_makes_a_vision_model(tmp_path):
    model = chat_gguf(tmp_path / "small.gguf")
    importance_matrix(tmp_path / "mmproj-false.gguf")
    projector(tmp_path / "mmproj-small-but-wide.gguf", width=64)
    assert identify_gguf(list_folder(tmp_path), model.name).kind == "chat"
    projector(tmp_path / "another-eyes.gguf")
    own = projector(tmp_path / "small-eyes.gguf")
    identity = identify_gguf(list_folder(tmp_path), model.name)
    assert (identity.kind, identity.projector) == ("vision", own.name)
    assert identity.size == model.stat().st_size + own.stat().st_size


def test_a_damaged_model_is_not_passed_over_as_a_side_file(tmp_path):
    model = chat_gguf(tmp_path / "model.gguf")
    model.write_bytes(model.read_bytes()[:-100])
    assert not identify_gguf(list_folder(tmp_path), model.name).complete
    model.write_bytes(model.read_bytes()[:30])
    assert not is_side_file(list_folder(tmp_path), model.name)


@pytest.mark.parametrize(
    ("kind", "architecture", "more"),
    [
        ("chat", "Qwen3ForCausalLM", {}),
        ("vision", "Idefics3ForConditionalGeneration", {"config": {"vision_config": {"patch_size": 16}}}),
        ("embedding", "BertModel", {}),
        ("embedding", "Qwen3ForCausalLM", {"modules_json": []}),
        ("classifier", "ModernBertForSequenceClassification", {}),
        ("classifier", "ModernBertModel", {"dual_config_json": {}}),
        ("other", "ViTForImageClassification", {}),
    ],
)
def test_a_checkpoint_is_what_its_configs_say(tmp_path, kind, architecture, more):
    checkpoint(tmp_path, architecture, **more)
    assert identify_checkpoint(list_folder(tmp_path), "model.safetensors").kind == kind


@pytest.mark.parametrize("precision", ["bf16", "int8", "int4"])
def test_a_checkpoint_s_precision_is_that_of_its_tensors(tmp_path, precision):
    write_folder(tmp_path, laya(weights(), precision)[0])
    assert identify_checkpoint(list_folder(tmp_path), "model.safetensors").precision == precision
