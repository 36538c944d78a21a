"""A checkpoint's own settings and modules reach the engine, or it is refused."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.tiny_models import COMMON, GEMMA3, write_small_tokenizer
from workbench.chat.service import ChatService
from workbench.convert.cache import cached_gguf
from workbench.errors import WorkbenchError
from workbench.llama.model import Model
from workbench.settings import Settings

pytestmark = pytest.mark.slow

KINDS = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Dense": "Dense", "4_Normalize": "Normalize"}


@pytest.fixture(scope="module")
def embedding_gemma(tmp_path_factory):
    import torch
    import transformers

    folder, chance = tmp_path_factory.mktemp("gemma"), np.random.default_rng(0)
    sizes = COMMON | GEMMA3 | {"vocab_size": 512, "sliding_window": 512}
    torch.manual_seed(0)
    model = transformers.Gemma3TextModel(
        transformers.Gemma3TextConfig(**sizes, use_bidirectional_attention=True)
    ).eval()
    model.save_pretrained(folder)
    write_small_tokenizer(folder, sentencepiece=True)
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in KINDS.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    configs, matrices = {"1_Pooling": {"pooling_mode_mean_tokens": True}}, []
    for name, shape in (("2_Dense", (128, 64)), ("3_Dense", (64, 128))):
        configs[name] = {"in_features": shape[1], "out_features": shape[0], "bias": False}
        configs[name]["activation_function"] = "torch.nn.modules.linear.Identity"
        matrices.append(chance.normal(size=shape).astype(np.float32))
    for name, config in configs.items():
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
    for name, matrix in zip(("2_Dense", "3_Dense"), matrices, strict=True):
        save_file({"linear.weight": matrix}, folder / name / "model.safetensors")

    def embed(ids):
        with torch.inference_mode():
            vector = matrices[1] @ matrices[0] @ model(torch.tensor([ids])).last_hidden_state[0].mean(0).numpy()
        return vector / np.linalg.norm(vector)

    return folder, embed


def test_embedding_gemmas_dense_modules_are_applied(embedding_gemma, llama_source):
    folder, embed = embedding_gemma
    with ChatService(Settings(model="", cache_dir=str(folder.parent / "cache"), threads=1)) as chat:
        gguf = chat.load(str(folder)).path
        [vector] = chat.embed("The harbour is busy.")
    ids = Model(type(folder)(gguf), vocabulary_only=True).encode("The harbour is busy.", add_special=True)
    assert np.dot(vector, embed(ids)) > 0.995


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("2_Dense/config.json", "linear.Identity", "activation.Tanh"),
        ("modules.json", "models.Normalize", "models.LayerNorm"),
    ],
)
def test_a_module_that_cannot_be_applied_is_refused(embedding_gemma, tmp_path, file, old, new):
    path = shutil.copytree(embedding_gemma[0], tmp_path / "model") / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(WorkbenchError, match="vectors would be wrong"):
        cached_gguf(tmp_path / "model", tmp_path / "cache", name="model")


def test_a_models_own_sampling_defaults_are_the_engines(small_checkpoint, tmp_path):
    folder = shutil.copytree(
        small_checkpoint, tmp_path / "model", copy_function=lambda a, b: type(tmp_path)(b).symlink_to(a)
    )
    (folder / "generation_config.json").unlink()
    (folder / "generation_config.json").write_text(
        '{"temperature": 1, "top_k": 20, "repetition_penalty": 1.1, "top_p": 7}'
    )
    with ChatService(Settings(model="", cache_dir=str(tmp_path / "cache"), threads=1, context=64)) as chat:
        sampling = chat.load(str(folder)).sampling
    assert (sampling.temperature, sampling.top_k, sampling.repeat_penalty, sampling.top_p) == (1, 20, 1.1, 0.9)
