"""A tiny random XLM-RoBERTa reranker with the start of the real vocabulary, against transformers."""

import json

import pytest

from workbench.convert.cache import cached_gguf
from workbench.core.progress import no_progress
from workbench.engines import llamacpp
from workbench.indexing.building import MULTILINGUAL_MODELS
from workbench.models.hub import Hub
from workbench.models.refs import HubRef
from workbench.settings import Settings

pytestmark = pytest.mark.slow

PIECES = 6000


def test_scores_equal_those_of_transformers(tmp_path):
    import tokenizers
    import torch
    import transformers

    folder = tmp_path / "tiny"
    real = Hub().fetch(HubRef(MULTILINGUAL_MODELS["reranker"]), ["tokenizer.json"]) / "tokenizer.json"
    stored = json.loads(real.read_bytes())
    del stored["model"]["vocab"][PIECES:]
    stored["added_tokens"] = [token for token in stored["added_tokens"] if token["id"] < PIECES]
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.XLMRobertaConfig(
        vocab_size=PIECES, max_position_embeddings=66, type_vocab_size=1, num_labels=1, initializer_range=0.3, **sizes
    )
    torch.manual_seed(0)
    model = transformers.XLMRobertaForSequenceClassification(config).eval()
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(json.dumps(stored))
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(64)

    query, texts = "我们 open on Sunday?", ["我们在中国。", "Ｏｐｅｎ  at ①", "the end " * 60]
    with torch.no_grad():
        expected = [model(torch.tensor([tokenizer.encode(query, text).ids])).logits.item() for text in texts]
    path = cached_gguf(folder, tmp_path / "cache", name="tiny", lossless=True)
    reranker = llamacpp.load(path, Settings(threads=1), no_progress)
    assert reranker.score(query, texts) == pytest.approx(expected, abs=0.02)
    reranker.close()
