"""Embedding packages on the double, against transformers' last hidden state."""

import json

import httpx
import numpy as np
import pytest
import tokenizers

from tests.engines.axera.builds import edit_json, write_random_llama
from tests.engines.axera.test_opening import load
from tests.engines.axera.tokenizer_files import write_package
from workbench.chat.service import ChatService
from workbench.cli.main import run
from workbench.indexing import index
from workbench.prompts.request import ChatRequest

pytestmark = pytest.mark.slow

# One slice, two with a single token left over, three, and more than prefill takes.
TEXTS = ["Hello,你好", "a" * 128, "ferry" * 60, "pier" * 100]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = write_random_llama(tmp_path_factory.mktemp("embedding"))
    path = folder / "tokenizer.json"
    path.write_text(path.read_text().replace("<|im_start|>", "<|endoftext|>"))
    edit_json(folder / "config.json", intermediate_size=64)
    return folder


@pytest.fixture(scope="module")
def expected(checkpoint):
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(checkpoint, dtype=torch.float32)
    tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    with torch.no_grad():
        states = [model(torch.tensor([tokenizer.encode(f"{text}<|endoftext|>").ids]))[0][0, -1] for text in TEXTS]
    return torch.nn.functional.normalize(torch.stack(states)).numpy()


def write_embedding_package(root, checkpoint, outputs, switch="is_embedding"):
    write_package(root, checkpoint, "Qwen3")
    edit_json(root / "config.json", **{switch: True})
    edit_json(root / "llama_post.axmodel", outputs=outputs)
    return root


@pytest.mark.parametrize(
    ("outputs", "switch"), [({"output": 512, "output_norm": 64}, "is_embedding"), ({"output_norm": 64}, "embedding")]
)
def test_vectors_match_transformers(outputs, switch, checkpoint, expected, tmp_path, double):
    embedder = load(write_embedding_package(tmp_path, checkpoint, outputs, switch))
    vectors = embedder.embed([embedder.encode(text) for text in TEXTS])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert np.linalg.norm(vectors - expected, axis=1).max() < 0.03


def test_with_only_logits_the_last_layers_state_is_taken(checkpoint, expected, tmp_path, double):
    from safetensors.numpy import load_file

    embedder = load(write_embedding_package(tmp_path, checkpoint, {"output": 512}))
    (state,) = embedder.embed([embedder.encode(TEXTS[0])])
    scaled = state * load_file(checkpoint / "model.safetensors")["model.norm.weight"].astype(np.float32)
    assert np.linalg.norm(scaled / np.linalg.norm(scaled) - expected[0]) < 0.03


def test_the_command_and_the_route(checkpoint, expected, tmp_path, double, serve, capsys, monkeypatch):
    package = write_embedding_package(tmp_path / "package", checkpoint, {"output_norm": 64})
    monkeypatch.setenv("AXENGINE_DOUBLE_MEMORY", str(tmp_path))
    assert run(["embed", str(package), *TEXTS[:2], "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)["embeddings"]
    assert np.linalg.norm(printed - expected[:2], axis=1).max() < 0.03
    assert (tmp_path / "mem_cmm_info").exists() and not list(tmp_path.glob("*.block"))

    with serve(tabs=[], model=str(package)) as server:
        server.chat.load()
        answers = [
            httpx.post(f"{server.url}/v1/embeddings", json={"input": texts}, timeout=120)
            for texts in (TEXTS[:2], "x" * 447)
        ]
    assert np.allclose([entry["embedding"] for entry in answers[0].json()["data"]], printed)
    assert answers[1].status_code == 400 and "447 tokens" in answers[1].text


def test_an_index_embeds_on_the_npu_and_frees_it(checkpoint, tmp_path, double, monkeypatch):
    package = write_embedding_package(tmp_path / "package", checkpoint, {"output_norm": 64})
    monkeypatch.setenv("AXENGINE_DOUBLE_MEMORY", str(tmp_path))
    (tmp_path / "ferry.txt").write_text(f"The ferry leaves at noon.\n\n{'pier ' * 150}")  # more than the build takes
    made = index(tmp_path / "ferry.txt", tmp_path / "ferry.index", embedder=str(package), threshold=0)
    assert (tmp_path / "mem_cmm_info").exists() and not list(tmp_path.glob("*.block"))
    with ChatService() as chat:
        chat.load(str(made.path))
        reply = chat.submit(ChatRequest(prompt="When does the ferry leave?")).collect()
        assert reply.text == "The ferry leaves at noon." and list(tmp_path.glob("*.block"))
    assert not list(tmp_path.glob("*.block"))
