"""all-MiniLM-L6-v2 beside a chat model in the real server, against transformers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from tests.engines.scripted_engine import plug_in
from workbench.chat.service import ChatService
from workbench.cli.main import run
from workbench.convert.cache import cached_gguf
from workbench.core.progress import no_progress
from workbench.deploy.bundle_models import add_model
from workbench.engines import llamacpp
from workbench.errors import WorkbenchError
from workbench.llama.embedding import EmbeddingContext
from workbench.models.fetch import fetch_weights
from workbench.models.hub import Hub
from workbench.models.locate import locate
from workbench.models.refs import HubRef
from workbench.prompts.request import EmbeddingRequest, InvalidRequestError
from workbench.settings import Settings

pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "Turn on the light.",
    "거실 불을 켜 주세요. 오늘 날씨가 참 좋네요",
    "Crème brûlée, İstanbul and ÅNGSTRÖM",
    "打开客厅的灯 ライトをつけて",
    "a [SEP] b ## ▁c 🫠\tunaffable\x00",
    " ",
    "word " * 510,
]


@pytest.fixture(scope="module")
def folder():
    return fetch_weights(locate(HubRef(MINILM), Hub())).folder


@pytest.fixture(scope="module")
def hidden_states(folder):
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    with torch.no_grad():
        return [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].numpy() for text in TEXTS]


@pytest.fixture(scope="module")
def server(serve):
    with serve(tabs=[], models=(MINILM,)) as server:
        plug_in(server.chat)
        yield server


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def assert_matches(vectors, expected):
    vectors, expected = np.array(vectors), np.array(expected)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert ((vectors * expected).sum(axis=1) / np.linalg.norm(expected, axis=1)).min() > 0.999


def means(hidden_states):
    return [states.mean(axis=0) for states in hidden_states]


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float", "dimensions": 384}], ids=["base64", "float"])
def test_vectors_and_counts_match_transformers(client, hidden_states, options):
    answer = client.embeddings.create(model=MINILM, input=TEXTS, **options)
    assert [item.index for item in answer.data] == list(range(len(TEXTS)))
    assert_matches([item.embedding for item in answer.data], means(hidden_states))
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == sum(map(len, hidden_states))
    assert answer.model == MINILM


def test_requests_that_share_batches_get_their_own_vectors_while_another_model_chats(client, hidden_states):
    def embed(first):
        picks = [(first + offset) % 6 for offset in range(1 + 9 * first)]
        answer = client.embeddings.create(model=MINILM, input=[TEXTS[pick] for pick in picks])
        assert_matches([item.embedding for item in answer.data], [means(hidden_states)[pick] for pick in picks])

    with ThreadPoolExecutor(6) as threads:
        embedded = threads.map(embed, range(6))
        chat = client.chat.completions.create(model="scripted", messages=[{"role": "user", "content": "say:hi"}])
        list(embedded)
    assert chat.choices[0].message.content == "hi"
    assert [model.id for model in client.models.list()] == ["scripted", MINILM]


@pytest.mark.parametrize("threads", [2, 3])
def test_texts_that_are_dealt_out_to_several_threads_keep_their_order(folder, hidden_states, threads, monkeypatch):
    gguf = cached_gguf(folder, Settings().cache, name=MINILM)
    monkeypatch.setattr("workbench.core.machine._allowed_cpus", lambda *_: threads)
    embedder = llamacpp.load(gguf, Settings(threads=threads), no_progress)
    batches, embed = [], EmbeddingContext.embed
    monkeypatch.setattr(EmbeddingContext, "embed", lambda lane, texts: batches.append(texts) or embed(lane, texts))
    picks = [0, 1, 2, 3, 4, 5, 3, 1, 0, 4, 2]
    rows = embedder.embed([embedder.encode(TEXTS[pick]) for pick in picks])
    assert len(batches) == threads
    assert_matches(rows / np.linalg.norm(rows, axis=1, keepdims=True), [means(hidden_states)[pick] for pick in picks])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"input": ["fine", "word " * 511]}, "Text 2 is longer than the 512 tokens"),
        ({"input": "word " * 1_000_000}, "longer than the 512 tokens"),
        ({"input": [[9906, 1917]]}, "check_embedding_ctx_length=False"),
        ({"input": [9906, 1917]}, "check_embedding_ctx_length=False"),
        ({"input": []}, "1 to 2,048"),
        ({"input": ["a", ""]}, "Text 2 is empty"),
        ({"input": "a", "dimensions": 64}, "384 values"),
        ({"input": "a", "model": "scripted"}, "makes no embeddings"),
    ],
)
def test_what_cannot_be_embedded_is_a_400(client, options, named):
    with pytest.raises(openai.BadRequestError, match=named):
        client.embeddings.create(**{"model": MINILM, **options})


def test_an_embedding_model_does_not_chat_and_an_unlisted_one_is_a_404(client):
    with pytest.raises(openai.BadRequestError, match="cannot chat"):
        client.chat.completions.create(model=MINILM, messages=[{"role": "user", "content": "Hello"}], stream=True)
    with pytest.raises(openai.NotFoundError, match=MINILM):
        client.embeddings.create(model="text-embedding-3-small", input="a")


def test_a_remote_servers_embeddings_and_refusals_are_passed_on(server, hidden_states):
    with ChatService(Settings()) as service:
        service.load(f"{server.url}/v1", remote_model=MINILM)
        assert_matches(service.embed(TEXTS[:2] * 130), means(hidden_states)[:2] * 130)
        with pytest.raises(WorkbenchError, match="512 tokens"):
            service.embed("word " * 511)
        with pytest.raises(InvalidRequestError, match="384 values"):
            service.submit(EmbeddingRequest(("a",), dimensions=64)).collect()


def test_the_command_embeds_with_a_bundled_gguf(tmp_path, capsys, hidden_states):
    bundled = add_model(HubRef(MINILM), tmp_path, Settings(), lambda _: None)
    assert run(["embed", str(bundled), *TEXTS[:2], "--json"]) == 0
    assert_matches(json.loads(capsys.readouterr().out)["embeddings"], means(hidden_states)[:2])


def test_the_models_own_pooling_is_used_or_refused(tmp_path, folder, hidden_states):
    copy = shutil.copytree(folder, tmp_path / "model")
    pooling = copy / "1_Pooling" / "config.json"
    pooling.write_text(json.dumps({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}))
    with ChatService(Settings(cache_dir=str(tmp_path / "cache"), threads=1)) as service:
        service.load(str(copy))
        assert_matches(service.embed(TEXTS[:2]), [states[0] for states in hidden_states[:2]])
    pooling.write_text(json.dumps({"pooling_mode_max_tokens": True}))
    with pytest.raises(WorkbenchError, match="pooling_mode_max_tokens"):
        cached_gguf(copy, tmp_path / "cache", name="model")


def test_queries_in_lanes_and_lists_between_them_get_their_own_vectors(hidden_states):
    asked = [[number % 6] for number in range(40)]
    asked[10], asked[25] = list(range(len(TEXTS))), [2, 0, 1]
    with ChatService(Settings(model=MINILM, threads=2)) as chat, ThreadPoolExecutor(8) as clients:
        chat.load()
        answers = list(clients.map(lambda numbers: chat.embed([TEXTS[number] for number in numbers]), asked))
    for numbers, vectors in zip(asked, answers, strict=True):
        assert_matches(vectors, means([hidden_states[number] for number in numbers]))


def test_a_truncated_text_is_cut_where_sentence_transformers_cuts_it(client, folder):
    import torch
    from transformers import AutoModel, AutoTokenizer

    texts = ["The ferry leaves at dawn. " * 43 + tail for tail in ("Cats purr. " * 40, "Dogs bark. " * 20_000)] + ["Hi"]
    length = json.loads((folder / "sentence_bert_config.json").read_text())["max_seq_length"]
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    inputs = [tokenizer(text[:2000], truncation=True, max_length=length, return_tensors="pt") for text in texts]
    with torch.no_grad():
        expected = [model(**one).last_hidden_state[0].numpy() for one in inputs]
    answer = client.embeddings.create(model=MINILM, input=texts, extra_body={"truncate": True})
    assert_matches([item.embedding for item in answer.data], means(expected))
    assert answer.usage.prompt_tokens == 256 + 256 + 3
