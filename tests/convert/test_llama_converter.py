"""llama.cpp's converter as the workbench runs it: against transformers, and on checkpoints that carry code."""

import json
import shutil

import numpy as np
import psutil
import pytest

from tests.convert.tiny import PASSAGE, edit_json, llama_logits, torch_logits
from tests.tiny_models import CONFIGS, IDS
from workbench.convert import llama_converter, quantize
from workbench.convert.cache import cached_gguf
from workbench.errors import CancelledError, WorkbenchError
from workbench.llama.model import Model
from workbench.models.checkpoint import Checkpoint
from workbench.models.fetch import fetch_weights
from workbench.models.hub import Hub
from workbench.models.identify import projector_of
from workbench.models.locate import locate
from workbench.models.refs import HubRef

pytestmark = pytest.mark.slow


@pytest.fixture
def copy_of(tiny_models, tmp_path):
    return lambda name: shutil.copytree(tiny_models[name].checkpoint, tmp_path / "model")


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_equal_transformers(name, tiny_models):
    model = tiny_models[name]
    assert relative_error(llama_logits(model.gguf, IDS), model.logits) < 0.005


def test_only_the_vision_models_have_a_projector(tiny_models):
    assert [name for name, model in tiny_models.items() if projector_of(model.gguf)] == ["gemma3-vision", "qwen3-vl"]


def test_gpt2_predicts_what_transformers_does(llama_source, settings):
    import torch
    import transformers

    found = locate(HubRef("openai-community/gpt2"), Hub())
    folder, updates = fetch_weights(found).folder, []
    path = cached_gguf(folder, settings.cache, name="gpt2", lossless=True, progress=updates.append)
    ids = transformers.AutoTokenizer.from_pretrained(folder)(PASSAGE[:2000]).input_ids
    assert Model(path, vocabulary_only=True).encode(PASSAGE[:2000]) == ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    expected, got = (
        torch.tensor(logits).log_softmax(-1) for logits in (torch_logits(model, ids[:48]), llama_logits(path, ids[:48]))
    )
    assert torch.nn.functional.kl_div(got, expected, log_target=True, reduction="batchmean") < 0.001
    assert any(str(update.stage) == "Converting gpt2 to F32 GGUF" for update in updates)
    assert sorted(file.name for file in path.parent.iterdir()) == ["gpt2-F32.gguf", "origin.json"]


def test_the_converter_sees_no_code_and_no_pickle(copy_of, tmp_path):
    folder = copy_of("phi-3")
    for name in ("modeling_phi3.py", "pytorch_model.bin", "decoder.pth", "tokenizer.pkl"):
        (folder / name).touch()
    pointer = {"auto_map": {"AutoConfig": "someone/else--configuration.Config"}}
    edit_json(folder / "config.json", **pointer, vision_config=pointer)
    edit_json(folder / "tokenizer_config.json", **pointer)
    seen = llama_converter.copy_without_code(Checkpoint(folder, "m"), tmp_path / "seen")
    assert {path.suffix for path in seen.iterdir()} == {".json", ".model", ".safetensors"}
    assert not any("auto_map" in path.read_text() for path in seen.glob("*.json"))
    assert json.loads((seen / "config.json").read_text())["hidden_size"] == 64


def test_files_with_byte_order_marks_convert_and_a_result_that_does_not_load_is_not_kept(copy_of, settings, tmp_path):
    """Both in one, since each start of the converter imports torch. It must succeed to reach the load."""
    folder = copy_of("gemma4")
    edit_json(folder / "config.json", intermediate_size=32)
    for path in folder.glob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig")
    with pytest.raises(WorkbenchError, match=r"could not convert model \(the result does not load: .*wrong shape"):
        quantize(folder, "f16", tmp_path / "variant.gguf", settings=settings)
    assert not list(tmp_path.rglob("*.gguf"))


def test_a_model_that_needs_its_own_code_fails_in_one_line_and_none_runs(copy_of, settings, tmp_path, capfd):
    """For Dream, the converter loads the tokenizer with `trust_remote_code`."""
    folder = copy_of("granite")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", architectures=["DreamModel"], model_type="Dream")
    pointer = {"AutoTokenizer": ["custom.Tokenizer", "custom.Tokenizer"]}
    edit_json(folder / "tokenizer_config.json", auto_map=pointer, tokenizer_class="Tokenizer")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(WorkbenchError, match=r"could not convert m \(ValueError: .*tokenizer"):
        cached_gguf(folder, settings.cache, name="m")
    assert not (tmp_path / "ran").exists()
    assert capfd.readouterr() == ("", "")


def test_cancelling_stops_the_converter_and_leaves_nothing(tiny_models, settings):
    before, running = set(psutil.Process().children()), set()

    def cancel(progress):
        if "Converting" in str(progress.stage):
            running.update(set(psutil.Process().children()) - before)
            raise CancelledError("Stopped.")

    with pytest.raises(CancelledError):
        cached_gguf(tiny_models["lfm2"].checkpoint, settings.cache, name="m", progress=cancel)
    assert running and not any(process.is_running() for process in running)
    assert [path for path in settings.cache.rglob("*") if path.is_file() and path.suffix != ".lock"] == []
