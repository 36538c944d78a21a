"""A merged adapter is held to the logits that PEFT gives for it."""

import json

import numpy as np
import pytest

from tests.convert.tiny import edit_json, llama_logits, torch_logits, write_decoder
from workbench.convert.resolve import source_weights
from workbench.convert.variants import quantize
from workbench.core.progress import no_progress
from workbench.errors import WorkbenchError
from workbench.settings import load_settings

pytestmark = pytest.mark.slow
IDS = list(range(5, 25))


def write_adapter(folder, base_options=None, **options):
    import peft
    import torch

    base = write_decoder(folder / "base", **(base_options or {}))
    model = peft.get_peft_model(base, peft.LoraConfig(**{"r": 4, "target_modules": "all-linear", **options}))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += torch.randn_like(weight) * 0.05
    model.save_pretrained(folder / "adapter")
    edit_json(folder / "adapter" / "adapter_config.json", base_model_name_or_path=str(folder / "base"))
    return model.eval()


@pytest.mark.parametrize(
    "options",
    [
        {"lora_alpha": 12},
        {"use_rslora": True, "rank_pattern": {"q_proj": 8}, "alpha_pattern": {"layers.1.mlp.up_proj": 3}},
        {"use_dora": True},
        {"target_modules": ["v_proj", "embed_tokens"], "modules_to_save": ["lm_head", "norm"]},
    ],
)
def test_an_adapters_folder_is_a_model_with_pefts_logits(tmp_path, options):
    expected = torch_logits(write_adapter(tmp_path, **options), IDS)
    [variant] = quantize(tmp_path / "adapter", "f32", tmp_path / "merged.gguf")
    assert np.abs(llama_logits(variant.path, IDS) - expected).max() < 0.02
    assert np.abs(torch_logits(write_decoder(tmp_path / "plain"), IDS) - expected).max() > 0.2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"peft_type": "IA3"}, "peft_type = IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, "init_lora_weights"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_model_name_or_path": "/no/such/base"}, "is an adapter for /no/such/base"),
        ({"base_model_name_or_path": "narrow"}, "does not fit narrow"),
        ({"lora_alpha": "large"}, "lora_alpha"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_told_why(tmp_path, change, cause):
    write_adapter(tmp_path)
    write_decoder(tmp_path / "narrow", hidden_size=32)
    config = tmp_path / "adapter" / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(WorkbenchError, match=cause):
        source_weights(tmp_path / "adapter", load_settings(), no_progress, None)


def test_an_adapter_is_merged_again_only_when_it_changes(tmp_path):
    def merged():
        return source_weights(tmp_path / "adapter", load_settings(), no_progress, None)[1]

    write_adapter(tmp_path)
    first = merged()
    assert merged().fingerprint() == first.fingerprint()
    edit_json(tmp_path / "adapter" / "adapter_config.json", lora_alpha=3)
    assert merged().path != first.path
    assert not first.path.exists()
