"""An index made with the real default models, as a model in the service, the routes, eval and Fit."""

import shutil
from pathlib import Path

import httpx
import pytest

from workbench.chat.service import ChatService
from workbench.checkpoints.inspection import inspect_checkpoint
from workbench.documents.store import IndexFile
from workbench.errors import CancelledError, WorkbenchError
from workbench.indexing import index
from workbench.indexing.building import ENGLISH_MODELS
from workbench.models.inventory import list_models
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest
from workbench.quality.evaluation.evaluate import evaluate
from workbench.settings import Settings

pytestmark = pytest.mark.slow

DOCUMENT = """# Boat hire
## Times
| Day | Last boat |
|---|---|
| Saturday | 6 pm |
| Sunday | 4 pm |
## Dogs
Dogs may come aboard if they wear a life jacket.
## Deposit
The deposit is £20.
"""
DECLINE = "Please ask at the boathouse."


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    (folder / "boats.md").write_text(DOCUMENT)
    (folder / "cases.csv").write_text("prompt,expected\nHow much is the deposit?,£20\nWho won the cup?,\n")
    return index(folder / "boats.md", folder / "boats.index", decline=DECLINE, cases=folder / "cases.csv")


@pytest.fixture(scope="module")
def server(serve, made):
    with serve(tabs=[], models=(ENGLISH_MODELS["embedder"],)) as server:
        server.chat.load(str(made.path))
        yield server


def ask(chat, *questions):
    return chat.submit(ChatRequest(messages=tuple(Turn("user", question) for question in questions))).collect()


def test_it_quotes_with_its_source(server):
    body = {"messages": [{"role": "user", "content": "Can I bring my dog?"}]}
    answer = httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=60).json()
    (source,) = answer["sources"]
    assert answer["choices"][0]["message"]["content"] == "Dogs may come aboard if they wear a life jacket."
    assert (answer["declined"], source["file"], source["heading"]) == (False, "boats.md", "Boat hire › Dogs")
    assert source["quoted"] == [0, len(source["text"])]


def test_it_declines_and_each_suggestion_has_an_answer(server):
    reply = ask(server.chat, "What is the capital of Peru?")
    assert (reply.text, reply.verdict.declined, reply.verdict.sources) == (DECLINE, True, ())
    assert len(reply.verdict.suggestions) == 3
    for heading in (*reply.verdict.suggestions, *server.chat.info.topics):
        assert heading in ask(server.chat, heading).verdict.sources[0].heading


def test_an_answer_suggests_other_headings_than_its_own(server):
    suggestions = ask(server.chat, "Can I bring my dog?").verdict.suggestions
    assert suggestions
    assert "Dogs" not in suggestions


def test_a_follow_up_uses_the_turn_before(server):
    assert "4 pm" in ask(server.chat, "When is the last boat on Saturday?", "and on Sunday?").text
    assert "£20" in ask(server.chat, "Do I have to leave a deposit?", "How much is it?").text
    assert ask(server.chat, "When is the last boat on Saturday?", "and is there a sauna?").verdict.declined


def test_cases_show_the_trade_and_eval_agrees(made):
    (model,) = evaluate([made.path], made.path.with_name("cases.csv"), settings=Settings(model="", threads=1)).models
    assert [(case.passed, case.declined) for case in model.cases] == [(True, False), (True, True)]
    chosen = next(trade for trade in made.trades if trade.threshold == made.threshold)
    assert (chosen.right, chosen.wrong, chosen.missed, chosen.declined) == (1, 0, 0, 1)


def test_reranking_equals_transformers(server):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    query, texts = "Are you open on Sunday?", ["Toilets are upstairs. " * 150, "We shut on Sundays.", "Café [SEP] 周日"]
    tokenizer = AutoTokenizer.from_pretrained(ENGLISH_MODELS["reranker"])
    model = AutoModelForSequenceClassification.from_pretrained(ENGLISH_MODELS["reranker"])
    with torch.no_grad():
        pairs = (tokenizer([query], [text], truncation=True, return_tensors="pt") for text in texts)
        expected = sorted(((model(**pair).logits.item(), number) for number, pair in enumerate(pairs)), reverse=True)
    answer = httpx.post(f"{server.url}/v1/rerank", json={"query": query, "documents": texts}, timeout=60).json()
    assert [(one["relevance_score"], one["index"]) for one in answer["results"]] == [
        (pytest.approx(score, abs=0.02), number) for score, number in expected
    ]
    refused = httpx.post(f"{server.url}/v1/rerank", json={"query": query, "documents": []})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "documents")


def test_it_is_listed_and_fitted_with_its_models(made):
    settings = Settings(model=str(made.path))
    assert [model.kind for model in list_models(settings) if model.name == "boats.index"] == ["index"]
    fit = inspect_checkpoint(made.path, memory="100MB", settings=settings).fit
    assert fit.fits is False
    assert fit.weights == pytest.approx(
        2 * 2 * 11e6, rel=0.05
    )  # two models of 11 million F16 values, less their tokens


def test_a_failure_or_a_cancel_leaves_the_old_file(made):
    def cancel(progress):
        if "Indexing" in progress.stage.template:
            raise CancelledError("Cancelled.")

    folder, before = made.path.parent, made.path.read_bytes()
    (many := folder / "many.txt").write_text("\n\n".join(f"Boat {number} is blue." for number in range(5000)))
    with pytest.raises(CancelledError):
        index(many, made.path, progress=cancel)
    with pytest.raises(WorkbenchError, match="is not an index"):
        index(many, folder / "boats.md")
    assert made.path.read_bytes() == before
    assert {path.name for path in folder.iterdir()} == {"boats.index", "boats.md", "cases.csv", "many.txt"}


def test_a_running_service_takes_up_an_update_with_a_remote_embedder_and_a_writer(made, server, small_gguf, tmp_path):
    path, document = Path(shutil.copy(made.path, tmp_path)), tmp_path / "boats.md"
    document.write_text(DOCUMENT.replace("£20", "£35"))
    with ChatService(Settings(model="", threads=1)) as chat:
        chat.load(str(path))
        settings, remote = Settings(model="", threads=1), f"{server.url}#{ENGLISH_MODELS['embedder']}"
        again = index(document, path, embedder=remote, writer=str(small_gguf), settings=settings)
        assert (again.passages, again.embedded) == (4, 1)  # the server has the very same model
        reply = ask(chat, "How much is the deposit?")
        source = reply.verdict.sources[0]
        assert reply.text.endswith(f"\n\n“{source.text[slice(*source.quoted)]}”")
        assert "The deposit is £35." in [source.text for source in reply.verdict.sources]
        with IndexFile(path) as file:
            assert ask(chat, "What is the capital of Peru?").text == file.header.decline
